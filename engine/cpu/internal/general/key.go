// Package general does RSA private operations in constant time for any key on any
// CPU, and so takes those that no kernel does. Start at [NewKey].
//
// libcrypto exponentiates modulo each prime. The rest is fixed-width arithmetic.
package general

import (
	"crypto/rsa"
	"errors"
	"math/big"
	"sync"

	"github.com/p11accel/p11accel/engine/internal/modular"
	"github.com/p11accel/p11accel/engine/internal/word"
)

var (
	// ErrCheck reports a result that the public exponent did not turn back into the input.
	ErrCheck = errors.New("RSA result failed its check with the public exponent: the key is inconsistent or the CPU is faulty")
	// ErrClosed reports the use of a key after Close.
	ErrClosed = errors.New("RSA key is closed")
)

// A Key is an RSA private key with any number of primes, of any sizes. It is
// safe for concurrent use.
type Key struct {
	public *modular.PublicKey

	mu      sync.RWMutex // keeps Close from freeing what libcrypto is reading
	factors []*factor    // nil once closed
}

// CheckKey refuses a key whose numbers could not even be laid out in words. It
// does not show that they belong together, which each result's check does.
func CheckKey(key *rsa.PrivateKey) error {
	if err := modular.CheckKey(&key.PublicKey); err != nil {
		return err
	}
	if len(key.Primes) < 2 {
		return errors.New("RSA private key lacks its primes")
	}
	for _, p := range key.Primes {
		if p == nil || p.Cmp(big.NewInt(3)) < 0 || p.Bit(0) == 0 || p.Cmp(key.N) >= 0 {
			return errors.New("RSA private key has a prime that cannot be a factor of its modulus")
		}
	}
	return nil
}

// NewKey copies a precomputed key that has passed [CheckKey]. Close frees it.
// It calls the functions named VarTime, which no private operation does on a secret.
func NewKey(key *rsa.PrivateKey) (*Key, error) {
	public, err := modular.NewPublicKey(&key.PublicKey)
	if err != nil {
		return nil, err
	}
	// PKCS #1 gives the inverse of q modulo p, so q comes first.
	primes := append([]*big.Int{key.Primes[1], key.Primes[0]}, key.Primes[2:]...)
	products := productsVarTime(primes)
	defer func() {
		for _, product := range products {
			clear(product.Bits())
		}
	}()
	if products[len(primes)].Cmp(key.N) != 0 {
		return nil, errors.New("RSA private key's primes do not multiply to its modulus")
	}
	k := &Key{public: public}
	for i, p := range primes {
		f, err := newFactor(key, i, p, products[i])
		if err != nil {
			k.Close()
			return nil, err
		}
		k.factors = append(k.factors, f)
	}
	return k, nil
}

// productsVarTime returns the products of none of the primes, the first, the first two, and so on.
func productsVarTime(primes []*big.Int) []*big.Int {
	products := []*big.Int{big.NewInt(1)}
	for i, p := range primes {
		products = append(products, new(big.Int).Mul(products[i], p))
	}
	return products
}

// Private sets dst to src raised to the private exponent. Both are big-endian,
// exactly as long as the modulus, and may be the same slice. The result is
// checked with the public exponent, and dst is untouched on any error.
func (k *Key) Private(dst, src []byte) error {
	if err := k.public.Check(dst, src); err != nil {
		return err
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	if k.factors == nil {
		return ErrClosed
	}
	s := modular.GetScratch()
	defer s.Release()
	n := k.public.N
	// m has spare words, because each factor's length is rounded up to whole ones.
	c, m, back := s.Take(n.Len()), s.Take(2*n.Len()+1), s.Take(n.Len())
	word.Decode(c, src)
	for _, f := range k.factors {
		if err := f.extend(m, c, s); err != nil {
			return err
		}
	}
	m = m[:n.Len()]
	// A result that is wrong modulo one prime only would reveal the others.
	k.public.RaiseVarTime(back, m, s)
	if word.Equal(back, c)&word.Less(m, n.Words) == 0 {
		return ErrCheck
	}
	word.Encode(dst, m)
	return nil
}

// Close waits for running operations, then wipes and frees the key.
func (k *Key) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, f := range k.factors {
		f.wipe()
	}
	k.factors = nil
}
