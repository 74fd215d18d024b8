package daemon

import (
	"cmp"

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
	return &ipc.Pair{LoadKey: ipc.LoadKey{Key: pair}}, err
}
