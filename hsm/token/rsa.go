package token

import (
	"crypto"
	"errors"
	"slices"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
)

// hashMechanisms are a hash's digest mechanism, mask function and HMAC mechanism.
type hashMechanisms struct{ digest, mgf, hmac uint }

var hashes = map[crypto.Hash]hashMechanisms{
	crypto.MD5:    {pkcs11.CKM_MD5, 0, pkcs11.CKM_MD5_HMAC},
	crypto.SHA1:   {pkcs11.CKM_SHA_1, pkcs11.CKG_MGF1_SHA1, pkcs11.CKM_SHA_1_HMAC},
	crypto.SHA224: {pkcs11.CKM_SHA224, pkcs11.CKG_MGF1_SHA224, pkcs11.CKM_SHA224_HMAC},
	crypto.SHA256: {pkcs11.CKM_SHA256, pkcs11.CKG_MGF1_SHA256, pkcs11.CKM_SHA256_HMAC},
	crypto.SHA384: {pkcs11.CKM_SHA384, pkcs11.CKG_MGF1_SHA384, pkcs11.CKM_SHA384_HMAC},
	crypto.SHA512: {pkcs11.CKM_SHA512, pkcs11.CKG_MGF1_SHA512, pkcs11.CKM_SHA512_HMAC},
}

func (t *Token) runRSA(s *session, k *key, r *op.Request, out []byte) ([]byte, error) {
	c := &call{verb: sign, input: r.Input, room: k.facts.Public.Size()}
	switch {
	case r.Verb == op.Encrypt && r.Padding == op.PadNone:
		return k.rawPublic(s, c, out)
	case r.Verb == op.Sign && !k.maySign:
		return nil, op.ErrUnsupported.Errorf("the token does not let this key sign (CKA_SIGN)")
	case r.Verb == op.Decrypt && !k.mayDecrypt:
		return nil, op.ErrUnsupported.Errorf("the token does not let this key decrypt (CKA_DECRYPT)")
	case r.Verb == op.Decrypt:
		c.verb = decrypt
	case r.Verb != op.Sign:
		return nil, op.ErrUnsupported.Errorf("a token is not asked to %s with %s padding", r.Verb, r.Padding)
	}
	if err := k.chooseMechanism(c, r); err != nil {
		return nil, err
	}
	result, err := t.operateAs(s, k, c, out)
	if r.Padding == op.PadNone && errors.Is(err, op.ErrUnsupported) && k.maySign && k.mayDecrypt {
		// Raw signing and raw decryption are one function, and some tokens offer only one name for it.
		if c.verb = sign; r.Verb == op.Sign {
			c.verb = decrypt
		}
		result, err = t.operateAs(s, k, c, out)
	}
	switch {
	case r.Verb == op.Decrypt && r.Padding != op.PadNone:
		return result, blameInput(err, op.ErrDecrypt)
	case err != nil:
		return nil, err
	}
	return widen(result, len(out), c.room), nil
}

var errNoRawPublic = op.ErrUnsupported.Errorf("the token has no raw RSA for public operations")

func (k *key) rawPublic(s *session, c *call, out []byte) (_ []byte, err error) {
	if !k.token.offer.Load().lists(pkcs11.CKM_RSA_X_509) {
		return nil, errNoRawPublic
	}
	c.verb, c.mechanism = encrypt, pkcs11.CKM_RSA_X_509
	if c.key, err = k.publicHandle(s); err != nil {
		return nil, err
	}
	result, err := s.operate(c, out)
	if err != nil {
		return nil, err
	}
	return widen(result, len(out), c.room), nil
}

func (k *key) chooseMechanism(c *call, r *op.Request) error {
	c.hash, c.mgf = hashes[r.Hash].digest, hashes[r.MGFHash].mgf
	switch r.Padding {
	case op.PadNone:
		c.mechanism = pkcs11.CKM_RSA_X_509
	case op.PadPKCS1:
		c.mechanism = pkcs11.CKM_RSA_PKCS
	case op.PadPSS:
		c.mechanism, c.param = pkcs11.CKM_RSA_PKCS_PSS, pkcs11.NewPSSParams(c.hash, c.mgf, uint(r.Size))
	case op.PadOAEP:
		c.mechanism, c.layout, c.extra = pkcs11.CKM_RSA_PKCS_OAEP, layoutOAEP, r.Extra
	default:
		return op.ErrUnsupported.Errorf("a token has no %s padding", r.Padding)
	}
	switch {
	case (r.Padding == op.PadPSS || r.Padding == op.PadOAEP) && (c.hash == 0 || c.mgf == 0):
		return op.ErrUnsupported.Errorf("without raw RSA, the token does %s only with SHA-1 and SHA-2", r.Padding)
	case len(c.extra) > 0 && !k.honoursLabel:
		return op.ErrUnsupported.Errorf("the token would ignore the OAEP label, and does not allow raw RSA")
	case !k.allows(c.mechanism):
		return op.ErrUnsupported.Errorf("the key's CKA_ALLOWED_MECHANISMS leaves out %s RSA", r.Padding)
	}
	return nil
}

// widen restores the leading zeros that a token dropped from the number at b[start:].
func widen(b []byte, start, width int) []byte {
	if missing := width - (len(b) - start); missing > 0 {
		return slices.Insert(b, start, make([]byte, missing)...)
	}
	return b
}
