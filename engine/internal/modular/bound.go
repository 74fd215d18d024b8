package modular

import (
	"crypto/rsa"
	"errors"
	"fmt"
)

const minBits, maxBits = 512, 16384

// ErrRange reports an input that is not below the modulus.
var ErrRange = errors.New("RSA input is not below the modulus")

// A bound is a modulus in big-endian bytes, which inputs must stay below.
type bound []byte

// CheckKey refuses what [NewPublicKey] would, at less cost.
func CheckKey(key *rsa.PublicKey) error {
	_, err := newBound(key)
	return err
}

// newBound checks that this package can work with key.
func newBound(key *rsa.PublicKey) (bound, error) {
	if key.N == nil || key.N.Sign() <= 0 || key.N.Bit(0) == 0 {
		return nil, errors.New("RSA modulus must be odd and positive")
	}
	if n := key.N.BitLen(); n < minBits || n > maxBits {
		return nil, fmt.Errorf("RSA modulus has %d bits: use %d to %d", n, minBits, maxBits)
	}
	if key.E < 3 || key.E%2 == 0 {
		return nil, fmt.Errorf("RSA public exponent is %d: it must be odd and at least 3", key.E)
	}
	return key.N.Bytes(), nil
}

// Check validates an operation's arguments, in a time that does not depend on src.
func (n bound) Check(dst, src []byte) error {
	if len(src) != len(n) || len(dst) != len(n) {
		return fmt.Errorf("RSA input and output have %d and %d bytes: this key needs %d for each", len(src), len(dst), len(n))
	}
	// src - n borrows exactly if src < n. The shift leaves -1 for a borrow, else 0.
	borrow := 0
	for i := len(n) - 1; i >= 0; i-- {
		borrow = (int(src[i]) - int(n[i]) + borrow) >> 8
	}
	if borrow == 0 {
		return ErrRange
	}
	return nil
}
