package cpu

import (
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/seeded"
)

// A seededKey is an Ed25519 or ML-DSA key.
type seededKey struct {
	facts
	verify seeded.Verifier
	signer seeded.Signer // nil for a public key
}

func loadSeeded(material op.Key) (_ provider.Key, err error) {
	k := &seededKey{facts: factsOf(material)}
	if k.verify, err = seeded.NewVerifier(material); err == nil && len(material.Private) > 0 {
		k.signer, err = seeded.NewSigner(material)
	}
	if err != nil {
		return nil, err
	}
	return k, nil
}

func (k *seededKey) Close() {
	if k.signer != nil {
		k.signer.Wipe()
	}
}

func runSeeded(t *provider.Task, _ op.Info) (err error) {
	k := t.Key.(*seededKey)
	if t.Verb != op.Verify {
		t.Result.Output, err = k.signer.Sign(&t.Request)
		return err
	}
	if !k.verify(t.Input, t.Extra, t.Tag) {
		return op.ErrBadSignature.Errorf("the signature does not verify")
	}
	return nil
}
