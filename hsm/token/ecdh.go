package token

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
)

// runECDH follows a trial for each curve, because the daemon cannot check a secret as it does a signature.
func (t *Token) runECDH(s *session, k *key, r *op.Request, out []byte) ([]byte, error) {
	if r.Verb != op.Derive {
		return nil, noVerb(r)
	}
	if _, tried := t.agreesOn.Load(k.facts.Public.Type); !tried {
		if _, err := t.chooseByECDH(s, k, []op.Key{k.facts.Public}); err != nil {
			return nil, err
		}
	}
	return t.agree(s, k, r.Input, out)
}

func (t *Token) agree(s *session, k *key, point, out []byte) ([]byte, error) {
	switch {
	case k.destroyed.Load():
		return nil, op.ErrUnknownKey.Errorf("the key has been deleted from token %q", t.slot.info.Label)
	case !k.mayDerive:
		return nil, op.ErrUnsupported.Errorf("the token does not let this key do ECDH (CKA_DERIVE): set that with the token's own tool, or make a new key with the use `decrypt`")
	case k.alwaysAuthenticate:
		return nil, op.ErrUnsupported.Errorf("the key asks for the PIN at each use (CKA_ALWAYS_AUTHENTICATE), which ECDH has no step for")
	}
	parameters := pkcs11.NewECDH1DeriveParams(pkcs11.CKD_NULL, nil, point)
	return t.deriveSecret(s, k, []*pkcs11.Mechanism{pkcs11.NewMechanism(pkcs11.CKM_ECDH1_DERIVE, parameters)}, out)
}

// chooseByECDH picks the public half with which the host derives the same secret as the key does.
func (t *Token) chooseByECDH(s *session, k *key, publics []op.Key) (chosen op.Key, err error) {
	pair, err := ecdsa.GenerateKey(publics[0].Type.Curve(), rand.Reader)
	if err != nil {
		return chosen, err
	}
	ours, err := pair.ECDH()
	if err != nil {
		return chosen, err
	}
	err = t.try(k.trial(pkcs11.CKM_ECDH1_DERIVE), func() error {
		for range 2 { // one glitch must not make the key unusable
			got, err := t.agree(s, k, ours.PublicKey().Bytes(), nil)
			if err != nil {
				return fmt.Errorf("the key derives no secret: %w", err)
			}
			if i := slices.IndexFunc(publics, func(public op.Key) bool {
				peer, err := ours.Curve().NewPublicKey(public.Public[0])
				if err != nil {
					return false
				}
				want, err := ours.ECDH(peer)
				return err == nil && bytes.Equal(got, want)
			}); i >= 0 {
				chosen = publics[i]
				t.agreesOn.Store(chosen.Type, true)
				return nil
			}
		}
		return errMismatch
	})
	return chosen, err
}
