package scheme

import (
	"crypto/rand"
	"crypto/subtle"

	"github.com/p11accel/p11accel/engine/op"
)

// randomScheme mixes a device's random bytes with the kernel's, so that the
// result is no worse than either. Nothing is drawn ahead of a request.
type randomScheme struct{}

func (randomScheme) accept(o *Operation) (bool, error) {
	r := &o.Request
	if r.Verb != op.Generate || o.Grant.Key != nil {
		return false, op.ErrInvalid.Errorf("RAND can only generate, and takes no key")
	}
	if r.Size < 0 || r.Size > op.MaxRandom {
		return false, op.ErrInvalid.Errorf("cannot generate %d random bytes: ask for up to %d at a time", r.Size, op.MaxRandom)
	}
	return r.Size == 0, nil
}

func (randomScheme) prepare(o *Operation) error {
	if o.Result.Output == nil {
		o.Result.Output = make([]byte, 0, o.Request.Size)
	}
	done := len(o.Result.Output)
	o.Task.Size = min(o.Request.Size-done, sliceSize(op.RAND))
	o.Task.Result.Output = o.Result.Output[done:done]
	return nil
}

func (randomScheme) collect(o *Operation) (bool, error) {
	t := &o.Task
	if err := expect(t, t.Size); err != nil {
		return false, err
	}
	if !o.site.Provider.OnHost {
		kernel := make([]byte, t.Size)
		rand.Read(kernel)
		subtle.XORBytes(t.Result.Output, t.Result.Output, kernel)
		clear(kernel)
	}
	o.Result.Output = extend(o.Result.Output, t.Result.Output)
	return len(o.Result.Output) == o.Request.Size, nil
}
