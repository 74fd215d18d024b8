package general

import (
	"crypto/rsa"
	"errors"
	"math/big"

	"github.com/p11accel/p11accel/engine/cpu/internal/libcrypto"
	"github.com/p11accel/p11accel/engine/internal/modular"
	"github.com/p11accel/p11accel/engine/internal/word"
)

// A factor is one prime of the modulus, with its share of the private key. Reduction
// and recombination are done here, because libcrypto exports no fixed-width form of them.
type factor struct {
	prime *modular.Modulus
	power libcrypto.Power
	// before is the product of the earlier factors, and inverse is its inverse
	// modulo prime. The first factor has neither.
	before, inverse []uint64
}

// newFactor prepares p, the i'th prime in order of recombination.
func newFactor(key *rsa.PrivateKey, i int, p, before *big.Int) (*factor, error) {
	var exponent, inverse *big.Int
	switch pre := key.Precomputed; i {
	case 0:
		exponent, inverse = pre.Dq, before // the empty product, 1, is its own inverse
	case 1:
		exponent, inverse = pre.Dp, pre.Qinv
	}
	// crypto/rsa precomputes these in constant time, but only for two primes and
	// a 31-bit e. The rest is variable time, once, as it is there.
	if exponent == nil && key.D != nil {
		exponent = exponentVarTime(key.D, p)
		defer clear(exponent.Bits())
	}
	if inverse == nil {
		if inverse = inverseVarTime(before, p); inverse != nil {
			defer clear(inverse.Bits())
		}
	}
	if exponent == nil || inverse == nil || exponent.BitLen() > p.BitLen() || inverse.BitLen() > p.BitLen() {
		return nil, errors.New("RSA private key's exponents or coefficients do not belong to its primes")
	}
	f := &factor{prime: modular.NewModulus(p)}
	if i > 0 {
		f.before = word.FromBig(before, word.Count(before.BitLen()))
		f.inverse = word.FromBig(inverse, f.prime.Len())
	}
	d := word.FromBig(exponent, f.prime.Len())
	defer clear(d)
	var err error
	f.power, err = libcrypto.NewPower(f.prime.Words, d)
	return f, err
}

// exponentVarTime returns d mod p-1.
func exponentVarTime(d, p *big.Int) *big.Int {
	return new(big.Int).Mod(d, new(big.Int).Sub(p, big.NewInt(1)))
}

// inverseVarTime returns 1/x mod p, or nil if there is none.
func inverseVarTime(x, p *big.Int) *big.Int { return new(big.Int).ModInverse(x, p) }

// extend takes m, the root of c modulo the earlier factors, and makes it the root
// modulo this one too, by Garner's method.
func (f *factor) extend(m, c []uint64, s *modular.Scratch) error {
	defer s.Rewind(s.Mark())
	p := f.prime
	x, y := s.Take(p.Len()), s.Take(p.Len())
	// Into Montgomery form and out again is c mod p, without a division.
	p.ToMontgomery(x, c, s)
	p.FromMontgomery(x, x, s)
	if err := f.power.Raise(x); err != nil {
		return err
	}
	if f.before == nil {
		copy(m, x)
		return nil
	}
	// m += before * ((x-m)/before mod p). That leaves m alone modulo the earlier
	// factors, and makes it x modulo p. The plain inverse cancels the factor of R.
	p.ToMontgomery(x, x, s)
	p.ToMontgomery(y, m[:len(f.before)], s)
	word.SubMod(x, y, p.Words)
	p.Mul(x, x, f.inverse, s)
	word.AddProduct(m, f.before, x)
	return nil
}

func (f *factor) wipe() {
	f.power.Wipe()
	f.prime.Wipe()
	clear(f.before)
	clear(f.inverse)
}
