package cpu

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/seeded"
)

// Generate makes a key of any type but DSA and DH.
func Generate(spec provider.KeySpec) (op.Key, error) {
	switch {
	case spec.Type == op.KeyRSA:
		private, err := rsa.GenerateKey(rand.Reader, spec.Bits)
		if err != nil {
			return op.Key{}, op.ErrUnsupported.Errorf("cannot generate RSA-%d: %w", spec.Bits, err)
		}
		defer wipeRSA(private)
		return op.FromPrivate(private)
	case spec.Type.Algorithm() == op.ECDSA:
		private, err := ecdsa.GenerateKey(spec.Type.Curve(), rand.Reader)
		if err != nil {
			return op.Key{}, err
		}
		return op.FromPrivate(private)
	case spec.Type.Seeded():
		return seeded.Generate(spec.Type)
	case spec.Type.Secret():
		secret := make([]byte, spec.Bits/8)
		rand.Read(secret)
		return op.Key{Type: spec.Type, Bits: 8 * len(secret), Private: [][]byte{secret}}, nil
	}
	return op.Key{}, op.ErrUnsupported.Errorf("%s keys can be generated only on tokens", spec.Type)
}

func runRandom(t *provider.Task, _ op.Info) error {
	rand.Read(room(t, t.Size))
	return nil
}
