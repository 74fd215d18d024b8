package engine

import (
	"crypto/rand"
	"crypto/subtle"

	"github.com/p11accel/p11accel/engine/op"
)

// randomRecipe mixes a device's random bytes with the kernel's, so that the
// result is no worse than either. Nothing is drawn ahead of a request.
type randomRecipe struct{}

func (randomRecipe) accept(j *job) (bool, error) {
	r := &j.Request
	if r.Verb != op.Generate || j.key != nil {
		return false, op.ErrInvalid.Errorf("RAND can only generate, and takes no key")
	}
	if r.Size < 0 || r.Size > op.MaxRandom {
		return false, op.ErrInvalid.Errorf("cannot generate %d random bytes: ask for up to %d at a time", r.Size, op.MaxRandom)
	}
	return r.Size == 0, nil
}

func (randomRecipe) prepare(j *job) error {
	if j.result.Output == nil {
		j.result.Output = make([]byte, 0, j.Request.Size)
	}
	done := len(j.result.Output)
	j.task.Size = min(j.Request.Size-done, sliceSize(op.RAND))
	j.task.Result.Output = j.result.Output[done:done]
	return nil
}

func (randomRecipe) collect(j *job) (bool, error) {
	t := &j.task
	if err := expect(t, t.Size); err != nil {
		return false, err
	}
	if !j.backend.onHost {
		kernel := make([]byte, t.Size)
		rand.Read(kernel)
		subtle.XORBytes(t.Result.Output, t.Result.Output, kernel)
		clear(kernel)
	}
	j.result.Output = extend(j.result.Output, t.Result.Output)
	return len(j.result.Output) == j.Request.Size, nil
}
