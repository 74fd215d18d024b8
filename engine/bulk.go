package engine

import (
	"context"
	"errors"
	"unsafe"

	"github.com/p11accel/p11accel/engine/op"
)

// progress is how far a job has got through its bulk input.
type progress struct {
	stream *stream
	rest   []byte   // input that no task has had yet
	iv     [16]byte // for the next task
	nextIV [16]byte
	skip   int // leading output bytes that only realign a CTR stream
}

func recipeForSecret(a op.Algorithm) recipe {
	switch a.Info().Mode {
	case op.ModeECB, op.ModeCBC, op.ModeCTR:
		return blockRecipe{}
	case op.ModeGCM:
		return gcmRecipe{}
	}
	return statefulRecipe{}
}

// sliceSize is the most that one task holds: about a quarter of a millisecond
// of a core, so that a signature never waits long behind bulk work.
func sliceSize(a op.Algorithm) int {
	switch info := a.Info(); info.Secret {
	case op.KeyDES, op.KeyDES3:
		return 8 << 10
	case op.KeyAES:
		return 256 << 10
	}
	return 128 << 10
}

// checkSecret checks the verb, the key and the IV of a cipher, digest or MAC.
func checkSecret(j *job) error {
	r := &j.Request
	info, use := r.Algorithm.Info(), op.UseSign
	isCipher := info.Class == op.ClassCipher
	if isCipher {
		use = op.UseDecrypt
	}
	switch {
	case isCipher && r.Verb != op.Encrypt && r.Verb != op.Decrypt, !isCipher && r.Verb != op.Digest:
		return op.ErrInvalid.Errorf("%s cannot %s", r.Algorithm, r.Verb)
	case r.Padding != op.PadNone && (r.Padding != op.PadPKCS7 || info.BlockSize <= 1):
		return errPadding(r)
	case info.Mode != op.ModeGCM && len(r.IV) != info.IVSize:
		return op.ErrInvalid.Errorf("wrong IV length for %s: it takes %d bytes, not %d", r.Algorithm, info.IVSize, len(r.IV))
	case info.Mode != op.ModeGCM && len(r.Extra)+len(r.Tag) > 0:
		return op.ErrInvalid.Errorf("%s takes no additional data or tag", r.Algorithm)
	case info.Secret == 0 && (j.key != nil || r.Secret != nil):
		return op.ErrInvalid.Errorf("%s takes no key", r.Algorithm)
	case info.Secret == 0:
		return nil
	}
	size := len(r.Secret)
	if j.key != nil {
		if size > 0 {
			return op.ErrInvalid.Errorf("give %s either a key handle or a secret, not both", r.Algorithm)
		}
		if k := j.key.public; k.Type != info.Secret || info.KeySize != 0 && k.Size() != info.KeySize {
			return op.ErrInvalid.Errorf("%s cannot use this %s key", r.Algorithm, k)
		}
		return j.needs(use)
	}
	if info.KeySize != 0 && size != info.KeySize {
		return op.ErrInvalid.Errorf("wrong key length for %s: it takes %d bytes, not %d", r.Algorithm, info.KeySize, size)
	}
	return checkSecretSize(info.Secret, size)
}

// reserve makes j.result.Output empty with room for n bytes, of which the caller will get keep.
func (j *job) reserve(n, keep int) error {
	if j.Shared && cap(j.Room) < keep {
		return op.ErrInvalid.Errorf("the output needs %d bytes of shared memory, and has %d", keep, cap(j.Room))
	}
	if j.result.Output = j.Room; cap(j.Room) < n {
		j.result.Output = make([]byte, 0, n)
	}
	return nil
}

// extend appends piece, which a provider has usually written in place already.
func extend(b, piece []byte) []byte {
	if n := len(b) + len(piece); len(piece) > 0 && n <= cap(b) && unsafe.SliceData(b[len(b):n]) == &piece[0] {
		return b[:n]
	}
	return append(b, piece...)
}

// expect returns the task's error, or one for an output of the wrong size.
func expect(t *Task, size int) error {
	if t.Err == nil && len(t.Result.Output) != size {
		return op.ErrFailed.Errorf("returned %d bytes instead of %d", len(t.Result.Output), size)
	}
	return t.Err
}

// gcmRecipe sends the whole message at once, so that no plaintext exists
// outside the provider before the tag has verified.
type gcmRecipe struct{}

const minTag, maxTag, maxGCMIV = 12, 16, 128

