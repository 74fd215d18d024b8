package daemon

import (
	"cmp"
	"crypto/rsa"
	"math/big"
	"slices"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc"
)

// maxPairBits bounds an RSA key that anyone may ask for. A larger one can take minutes.
const maxPairBits = 4096

// makePair serves the PKCS#11 module, which has no cryptography of its own, with a pair for one session.
func (d *daemon) makePair(r *ipc.MakePair) (ipc.Message, error) {
	spec := provider.KeySpec{Type: r.KeyType, Bits: cmp.Or(r.Bits, r.KeyType.Info().DefaultBits)}
	if spec.Type.Secret() {
		return nil, op.ErrInvalid.Errorf("%s keys are not pairs", spec.Type)
	}
	if err := provider.CheckSpec(spec, d.config().Legacy); err != nil {
		return nil, err
	}
	if spec.Type == op.KeyRSA && spec.Bits > maxPairBits {
		return nil, op.ErrUnsupported.Errorf("a session's RSA key has at most %d bits: make a larger one with `p11accel key generate`", maxPairBits)
	}
	pair, err := cpu.Generate(spec)
	if err == nil && pair.Type == op.KeyRSA {
		err = appendCRT(&pair)
	}
	return &ipc.Pair{LoadKey: ipc.LoadKey{Key: pair}}, err
}

// appendCRT adds the two exponents and the coefficient, without which Java cannot export a key that it has made.
func appendCRT(pair *op.Key) error {
	private, err := pair.PrivateKey()
	if err != nil {
		return err
	}
	k := private.(*rsa.PrivateKey)
	k.Precompute()
	crt := []*big.Int{k.Precomputed.Dp, k.Precomputed.Dq, k.Precomputed.Qinv}
	if slices.Contains(crt, nil) {
		return op.ErrFailed.Errorf("the new RSA key is inconsistent")
	}
	for _, n := range crt {
		pair.Private = append(pair.Private, n.Bytes())
	}
	for _, n := range slices.Concat(crt, k.Primes, []*big.Int{k.D}) {
		clear(n.Bits())
	}
	return nil
}
