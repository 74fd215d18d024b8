package cpu

import (
	"crypto/ecdsa"
	"crypto/rand"
	"math/big"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

type ecdsaKey struct {
	facts
	public  *ecdsa.PublicKey
	private *ecdsa.PrivateKey // nil for a public key
}

func loadECDSA(material op.Key) (provider.Key, error) {
	public, err := material.PublicKey()
	if err != nil {
		return nil, err
	}
	k := &ecdsaKey{facts: factsOf(material), public: public.(*ecdsa.PublicKey)}
	if len(material.Private) > 0 {
		private, err := material.PrivateKey()
		if err != nil {
			return nil, err
		}
		k.private = private.(*ecdsa.PrivateKey)
	}
	return k, nil
}

// Close has nothing to wipe: crypto/ecdsa keeps its own copy, out of reach.
func (k *ecdsaKey) Close() {}

func runECDSA(t *provider.Task, _ op.Info) error {
	k := t.Key.(*ecdsaKey)
	size := k.Public.Size()
	if t.Verb == op.Verify {
		if !ecdsa.Verify(k.public, t.Input, new(big.Int).SetBytes(t.Tag[:size]), new(big.Int).SetBytes(t.Tag[size:])) {
			return op.ErrBadSignature.Errorf("the signature does not verify")
		}
		return nil
	}
	r, s, err := ecdsa.Sign(rand.Reader, k.private, t.Input)
	if err != nil {
		return err
	}
	out := room(t, 2*size)
	r.FillBytes(out[:size])
	s.FillBytes(out[size:])
	return nil
}
