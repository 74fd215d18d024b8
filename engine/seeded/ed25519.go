package seeded

import (
	"bytes"
	"crypto/ed25519"

	"github.com/p11accel/p11accel/engine/op"
)

type ed25519Family struct{}

func (ed25519Family) signer(seed []byte) (Signer, error) {
	return ed25519Signer(ed25519.NewKeyFromSeed(seed)), nil
}

func (ed25519Family) verifier(public []byte) (Verifier, error) {
	public = bytes.Clone(public)
	return func(message, context, signature []byte) bool {
		return len(context) == 0 && ed25519.Verify(public, message, signature)
	}, nil
}

type ed25519Signer ed25519.PrivateKey

func (s ed25519Signer) Public() []byte { return bytes.Clone(s[ed25519.SeedSize:]) }

func (s ed25519Signer) Sign(r *op.Request) ([]byte, error) {
	return ed25519.Sign(ed25519.PrivateKey(s), r.Input), nil
}

// Wipe cannot reach the expanded copy that crypto/ed25519 keeps until the next collection.
func (s ed25519Signer) Wipe() { clear(s) }
