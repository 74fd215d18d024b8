package general

import (
	"math/big"

	"github.com/p11accel/p11accel/engine/cpu/internal/word"
)

// A modulus does Montgomery arithmetic modulo an odd m, with R = 2^(64*len).
// Only its length in bits is public.
type modulus struct {
	words []uint64
	rr    []uint64 // R*R mod m
	k0    uint64   // -1/m mod 2^64
}

func newModulus(x *big.Int) *modulus {
	n := word.Count(x.BitLen())
	m := &modulus{words: word.FromBig(x, n)}
	m.k0 = word.NegInverse(m.words[0])
	// Six Montgomery squarings turn R * 2^n into R * 2^(64n), which is R*R.
	// Each doubles the exponent, at far less cost than doubling the number.
	m.rr = word.PowerOfTwo(65*n, m.words, x.BitLen())
	s := getScratch()
	defer s.release()
	for range 6 {
		m.mul(m.rr, m.rr, m.rr, s)
	}
	return m
}

func (m *modulus) len() int { return len(m.words) }

func (m *modulus) wipe() {
	clear(m.words)
	clear(m.rr)
	m.k0 = 0
}

// mul sets z to x*y/R mod m. One of x and y must be below m.
func (m *modulus) mul(z, x, y []uint64, s *scratch) {
	defer s.rewind(s.mark())
	t := s.words(2 * m.len())
	word.AddProduct(t, x, y)
	word.Reduce(z, t, m.words, m.k0)
}

// square sets z to x*x/R mod m, for x below m.
func (m *modulus) square(z, x []uint64, s *scratch) {
	defer s.rewind(s.mark())
	t := s.words(2 * m.len())
	word.Square(t, x, s.words(len(t)))
	word.Reduce(z, t, m.words, m.k0)
}

// toMontgomery sets z to x*R mod m, for x of any length, by Horner's rule in base R.
func (m *modulus) toMontgomery(z, x []uint64, s *scratch) {
	n := m.len()
	defer s.rewind(s.mark())
	digit := s.words(n)
	top := (len(x) - 1) / n * n
	copy(digit, x[top:])
	m.mul(z, digit, m.rr, s)
	for i := top - n; i >= 0; i -= n {
		// Multiplying by R*R gains one factor of R: it moves z up a digit, and converts the new one.
		m.mul(z, z, m.rr, s)
		m.mul(digit, x[i:i+n], m.rr, s)
		word.AddMod(z, digit, m.words)
	}
}

// fromMontgomery sets z to x/R mod m.
func (m *modulus) fromMontgomery(z, x []uint64, s *scratch) {
	defer s.rewind(s.mark())
	one := s.words(m.len())
	one[0] = 1
	m.mul(z, x, one, s)
}
