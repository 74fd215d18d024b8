package token

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"math/big"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
	"github.com/p11accel/p11accel/engine/provider"
)

// trialMessage is the only message that a trial signs.
const trialMessage = "p11accel is trying this key. This message means nothing else."

func trialDigest(h crypto.Hash) []byte {
	sum := h.New()
	sum.Write([]byte(trialMessage))
	return sum.Sum(nil)
}

// tlsHashes are tried in turn, since a token may tie a key to one of them.
var tlsHashes = []crypto.Hash{crypto.SHA256, crypto.SHA384, crypto.SHA512}

type rsaForms struct {
	forms        provider.Forms
	honoursLabel bool
}

// findForms learns what the token will do with a key by trying it, since a
// listed mechanism may be refused. Session keys of one size are all alike.
func (t *Token) findForms(s *session, k *key) (err error) {
	if k.private.handle == 0 {
		if !t.offer.Load().lists(pkcs11.CKM_RSA_X_509) {
			return errNoRawPublic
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
	if !k.maySign {
		k.facts.Forms |= provider.DecryptOnly
	} else if !k.mayDecrypt {
		k.facts.Forms |= provider.SignOnly
	}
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
	f := formTrial{t, s, k, parsed.(*rsa.PublicKey)}
	k.honoursLabel = true // so that the trial may ask
	var refusal error
	for _, c := range []struct {
		form      provider.Forms
		mechanism uint
		try       func() error
	}{
		{provider.Raw, pkcs11.CKM_RSA_X_509, f.raw},
		{provider.PKCS1, pkcs11.CKM_RSA_PKCS, f.pkcs1},
		{provider.PSS, pkcs11.CKM_RSA_PKCS_PSS, func() error { return f.withAny(tlsHashes, f.pss) }},
		{provider.OAEP, pkcs11.CKM_RSA_PKCS_OAEP, func() error { return f.oaep(nil) }},
	} {
		if !t.offer.Load().lists(c.mechanism) {
			continue
		}
		switch err := t.try(k.trial(c.mechanism), c.try); {
		case err == nil:
			found.forms |= c.form
		case s.broken(err):
			return found, err
		case refusal == nil || errors.Is(refusal, op.ErrUnsupported):
			refusal = err
		}
		if found.forms == provider.Raw {
			return found, nil
		}
	}
	if refusal == nil {
		refusal = errUnlisted
	}
	if found.forms == 0 {
		return found, op.CodeOf(refusal).Errorf("token %q does no RSA operation with the %s key: %w", t.slot.info.Label, k.facts.Public, refusal)
	}
	found.honoursLabel = found.forms&provider.OAEP != 0 &&
		t.try(Trial{What: "CKM_RSA_PKCS_OAEP with a label"}, func() error { return f.oaep(sample(8)) }) == nil
	return found, nil
}

// broken reports whether a trial's failure says nothing of what was tried, and leaves no way to try more.
func (s *session) broken(err error) bool {
	return s.doubtful || errors.Is(err, op.ErrUnavailable) || s.health(false) != nil
}

// A formTrial sends what the engine would send for a TLS handshake. Tokens
// parse their input, and refuse or change what no caller would send.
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

// withAny tries hashes until one works, and otherwise returns the first one's error.
func (f formTrial) withAny(hashes []crypto.Hash, try func(crypto.Hash) error) (first error) {
	for _, h := range hashes {
		err := try(h)
		if err == nil || errors.Is(err, errMismatch) || f.session.broken(err) {
			return err
		}
		if first == nil {
			first = err
		}
	}
	return first
}

// premaster returns a secret of TLS's size, encrypted as its RSA key exchange does.
func (f formTrial) premaster() (secret, ciphertext []byte, err error) {
	secret = append([]byte{3, 3}, sample(46)...)
	ciphertext, err = rsa.EncryptPKCS1v15(rand.Reader, f.public, secret) //nolint:staticcheck // the form under trial
	return secret, ciphertext, err
}

func (f formTrial) raw() (err error) {
	r := op.Request{Verb: op.Sign, Input: make([]byte, f.public.Size())}
	if f.key.maySign {
		bits, digest := f.public.N.BitLen(), trialDigest(crypto.SHA256)
		salt := min(len(digest), (bits-1)/8-len(digest)-2) // the smallest keys have no room for TLS's
		err = pad.PSS{Hash: crypto.SHA256, MGFHash: crypto.SHA256, Salt: salt}.Encode(r.Input, bits, digest)
	} else {
		r.Verb = op.Decrypt
		_, r.Input, err = f.premaster()
	}
	if err != nil {
		return err
	}
	return f.run(r, func(result []byte) bool {
		n := new(big.Int).SetBytes(result)
		return n.Exp(n, big.NewInt(int64(f.public.E)), f.public.N).Cmp(new(big.Int).SetBytes(r.Input)) == 0
	})
}

func (f formTrial) pkcs1() error {
	if f.key.maySign {
		return f.withAny(tlsHashes, f.signPKCS1)
	}
	secret, ciphertext, err := f.premaster()
	if err != nil {
		return err
	}
	return f.run(op.Request{Verb: op.Decrypt, Padding: op.PadPKCS1, Input: ciphertext}, func(result []byte) bool { return bytes.Equal(result, secret) })
}

func (f formTrial) signPKCS1(h crypto.Hash) error {
	digest := trialDigest(h)
	info, err := pad.DigestInfo(h, digest)
	if err != nil {
		return err
	}
	return f.run(op.Request{Verb: op.Sign, Padding: op.PadPKCS1, Input: info},
		func(signature []byte) bool { return rsa.VerifyPKCS1v15(f.public, h, digest, signature) == nil })
}

func (f formTrial) pss(h crypto.Hash) error {
	r := op.Request{Verb: op.Sign, Padding: op.PadPSS, Hash: h, MGFHash: h, Size: h.Size(), Input: trialDigest(h)}
	return f.run(r, func(signature []byte) bool {
		return rsa.VerifyPSS(f.public, h, r.Input, signature, &rsa.PSSOptions{SaltLength: r.Size}) == nil
	})
}

// oaep tries the hashes that a token is likely to have.
func (f formTrial) oaep(label []byte) error {
	message := sample(16)
	return f.withAny([]crypto.Hash{crypto.SHA1, crypto.SHA256, crypto.SHA512}, func(h crypto.Hash) (err error) {
		r := op.Request{Verb: op.Decrypt, Padding: op.PadOAEP, Hash: h, MGFHash: h, Extra: label}
		if r.Input, err = rsa.EncryptOAEP(h.New(), rand.Reader, f.public, message, label); err != nil {
			return err
		}
		return f.run(r, func(result []byte) bool { return bytes.Equal(result, message) })
	})
}
