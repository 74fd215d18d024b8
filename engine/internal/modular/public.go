package modular

import (
	"crypto/rsa"
	"math/bits"

	"github.com/p11accel/p11accel/engine/internal/word"
)

// A PublicKey is an RSA public key. It is safe for concurrent use.
type PublicKey struct {
	bound
	N *Modulus
	e uint
}

// NewPublicKey copies a key of 512 to 16384 bits.
func NewPublicKey(key *rsa.PublicKey) (*PublicKey, error) {
	b, err := newBound(key)
	if err != nil {
		return nil, err
	}
	return &PublicKey{b, NewModulus(key.N), uint(key.E)}, nil
}

// Public sets dst to src raised to the public exponent. Both are big-endian,
// exactly as long as the modulus, and may be the same slice. Its time does not
// depend on src, which may be a plaintext.
func (k *PublicKey) Public(dst, src []byte) error {
	if err := k.Check(dst, src); err != nil {
		return err
	}
	s := GetScratch()
	defer s.Release()
	x := s.Take(k.N.Len())
	word.Decode(x, src)
	k.RaiseVarTime(x, x, s)
	word.Encode(dst, x)
	return nil
}

// RaiseVarTime sets z to x^e mod n. Its time depends on e, which is public, and not on x.
func (k *PublicKey) RaiseVarTime(z, x []uint64, s *Scratch) {
	n := k.N
	base, acc := s.Take(n.Len()), s.Take(n.Len())
	n.Mul(base, x, n.rr, s)
	copy(acc, base) // for the top bit of e
	for i := bits.Len(k.e) - 2; i > 0; i-- {
		n.square(acc, acc, s)
		if k.e>>i&1 == 1 {
			n.Mul(acc, acc, base, s)
		}
	}
	// e is odd, and a last multiplication by plain x also leaves Montgomery form.
	n.square(acc, acc, s)
	n.Mul(z, acc, x, s)
}
