package token

import (
	"errors"
	"fmt"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
)

// runSignature signs or verifies with ECDSA or DSA.
func (t *Token) runSignature(s *session, k *key, r *op.Request, out []byte) (_ []byte, err error) {
	width := k.facts.Public.Size()
	c := &call{verb: sign, input: r.Input}
	switch r.Algorithm {
	case op.ECDSA:
		c.mechanism = pkcs11.CKM_ECDSA
	case op.DSA:
		// Tokens want a digest exactly as wide as q. Leading zeros keep its value.
		width = len(k.facts.Public.Public[1])
		c.mechanism, c.input = pkcs11.CKM_DSA, widen(append([]byte{}, r.Input...), 0, width)
	default:
		return nil, noMechanism(r.Algorithm)
	}
	c.room = 2 * width
	pair, err := t.signOrVerify(s, k, r, c, nil)
	if err != nil || r.Verb == op.Verify {
		return out, err
	}
	if len(pair) == 0 || len(pair)%2 != 0 {
		return nil, fmt.Errorf("the token's %s signature has %d bytes, which is not two halves", r.Algorithm, len(pair))
	}
	// The halves are equal, but a token may make both as short as their values allow.
	for _, half := range [][]byte{pair[:len(pair)/2], pair[len(pair)/2:]} {
		out = widen(append(out, half...), len(out), width)
	}
	return out, nil
}

// signOrVerify runs c, which is set up to sign, as r's verb asks.
func (t *Token) signOrVerify(s *session, k *key, r *op.Request, c *call, out []byte) (_ []byte, err error) {
	switch {
	case r.Verb == op.Verify:
		c.verb, c.signature, c.room = verify, r.Tag, 0
		if c.key, err = k.publicHandle(s); err != nil {
			return nil, err
		}
		_, err = s.operate(c, nil)
		return out, blameInput(err, op.ErrBadSignature)
	case r.Verb != op.Sign:
		return nil, noVerb(r)
	case !k.maySign:
		return nil, op.ErrUnsupported.Errorf("the token does not let this key sign (CKA_SIGN)")
	}
	return t.operateAs(s, k, c, out)
}

// derive computes a DH secret.
func (t *Token) derive(s *session, k *key, r *op.Request, out []byte) ([]byte, error) {
	if r.Verb != op.Derive {
		return nil, noVerb(r)
	}
	return t.deriveSecret(s, k, mechanism(pkcs11.CKM_DH_PKCS_DERIVE, r.Input), out)
}

// deriveSecret has PKCS#11 deliver a secret as a key, which is read and destroyed.
func (t *Token) deriveSecret(s *session, k *key, how []*pkcs11.Mechanism, out []byte) ([]byte, error) {
	width := k.facts.Public.Size()
	secret := append(place{}.template(pkcs11.CKO_SECRET_KEY, op.KeyHMAC), number(pkcs11.CKA_VALUE_LEN, uint(width)),
		flag(pkcs11.CKA_SENSITIVE, false), flag(pkcs11.CKA_EXTRACTABLE, true))
	if loggedIn, _ := t.pool.status(); !loggedIn {
		secret = append(secret, flag(pkcs11.CKA_PRIVATE, false))
	}
	handle, err := s.api.DeriveKey(s.handle, how, k.private.handle, secret)
	if err != nil {
		return nil, check("C_DeriveKey", err)
	}
	defer s.discard(s.own(handle, place{}))
	from := reader{s: s, handle: handle}
	value := from.bytes(pkcs11.CKA_VALUE)
	defer clear(value)
	if len(value) == 0 || len(value) > width {
		return nil, errors.Join(op.ErrUnsupported.Errorf("token %q does not reveal a derived secret", t.slot.info.Label), from.err)
	}
	return widen(append(out, value...), len(out), width), nil
}
