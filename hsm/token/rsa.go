package token

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"math/big"
	"slices"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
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

func (k *key) rawPublic(s *session, c *call, out []byte) (_ []byte, err error) {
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
	case len(k.allowed) > 0 && !slices.Contains(k.allowed, c.mechanism):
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

type rsaForms struct {
	forms        provider.Forms
	honoursLabel bool
}

// findForms learns what the token will do with a key by trying it, since a
// listed mechanism may be refused. Session keys of one size are all alike.
func (t *Token) findForms(s *session, k *key) (err error) {
	if k.private.handle == 0 {
		if !t.offer.Load().lists(pkcs11.CKM_RSA_X_509) {
			return op.ErrUnsupported.Errorf("the token has no raw RSA for public operations")
		}
		k.facts.Forms = provider.Raw
		return nil
	}
	inSession := k.private.owner != nil
	t.mu.Lock()
	found, known := t.knownForms[k.facts.Public.Bits]
	t.mu.Unlock()
	if !known || !inSession {
		if found, err = t.tryForms(s, k); err != nil {
			return err
		}
	}
	if inSession {
		t.mu.Lock()
		t.knownForms[k.facts.Public.Bits] = found
		t.mu.Unlock()
	}
	k.facts.Forms, k.honoursLabel = found.forms, found.honoursLabel
	if found.forms&(provider.Raw|provider.PKCS1) == provider.PKCS1 && k.mayDecrypt {
		t.mayLeak.Store(true)
	}
	return nil
}

func (t *Token) tryForms(s *session, k *key) (found rsaForms, err error) {
	parsed, err := k.facts.Public.PublicKey()
	if err != nil {
		return found, err
	}
	trial := formTrial{t, s, k, parsed.(*rsa.PublicKey)}
	k.honoursLabel = true // so that the trial may ask
	var refusal error
	for _, form := range []provider.Forms{provider.Raw, provider.PKCS1, provider.PSS, provider.OAEP} {
		switch err := trial.try(form); {
		case err == nil:
			found.forms |= form
		case s.doubtful || errors.Is(err, op.ErrUnavailable) || s.health(false) != nil:
			return found, err
		case refusal == nil || errors.Is(refusal, op.ErrUnsupported):
			refusal = err
		}
		if found.forms == provider.Raw {
			return found, nil
		}
	}
	if found.forms == 0 {
		return found, op.CodeOf(refusal).Errorf("token %q does no RSA operation with the %s key: %w", t.slot.info.Label, k.facts.Public, refusal)
	}
	found.honoursLabel = found.forms&provider.OAEP != 0 && trial.oaep(sample(8)) == nil
	return found, nil
}

type formTrial struct {
	token   *Token
	session *session
	key     *key
	public  *rsa.PublicKey
}

// run does one operation, and has right judge the result.
func (f formTrial) run(r op.Request, right func(result []byte) bool) error {
	result, err := f.token.runRSA(f.session, f.key, &r, nil)
	if err == nil && !right(result) {
		// One glitch must not cost the key a form for as long as it is loaded.
		if result, err = f.token.runRSA(f.session, f.key, &r, nil); err == nil && !right(result) {
			return errMismatch
		}
	}
	return err
}

func (f formTrial) try(form provider.Forms) error {
	message := sample(32)
	isMessage := func(result []byte) bool { return bytes.Equal(result, message) }
	switch {
	case form == provider.Raw:
		r := op.Request{Verb: op.Sign, Input: append([]byte{0}, sample(f.public.Size()-1)...)}
		if !f.key.maySign {
			r.Verb = op.Decrypt
		}
		return f.run(r, func(result []byte) bool {
			n := new(big.Int).SetBytes(result)
			return n.Exp(n, big.NewInt(int64(f.public.E)), f.public.N).Cmp(new(big.Int).SetBytes(r.Input)) == 0
		})
	case form == provider.PKCS1 && f.key.maySign:
		return f.run(op.Request{Verb: op.Sign, Padding: op.PadPKCS1, Input: message},
			func(signature []byte) bool { return rsa.VerifyPKCS1v15(f.public, 0, message, signature) == nil })
	case form == provider.PKCS1:
		ciphertext, err := rsa.EncryptPKCS1v15(rand.Reader, f.public, message) //nolint:staticcheck // the form under trial
		if err != nil {
			return err
		}
		return f.run(op.Request{Verb: op.Decrypt, Padding: op.PadPKCS1, Input: ciphertext}, isMessage)
	case form == provider.PSS:
		r := op.Request{Verb: op.Sign, Padding: op.PadPSS, Hash: crypto.SHA256, MGFHash: crypto.SHA256, Size: 32, Input: message}
		return f.run(r, func(signature []byte) bool {
			return rsa.VerifyPSS(f.public, crypto.SHA256, message, signature, &rsa.PSSOptions{SaltLength: 32}) == nil
		})
	}
	return f.oaep(nil)
}

// oaep tries the two hashes that a token is likely to have.
func (f formTrial) oaep(label []byte) (err error) {
	message := sample(16)
	for _, h := range []crypto.Hash{crypto.SHA1, crypto.SHA256} {
		r := op.Request{Verb: op.Decrypt, Padding: op.PadOAEP, Hash: h, MGFHash: h, Extra: label}
		if r.Input, err = rsa.EncryptOAEP(h.New(), rand.Reader, f.public, message, label); err != nil {
			return err
		}
		if err = f.run(r, func(result []byte) bool { return bytes.Equal(result, message) }); err == nil {
			break
		}
	}
	return err
}
