package seeded

import (
	"errors"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

// internal/keytypes compares the signatures with OpenSSL's.

func TestEverySeededRowHasAFamilyThatFitsIt(t *testing.T) {
	for _, kind := range op.KeyTypes() {
		k, err := Generate(kind)
		if !kind.Seeded() {
			if !errors.Is(err, op.ErrUnsupported) {
				t.Errorf("%s gave %v", kind, err)
			}
			continue
		}
		if err != nil || len(k.Public[0]) != k.Size() || Check(k) != nil {
			t.Fatalf("%s: %v", kind, err)
		}
		signer, err := NewSigner(k)
		if err != nil {
			t.Fatal(err)
		}
		r := op.Request{Input: []byte("message")}
		signature, err := signer.Sign(&r)
		if err != nil || len(signature) != kind.Algorithm().Info().SignatureSize || !Verifies(k, &r, signature) {
			t.Errorf("%s made a wrong signature of %d bytes: %v", kind, len(signature), err)
		}
		if r.Extra = []byte("another context"); Verifies(k, &r, signature) {
			t.Errorf("%s ignores the context", kind)
		}

		// The libraries panic, or guess, if they are given the wrong lengths.
		short := op.Key{Type: kind, Bits: k.Bits, Public: [][]byte{k.Public[0][1:]}, Private: [][]byte{k.Private[0][1:]}}
		_, noSigner := NewSigner(short)
		_, noVerifier := NewVerifier(short)
		if !errors.Is(noSigner, op.ErrInvalid) || !errors.Is(noVerifier, op.ErrInvalid) {
			t.Errorf("a short %s key gave %v and %v", kind, noSigner, noVerifier)
		}
	}
}
