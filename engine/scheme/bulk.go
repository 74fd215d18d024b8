package scheme

import (
	"unsafe"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// progress is how far an operation has got through its bulk input.
type progress struct {
	rest   []byte   // input that no task has had yet
	iv     [16]byte // for the next task
	nextIV [16]byte
	skip   int // leading output bytes that only realign a CTR stream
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
func checkSecret(o *Operation) error {
	r := &o.Request
	info, use := r.Algorithm.Info(), op.UseSign
	ciphers := isCipher(r.Algorithm)
	if ciphers {
		use = op.UseDecrypt
	}
	switch {
	case ciphers && r.Verb != op.Encrypt && r.Verb != op.Decrypt, !ciphers && r.Verb != op.Digest:
		return errVerb(r)
	case r.Padding != op.PadNone && (r.Padding != op.PadPKCS7 || info.BlockSize <= 1):
		return errPadding(r)
	case info.Mode != op.ModeGCM && len(r.IV) != info.IVSize:
		return op.ErrInvalid.Errorf("wrong IV length for %s: it takes %d bytes, not %d", r.Algorithm, info.IVSize, len(r.IV))
	case info.Mode != op.ModeGCM && len(r.Extra)+len(r.Tag) > 0:
		return op.ErrInvalid.Errorf("%s takes no additional data or tag", r.Algorithm)
	case info.Secret == 0 && (o.Grant.Key != nil || r.Secret != nil):
		return op.ErrInvalid.Errorf("%s takes no key", r.Algorithm)
	case info.Secret == 0:
		return nil
	}
	size := len(r.Secret)
	if o.Grant.Key != nil {
		if size > 0 {
			return op.ErrInvalid.Errorf("give %s either a key handle or a secret, not both", r.Algorithm)
		}
		if k := o.Grant.Key.Public; !r.Algorithm.Fits(k) {
			return op.ErrInvalid.Errorf("%s cannot use this %s key", r.Algorithm, k)
		}
		return o.Grant.Needs(use)
	}
	if info.KeySize != 0 && size != info.KeySize {
		return op.ErrInvalid.Errorf("wrong key length for %s: it takes %d bytes, not %d", r.Algorithm, info.KeySize, size)
	}
	return provider.CheckSecretSize(info.Secret, size)
}

// reserve makes o.Result.Output empty with room for n bytes, of which the caller will get keep.
func (o *Operation) reserve(n, keep int) error {
	if o.Shared && cap(o.Room) < keep {
		return op.ErrInvalid.Errorf("the output needs %d bytes of shared memory, and has %d", keep, cap(o.Room))
	}
	if o.Result.Output = o.Room; cap(o.Room) < n {
		o.Result.Output = make([]byte, 0, n)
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
func expect(t *provider.Task, size int) error {
	if t.Err == nil && len(t.Result.Output) != size {
		return op.ErrFailed.Errorf("returned %d bytes instead of %d", len(t.Result.Output), size)
	}
	return t.Err
}