func (gcmRecipe) accept(j *job) (bool, error) {
	if err := checkSecret(j); err != nil {
		return false, err
	}
	r := &j.Request
	if r.Verb == op.Decrypt {
		r.Size = len(r.Tag)
	} else if r.Size == 0 {
		r.Size = maxTag
	}
	switch {
	case r.Size < minTag || r.Size > maxTag:
		return false, op.ErrInvalid.Errorf("wrong tag length for %s: it takes %d to %d bytes, not %d", r.Algorithm, minTag, maxTag, r.Size)
	case len(r.IV) == 0 || len(r.IV) > maxGCMIV:
		return false, op.ErrInvalid.Errorf("wrong IV length for %s: it takes 1 to %d bytes, usually 12, not %d", r.Algorithm, maxGCMIV, len(r.IV))
	case len(r.Input) > op.MaxGCM:
		return false, op.ErrInvalid.Errorf("%s takes up to %d bytes at once, not %d: split the message into records", r.Algorithm, op.MaxGCM, len(r.Input))
	}
	return false, j.reserve(len(r.Input), len(r.Input))
}

func (gcmRecipe) prepare(j *job) error {
	j.task.Result.Output = j.result.Output
	return nil
}

func (gcmRecipe) collect(j *job) (bool, error) {
	t := &j.task
	if errors.Is(t.Err, op.ErrDecrypt) {
		return true, op.ErrDecrypt.Errorf("the GCM tag does not verify: the key, IV, additional data or ciphertext is wrong")
	}
	if err := expect(t, len(t.Input)); err != nil {
		return false, err
	}
	j.result = t.Result
	return true, nil
}

// statefulRecipe is for digests, HMAC and RC4, whose state only the provider
// has. A stream, or an input of several slices, is bound to the provider
// that takes its first piece.
type statefulRecipe struct{}

func (statefulRecipe) accept(j *job) (bool, error) {
	if err := checkSecret(j); err != nil {
		return false, err
	}
	j.rest = j.Request.Input
	if j.Request.Algorithm == op.RC4 {
		if err := j.reserve(len(j.rest), len(j.rest)); err != nil {
			return false, err
		}
		return len(j.rest) == 0, nil
	}
	return len(j.rest) == 0 && !j.ends(), nil
}

// ends reports whether the job's input is the last of its message.
func (j *job) ends() bool { return !j.Update || j.Final }

func (statefulRecipe) prepare(j *job) error {
	t := &j.task
	t.Input = j.rest[:min(len(j.rest), sliceSize(t.Algorithm))]
	if t.Algorithm == op.RC4 {
		t.Result.Output = j.result.Output[len(j.result.Output):]
	}
	last := j.ends() && len(t.Input) == len(j.rest)
	if !j.bound() && !last {
		ctx, cancel := context.WithDeadline(context.Background(), j.deadline)
		defer cancel()
		params := j.Request
		params.Input = nil
		state, err := j.backend.provider.OpenStream(ctx, t.Key, params)
		if err != nil {
			return err
		}
		if j.stream == nil {
			j.stream = new(stream)
		}
		j.stream.state, j.stream.backend, j.stream.placed = state, j.backend, j.placed
	}
	if j.bound() {
		if j.backend.retired.Load() && j.Update {
			return op.ErrUnavailable.Errorf("a reload has replaced the stream's provider: start the stream again")
		}
		t.Stream, t.Final = j.stream.state, last
	}
	return nil
}

func (statefulRecipe) collect(j *job) (bool, error) {
	t, info := &j.task, j.Request.Algorithm.Info()
	size := 0
	if t.Algorithm == op.RC4 {
		size = len(t.Input)
	} else if t.Stream == nil || t.Final {
		size = info.Hash.Size()
	}
	if err := expect(t, size); err != nil {
		return false, err
	}
	j.rest = j.rest[len(t.Input):]
	j.result.Output = extend(j.result.Output, t.Result.Output)
	return len(j.rest) == 0, nil
}

// bound reports whether the job's state lives in one provider.
func (j *job) bound() bool { return j.stream != nil && j.stream.state != nil }

// rewind readies a failed job for another provider, if nothing is lost by that.
// A one-shot digest still has its input; half a stream is never replayed.
func (j *job) rewind() bool {
	if in, out := j.task.Input, j.task.Result.Output; len(in) > 0 && len(out) > 0 && &in[0] == &out[0] {
		return false // the failed task wrote over its input
	}
	if !j.bound() {
		return true
	}
	untouched := len(j.rest) == len(j.Request.Input)
	if j.Update && j.stream.fed || j.Request.Algorithm == op.RC4 && !untouched {
		return false
	}
	j.stream.closeState()
	j.rest = j.Request.Input
	return true
}
