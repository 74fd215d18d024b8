package token

import (
	"fmt"
	"slices"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/seeded"
)

// EdDSA is from PKCS#11 3.0, and ML-DSA from 3.2. Both work through 2.40's functions.
const (
	ckkEdwards       = 0x40
	ckmEdwardsKeyGen = 0x1055
	ckmEdDSA         = 0x1057

	ckkMLDSA                 = 0x4A
	ckmMLDSAKeyGen           = 0x1C
	ckmMLDSA                 = 0x1D
	ckaParameterSet          = 0x61D
	ckaSeed                  = 0x637
	ckhDeterministicRequired = 2
)

var ed25519Form = keyForm{kind: ckkEdwards, generator: ckmEdwardsKeyGen,
	uses: []uint{pkcs11.CKA_SIGN}, publicUses: []uint{pkcs11.CKA_VERIFY},
	curve: "\x06\x03\x2b\x65\x70", curveName: "\x13\x0cedwards25519", seed: pkcs11.CKA_VALUE}

func mldsaForm(parameterSet uint) keyForm {
	return keyForm{kind: ckkMLDSA, generator: ckmMLDSAKeyGen,
		uses: []uint{pkcs11.CKA_SIGN}, publicUses: []uint{pkcs11.CKA_VERIFY},
		parameterSet: parameterSet, publicParts: []uint{pkcs11.CKA_VALUE}, seed: ckaSeed}
}

// signMessage signs or verifies with Ed25519 or ML-DSA.
func (t *Token) signMessage(s *session, k *key, r *op.Request, out []byte) (_ []byte, err error) {
	row, known := pairMechanisms[r.Algorithm]
	if !known || r.Hash != 0 {
		return nil, noMechanism(r.Algorithm)
	}
	info := r.Algorithm.Info()
	c := &call{verb: sign, mechanism: row.anyOf[0], input: r.Input, room: info.SignatureSize}
	if info.MaxContext > 0 && (len(r.Extra) > 0 || r.Size == op.Deterministic) {
		if c.layout, c.extra = layoutContext, r.Extra; r.Size == op.Deterministic {
			c.hedge = ckhDeterministicRequired
		}
	}
	return t.signOrVerify(s, k, r, c, out)
}

// chooseSeeded is choosePublic for an Ed25519 or ML-DSA key.
func (t *Token) chooseSeeded(s *session, k *key, publics []op.Key) (chosen op.Key, err error) {
	k.facts.Public = publics[0]
	r := &op.Request{Algorithm: publics[0].Type.Algorithm(), Verb: op.Sign, Input: []byte(trialMessage)}
	err = t.try(k.trial(pairMechanisms[r.Algorithm].anyOf[0]), func() error {
		for range 2 { // one glitch must not make the key unusable
			made, err := t.signMessage(s, k, r, nil)
			if err != nil {
				return fmt.Errorf("the key does not sign: %w", err)
			}
			if i := slices.IndexFunc(publics, func(public op.Key) bool { return seeded.Verifies(public, r, made) }); i >= 0 {
				chosen = publics[i]
				return nil
			}
		}
		return errMismatch
	})
	return chosen, err
}

// takesParameterSet asks ML-DSA's mechanism, whose bounds are the bytes of a public key.
// EdDSA's bounds are not read: tokens put Ed25519 at 255 bits, 256 bits or 32 bytes.
func (t *Token) takesParameterSet(a op.Algorithm) error {
	kind, _ := a.KeyType(0)
	if keyForms[kind].parameterSet == 0 {
		return nil
	}
	smallest, largest := fixedBits(op.KeyMLDSA44)/8, fixedBits(op.KeyMLDSA87)/8
	if c := t.sizes(ckmMLDSA, uint(smallest)); c != (provider.Capability{}) && c.MaxBits <= largest && !c.Takes(fixedBits(kind)/8) {
		return op.ErrUnsupported.Errorf("the token has ML-DSA, but not this parameter set")
	}
	return nil
}
