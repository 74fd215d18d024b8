package scheme

import (
	"context"

	"github.com/p11accel/p11accel/engine/op"
)

// statefulScheme is for digests, HMAC and stream ciphers, whose state only the provider
// has. A stream, or an input of several slices, is bound to the provider
// that takes its first piece.
type statefulScheme struct{}

func (statefulScheme) accept(o *Operation) (bool, error) {
	if err := checkSecret(o); err != nil {
		return false, err
	}
	o.rest = o.Request.Input
	if isCipher(o.Request.Algorithm) {
		if err := o.reserve(len(o.rest), len(o.rest)); err != nil {
			return false, err
		}
		return len(o.rest) == 0, nil
	}
	return len(o.rest) == 0 && !o.ends(), nil
}

func isCipher(a op.Algorithm) bool { return a.Info().Class == op.ClassCipher }

func (statefulScheme) prepare(o *Operation) error {
	t := &o.Task
	t.Input = o.rest[:min(len(o.rest), sliceSize(t.Algorithm))]
	if isCipher(t.Algorithm) {
		t.Result.Output = o.Result.Output[len(o.Result.Output):]
	}
	last := o.ends() && len(t.Input) == len(o.rest)
	if !o.Bound() && !last {
		ctx, cancel := context.WithDeadline(context.Background(), t.Deadline)
		defer cancel()
		params := o.Request
		params.Input = nil
		state, err := o.site.Provider.OpenStream(ctx, t.Key, params)
		if err != nil {
			return err
		}
		if o.stream == nil {
			o.stream = new(Stream)
		}
		o.stream.bind(state, o.site)
	}
	if o.Bound() {
		t.Stream, t.Final = o.stream.state, last
	}
	return nil
}

func (statefulScheme) collect(o *Operation) (bool, error) {
	t, info := &o.Task, o.Request.Algorithm.Info()
	size := 0
	if isCipher(t.Algorithm) {
		size = len(t.Input)
	} else if t.Stream == nil || t.Final {
		size = info.Hash.Size()
	}
	if err := expect(t, size); err != nil {
		return false, err
	}
	o.rest = o.rest[len(t.Input):]
	o.Result.Output = extend(o.Result.Output, t.Result.Output)
	return len(o.rest) == 0, nil
}

// Bound reports whether the operation's state lives in one provider.
func (o *Operation) Bound() bool { return o.stream != nil && o.stream.state != nil }

// Rewind readies a failed operation for another provider, if nothing is lost by that.
// A one-shot digest still has its input; half a stream is never replayed.
func (o *Operation) Rewind() bool {
	if in, out := o.Task.Input, o.Task.Result.Output; len(in) > 0 && len(out) > 0 && &in[0] == &out[0] {
		return false // the failed task wrote over its input
	}
	if !o.Bound() {
		return true
	}
	untouched := len(o.rest) == len(o.Request.Input)
	if o.piece && o.stream.fed || isCipher(o.Request.Algorithm) && !untouched {
		return false
	}
	o.stream.unbind()
	o.rest = o.Request.Input
	return true
}
