package crt

import (
	"crypto/rsa"
	"math"
	"math/big"

	"github.com/p11accel/p11accel/engine/internal/word"
)

// A Key is a two-prime private key, prepared for one value of R.
type Key struct {
	e    uint64
	n    []uint64
	qInv []uint64 // 1/q mod p
	// For p, then q: the prime, its exponent, and R*R modulo it.
	prime, exponent, rr [2][]uint64
}

// NewKey copies a validated and precomputed key for use with shape, or any
// other of the same R. It reports false unless the modulus and both primes have
// exactly the shape's sizes and the public exponent fits in 31 bits.
func NewKey(key *rsa.PrivateKey, shape Shape) (*Key, bool) {
	pre := key.Precomputed
	if len(key.Primes) != 2 || key.N.BitLen() != 2*shape.PrimeBits || key.E < 3 || key.E > math.MaxInt32 {
		return nil, false
	}
	for _, p := range key.Primes {
		if p.BitLen() != shape.PrimeBits || p.Bit(0) == 0 {
			return nil, false
		}
	}
	for _, x := range []*big.Int{pre.Dp, pre.Dq, pre.Qinv} {
		if x == nil || x.BitLen() > shape.PrimeBits {
			return nil, false
		}
	}
	// Every number is padded to its full width, so that no length depends on a secret.
	n := shape.primeWords()
	k := &Key{e: uint64(key.E), n: word.FromBig(key.N, 2*n), qInv: word.FromBig(pre.Qinv, n)}
	for i, d := range []*big.Int{pre.Dp, pre.Dq} {
		k.prime[i], k.exponent[i] = word.FromBig(key.Primes[i], n), word.FromBig(d, n)
		k.rr[i] = word.PowerOfTwo(2*shape.rBits(), k.prime[i], shape.PrimeBits)
	}
	return k, true
}

// Wipe erases the key, which then refuses every input. No Machine may be using it.
func (k *Key) Wipe() {
	clear(k.n) // no input is below zero
	clear(k.qInv)
	for i := range k.prime {
		clear(k.prime[i])
		clear(k.exponent[i])
		clear(k.rr[i])
	}
}
