package token

import (
	"crypto/elliptic"
	"math/big"

	"github.com/p11accel/p11accel/engine/op"
)

// signers returns the public keys under which an ECDSA signature verifies:
// Q = (sR - zG) / r, for both points R whose x is r. Nothing here is secret.
// The digest must be no wider than the curve's order.
//
//nolint:staticcheck // only crypto/elliptic's deprecated methods add points
func signers(kind op.KeyType, digest, signature []byte) (keys []op.Key) {
	curve, width := kind.Curve(), len(signature)/2
	n := curve.Params().N
	inverse := new(big.Int).ModInverse(new(big.Int).SetBytes(signature[:width]), n)
	if inverse == nil {
		return nil
	}
	overR := func(v *big.Int) []byte { return v.Mod(v.Mul(v, inverse), n).Bytes() }
	z := new(big.Int).SetBytes(digest)
	gx, gy := curve.ScalarBaseMult(overR(z.Neg(z)))
	for _, parity := range []byte{2, 3} {
		x, y := elliptic.UnmarshalCompressed(curve, append([]byte{parity}, signature[:width]...))
		if x == nil {
			return nil
		}
		x, y = curve.ScalarMult(x, y, overR(new(big.Int).SetBytes(signature[width:])))
		if x, y = curve.Add(x, y, gx, gy); curve.IsOnCurve(x, y) {
			keys = append(keys, op.Key{Type: kind, Bits: fixedBits(kind), Public: [][]byte{elliptic.Marshal(curve, x, y)}})
		}
	}
	return keys
}
