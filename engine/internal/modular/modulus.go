// Package modular does arithmetic modulo an odd number of any size, in constant time and on any
// CPU. It serves RSA's public operation, and with it the check of every result. Start at [PublicKey].
package modular

import (
	"math/big"

	"github.com/p11accel/p11accel/engine/internal/word"
)

// A Modulus does Montgomery arithmetic modulo an odd m, with R = 2^(64*len).
// Only its length in bits is public.
type Modulus struct {
	Words []uint64
	rr    []uint64 // R*R mod m
	k0    uint64   // -1/m mod 2^64
}

// NewModulus copies x.
func NewModulus(x *big.Int) *Modulus {
	n := word.Count(x.BitLen())
	m := &Modulus{Words: word.FromBig(x, n)}
	m.k0 = word.NegInverse(m.Words[0])
	// Six Montgomery squarings turn R * 2^n into R * 2^(64n), which is R*R.
	// Each doubles the exponent, at far less cost than doubling the number.
	m.rr = word.PowerOfTwo(65*n, m.Words, x.BitLen())
	s := GetScratch()
	defer s.Release()
	for range 6 {
		m.Mul(m.rr, m.rr, m.rr, s)
	}
	return m
}

// Len returns the number of words.
func (m *Modulus) Len() int { return len(m.Words) }

// Wipe erases m.
func (m *Modulus) Wipe() {
	clear(m.Words)
	clear(m.rr)
	m.k0 = 0
}

// Mul sets z to x*y/R mod m. One of x and y must be below m.
func (m *Modulus) Mul(z, x, y []uint64, s *Scratch) {
	defer s.Rewind(s.Mark())
	t := s.Take(2 * m.Len())
	word.AddProduct(t, x, y)
	word.Reduce(z, t, m.Words, m.k0)
}

// square sets z to x*x/R mod m, for x below m.
func (m *Modulus) square(z, x []uint64, s *Scratch) {
	defer s.Rewind(s.Mark())
	t := s.Take(2 * m.Len())
	word.Square(t, x, s.Take(len(t)))
	word.Reduce(z, t, m.Words, m.k0)
}

// ToMontgomery sets z to x*R mod m, for x of any length, by Horner's rule in base R.
func (m *Modulus) ToMontgomery(z, x []uint64, s *Scratch) {
	n := m.Len()
	defer s.Rewind(s.Mark())
	digit := s.Take(n)
	top := (len(x) - 1) / n * n
	copy(digit, x[top:])
	m.Mul(z, digit, m.rr, s)
	for i := top - n; i >= 0; i -= n {
		// Multiplying by R*R gains one factor of R: it moves z up a digit, and converts the new one.
		m.Mul(z, z, m.rr, s)
		m.Mul(digit, x[i:i+n], m.rr, s)
		word.AddMod(z, digit, m.Words)
	}
}

// FromMontgomery sets z to x/R mod m.
func (m *Modulus) FromMontgomery(z, x []uint64, s *Scratch) {
	defer s.Rewind(s.Mark())
	one := s.Take(m.Len())
	one[0] = 1
	m.Mul(z, x, one, s)
}
