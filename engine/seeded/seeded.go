// Package seeded computes with the key pairs that are worked out from a seed
// and sign whole messages: Ed25519 and ML-DSA. It is the one place that knows
// which library does each. Start at [NewSigner] and [NewVerifier].
package seeded

import (
	"bytes"
	"crypto/rand"

	"github.com/p11accel/p11accel/engine/op"
)

// A Signer holds a private key, and is safe for concurrent use until it is wiped.
type Signer interface {
	Public() []byte
	// Sign signs r's Input, with the context, hash and size that r has.
	Sign(r *op.Request) ([]byte, error)
	Wipe()
}

// A Verifier reports whether a signature is its key's.
type Verifier func(message, context, signature []byte) bool

// A family is the library behind a key type. Its arguments have the right lengths.
type family interface {
	signer(seed []byte) (Signer, error)
	verifier(public []byte) (Verifier, error)
}

var families = map[op.KeyType]family{
	op.KeyEd25519: ed25519Family{},
	op.KeyMLDSA44: mldsa44,
	op.KeyMLDSA65: mldsa65,
	op.KeyMLDSA87: mldsa87,
}

func familyOf(t op.KeyType) (family, error) {
	if f := families[t]; f != nil {
		return f, nil
	}
	return nil, op.ErrUnsupported.Errorf("%s keys are not made from a seed", t)
}

// NewSigner expands k's seed, and ignores its public part.
func NewSigner(k op.Key) (Signer, error) {
	f, err := familyOf(k.Type)
	if err != nil {
		return nil, err
	}
	if size := k.Type.Info().SeedSize; len(k.Private) != 1 || len(k.Private[0]) != size {
		return nil, op.ErrInvalid.Errorf("invalid %s key: its private part must be a seed of %d bytes", k.Type, size)
	}
	return f.signer(k.Private[0])
}

// NewVerifier prepares k's public part for many signatures.
func NewVerifier(k op.Key) (Verifier, error) {
	f, err := familyOf(k.Type)
	if err != nil {
		return nil, err
	}
	if _, err := k.PublicKey(); err != nil {
		return nil, err
	}
	return f.verifier(k.Public[0])
}

// Verifies reports whether signature answers r, which asked k to sign a message.
func Verifies(k op.Key, r *op.Request, signature []byte) bool {
	verify, err := NewVerifier(k)
	return err == nil && verify(r.Input, r.Extra, signature)
}

// FromSeed returns the whole key, with a copy of seed.
func FromSeed(t op.KeyType, seed []byte) (op.Key, error) {
	k := op.Key{Type: t, Bits: t.Info().DefaultBits, Private: [][]byte{bytes.Clone(seed)}}
	if err := Complete(&k); err != nil {
		k.Wipe()
		return op.Key{}, err
	}
	return k, nil
}

// Generate makes a key.
func Generate(t op.KeyType) (op.Key, error) {
	seed := make([]byte, t.Info().SeedSize)
	defer clear(seed)
	rand.Read(seed)
	return FromSeed(t, seed)
}

// Complete works out k's public part from its seed.
func Complete(k *op.Key) error {
	s, err := NewSigner(*k)
	if err != nil {
		return err
	}
	defer s.Wipe()
	k.Public = [][]byte{s.Public()}
	return nil
}

// Check sees that k's halves belong together.
func Check(k op.Key) error {
	whole := k
	if err := Complete(&whole); err != nil {
		return err
	}
	if !whole.SamePublic(k) {
		return op.ErrInvalid.Errorf("invalid %s key: its private and public halves do not match", k.Type)
	}
	return nil
}
