// Package scalar does raw RSA one request at a time, in constant time, for any
// key on any CPU. Start at [NewKey] and [NewPublicKey].
//
// A key of a common size uses generated AVX2 code where the CPU has it. Any
// other exponentiates with libcrypto. docs/kernel.md explains both.
package scalar

//go:generate go run -C ../ifma/gen ./scalar

import (
	"crypto/rsa"
	"errors"
	"math/big"
	"sync"
)

var (
	// ErrCheck reports a result that the public exponent did not turn back into the input.
	ErrCheck = errors.New("RSA result failed its check with the public exponent: the key is inconsistent or the CPU is faulty")
	// ErrClosed reports the use of a key after Close.
	ErrClosed = errors.New("RSA key is closed")
)

// A Key is an RSA private key. It is safe for concurrent use.
type Key struct {
	bound

	mu     sync.RWMutex
	method method // nil once closed
}

// A method is one way to do a key's private operation.
type method interface {
	// private is Key.Private, for arguments that are known to be valid.
	private(dst, src []byte) error
	wipe()
}

// NewKey copies a key that the caller has validated and precomputed. Close frees it.
func NewKey(key *rsa.PrivateKey) (*Key, error) {
	b, err := newBound(&key.PublicKey)
	if err != nil {
		return nil, err
	}
	if len(key.Primes) < 2 {
		return nil, errors.New("RSA private key lacks its primes")
	}
	for _, p := range key.Primes {
		if p == nil || p.Cmp(big.NewInt(3)) < 0 || p.Bit(0) == 0 || p.Cmp(key.N) >= 0 {
			return nil, errors.New("RSA private key has a prime that cannot be a factor of its modulus")
		}
	}
	m, ok := newVectorKey(key)
	if !ok {
		if m, err = newGeneralKey(key); err != nil {
			return nil, err
		}
	}
	return &Key{bound: b, method: m}, nil
}

// Private sets dst to src raised to the private exponent. Both are big-endian,
// exactly as long as the modulus, and may be the same slice. The result is
// checked with the public exponent, and dst is untouched on any error.
func (k *Key) Private(dst, src []byte) error {
	if err := k.check(dst, src); err != nil {
		return err
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	if k.method == nil {
		return ErrClosed
	}
	return k.method.private(dst, src)
}

// Close waits for running operations, then wipes and frees the key.
func (k *Key) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.method != nil {
		k.method.wipe()
		k.method = nil
	}
}
