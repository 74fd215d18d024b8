package token

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
)

// mark tells the secret key that r reads from any other under its label and id.
// It is a hash, so it reveals no output of the key.
func (t *Token) mark(r *reader, k op.Key) (_ []byte, err error) {
	id, witness := r.bytes(pkcs11.CKA_ID), r.bytes(pkcs11.CKA_CHECK_VALUE)
	if r.err != nil {
		return nil, r.err
	}
	if len(witness) == 0 { // the check value is optional
		if witness, err = t.trialOutput(r.s, r.handle, k); err != nil {
			return nil, err
		}
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%x/%x", id, witness))
	return sum[:], nil
}

// trialOutput runs the first operation that a secret key allows, on a fixed
// input. It returns nothing if the key allows none.
func (t *Token) trialOutput(s *session, handle pkcs11.ObjectHandle, k op.Key) ([]byte, error) {
	offer := t.offer.Load()
	for _, a := range op.Algorithms() {
		info := a.Info()
		if _, offered := offer.algorithms[a]; !offered || info.Secret != k.Type || info.KeySize != 0 && info.KeySize != k.Size() {
			continue
		}
		verbs := []op.Verb{op.Encrypt, op.Decrypt}
		if info.Class == op.ClassMAC {
			verbs = []op.Verb{op.Digest}
		} else if info.Mode == op.ModeGCM {
			verbs = verbs[:1] // decryption would need a valid tag
		}
		for _, verb := range verbs {
			r := op.Request{Algorithm: a, Verb: verb, Input: sample(32), IV: sample(info.IVSize)}
			result, err := s.runBulk(handle, offer.dialects[a], &r, nil)
			switch {
			case err == nil:
				return slices.Concat(result.Output, result.Tag), nil
			case errors.Is(err, op.ErrUnknownKey) || s.doubtful || s.health(false) != nil:
				return nil, err
			}
		}
	}
	return nil, nil
}
