package seeded

import (
	"bytes"
	"crypto"

	"filippo.io/mldsa"

	"github.com/p11accel/p11accel/engine/op"
)

type mldsaFamily struct{ parameters mldsa.Parameters }

var (
	mldsa44 = mldsaFamily{mldsa.MLDSA44()}
	mldsa65 = mldsaFamily{mldsa.MLDSA65()}
	mldsa87 = mldsaFamily{mldsa.MLDSA87()}
)

func (f mldsaFamily) signer(seed []byte) (Signer, error) {
	key, err := mldsa.NewPrivateKey(f.parameters, seed)
	if err != nil {
		return nil, err
	}
	return mldsaSigner{key}, nil
}

func (f mldsaFamily) verifier(public []byte) (Verifier, error) {
	key, err := mldsa.NewPublicKey(f.parameters, public)
	if err != nil {
		return nil, err
	}
	return func(message, context, signature []byte) bool {
		return mldsa.Verify(key, message, signature, &mldsa.Options{Context: string(context)}) == nil
	}, nil
}

type mldsaSigner struct{ key *mldsa.PrivateKey }

func (s mldsaSigner) Public() []byte { return s.key.PublicKey().Bytes() }

func (s mldsaSigner) Sign(r *op.Request) ([]byte, error) {
	var options crypto.SignerOpts = op.Mu
	if r.Hash != op.Mu {
		options = &mldsa.Options{Context: string(r.Extra)}
	}
	if r.Size != op.Deterministic {
		return s.key.Sign(nil, r.Input, options)
	}
	// A faulty signature beside a sound one with the same nonce gives the key away, even if the faulty one verifies.
	first, err := s.key.SignDeterministic(r.Input, options)
	if second, _ := s.key.SignDeterministic(r.Input, options); !bytes.Equal(first, second) {
		return nil, op.ErrFailed.Errorf("two deterministic signatures of one message differ, and were withheld")
	}
	return first, err
}

func (s mldsaSigner) Wipe() { *s.key = mldsa.PrivateKey{} }
