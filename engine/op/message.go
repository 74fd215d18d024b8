package op

import (
	"crypto"
	"crypto/sha3"
)

// Mu is the Hash of an ML-DSA signature whose Input is FIPS 204's message representative. It
// covers the public key, the context and a message of any length. The number is the one that Go 1.27 gives crypto.MLDSAMu.
const Mu crypto.Hash = 20

// MuSize is the length of mu, in bytes.
const MuSize = 64

// StartMu returns a hash for a message to be written to. The first [MuSize] bytes that are then read from it are [Mu].
func (k Key) StartMu(context []byte) (*sha3.SHAKE, error) {
	a := k.Type.Algorithm()
	if !a.Info().TakesMu {
		return nil, ErrInvalid.Errorf("%s keys do not sign mu: only ML-DSA keys do", k.Type)
	}
	if _, err := k.PublicKey(); err != nil {
		return nil, err
	}
	if err := a.CheckContext(context); err != nil {
		return nil, err
	}
	h := sha3.NewSHAKE256()
	for _, part := range [][]byte{sha3.SumSHAKE256(k.Public[0], 64), {0, byte(len(context))}, context} {
		_, _ = h.Write(part) // a hash never fails
	}
	return h, nil
}

// CheckContext refuses a context string that a's signatures cannot cover.
func (a Algorithm) CheckContext(context []byte) error {
	switch most := a.Info().MaxContext; {
	case len(context) <= most:
		return nil
	case most == 0:
		return ErrInvalid.Errorf("%s takes no context string", a)
	default:
		return ErrInvalid.Errorf("%s takes a context string of at most %d bytes, not %d", a, most, len(context))
	}
}
