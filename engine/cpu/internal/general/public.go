package general

import (
	"crypto/rsa"
	"math/bits"

	"github.com/p11accel/p11accel/engine/cpu/internal/word"
)

// A PublicKey is an RSA public key. It is safe for concurrent use.
type PublicKey struct {
	bound
	n *modulus
	e uint
}

// NewPublicKey copies a key of 512 to 16384 bits.
func NewPublicKey(key *rsa.PublicKey) (*PublicKey, error) {
	b, err := newBound(key)
	if err != nil {
		return nil, err
	}
	return &PublicKey{b, newModulus(key.N), uint(key.E)}, nil
}

// Public sets dst to src raised to the public exponent. Both are big-endian,
// exactly as long as the modulus, and may be the same slice. Its time does not
// depend on src, which may be a plaintext.
func (k *PublicKey) Public(dst, src []byte) error {
	if err := k.Check(dst, src); err != nil {
		return err
	}
	s := getScratch()
	defer s.release()
	x := s.words(k.n.len())
	word.Decode(x, src)
	k.raiseVarTime(x, x, s)
	word.Encode(dst, x)
	return nil
}

// raiseVarTime sets z to x^e mod n. Its time depends on e, which is public, and not on x.
func (k *PublicKey) raiseVarTime(z, x []uint64, s *scratch) {
	n := k.n
	base, acc := s.words(n.len()), s.words(n.len())
	n.mul(base, x, n.rr, s)
	copy(acc, base) // for the top bit of e
	for i := bits.Len(k.e) - 2; i > 0; i-- {
		n.square(acc, acc, s)
		if k.e>>i&1 == 1 {
			n.mul(acc, acc, base, s)
		}
	}
	// e is odd, and a last multiplication by plain x also leaves Montgomery form.
	n.square(acc, acc, s)
	n.mul(z, acc, x, s)
}
