package provider

import (
	"crypto/ecdsa"

	"filippo.io/bigmod"

	"github.com/p11accel/p11accel/engine/op"
)

// Private keys from PKCS#11 templates come without their public value.

func completePoint(k *op.Key) error {
	scalar := make([]byte, k.Size())
	defer clear(scalar)
	if given := trimZeros(k.Private[0]); len(given) <= len(scalar) {
		copy(scalar[len(scalar)-len(given):], given)
	}
	private, err := ecdsa.ParseRawPrivateKey(k.Type.Curve(), scalar)
	if err != nil {
		return op.ErrInvalid.Errorf("invalid %s key: its scalar is zero, or not below the curve's order", k.Type)
	}
	k.Public[len(k.Public)-1], err = private.PublicKey.Bytes()
	return err
}

func completeDSA(k *op.Key) error {
	if len(k.Public) != 4 {
		return nil // the check that follows says so
	}
	if err := checkGroup(op.Key{Type: k.Type, Public: k.Public[:3]}); err != nil {
		return err
	}
	p, err := bigmod.NewModulus(k.Public[0])
	if err != nil {
		return err
	}
	g, err := bigmod.NewNat().SetBytes(k.Public[2], p)
	if err != nil {
		return err
	}
	k.Public[3] = trimZeros(bigmod.NewNat().Exp(g, k.Private[0], p).Bytes(p))
	return nil
}
