package scheme

import (
	"errors"

	"github.com/p11accel/p11accel/engine/op"
)

// gcmScheme sends the whole message at once, so that no plaintext exists
// outside the provider before the tag has verified.
type gcmScheme struct{}

const minTag, maxTag, maxGCMIV = 12, 16, 128

func (gcmScheme) accept(o *Operation) (bool, error) {
	if err := checkSecret(o); err != nil {
		return false, err
	}
	r := &o.Request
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
	return false, o.reserve(len(r.Input), len(r.Input))
}

func (gcmScheme) prepare(o *Operation) error {
	o.Task.Result.Output = o.Result.Output
	return nil
}

func (gcmScheme) collect(o *Operation) (bool, error) {
	t := &o.Task
	if errors.Is(t.Err, op.ErrDecrypt) {
		return true, op.ErrDecrypt.Errorf("the GCM tag does not verify: the key, IV, additional data or ciphertext is wrong")
	}
	if err := expect(t, len(t.Input)); err != nil {
		return false, err
	}
	if t.Verb == op.Encrypt {
		if len(t.Result.Tag) != t.Size {
			return false, op.ErrFailed.Errorf("returned a tag of %d bytes instead of %d", len(t.Result.Tag), t.Size)
		}
		o.Result.Tag = t.Result.Tag
	}
	o.Result.Output = t.Result.Output
	return true, nil
}
