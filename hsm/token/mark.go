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
func (t *Token) mark(r *reader, k *key) (_ []byte, err error) {
	id, witness := r.bytes(pkcs11.CKA_ID), r.bytes(pkcs11.CKA_CHECK_VALUE)
	if r.err != nil {
		return nil, r.err
	}
	if len(witness) == 0 { // the check value is optional
		if witness, err = t.trialOutput(r.s, k); err != nil {
			return nil, err
		}
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%x/%x", id, witness))
	return sum[:], nil
}

// trialOutput runs the first operation that a secret key allows, on a fixed
// input. It returns nothing if the key allows none.
func (t *Token) trialOutput(s *session, k *key) ([]byte, error) {
	offer := t.offer.Load()
	for _, a := range op.Algorithms() {
		info := a.Info()
		d, refusal := t.dialectFor(a, k)
		if _, offered := offer.algorithms[a]; !offered || refusal != nil || !a.Fits(k.facts.Public) {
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
			c, _ := bulkCall(&r) // it is offered
			var result op.Result
			err := t.try(k.trial(c.mechanism), func() (err error) {
				result, err = s.runBulk(k.private.handle, d, &r, nil)
				return err
			})
			switch {
			case err == nil:
				return slices.Concat(result.Output, result.Tag), nil
			case errors.Is(err, op.ErrUnknownKey) || s.broken(err):
				return nil, err
			}
		}
	}
	return nil, nil
}
