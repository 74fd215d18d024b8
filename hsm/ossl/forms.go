package ossl

import (
	"bytes"
	"crypto"
	"encoding/asn1"
	"errors"
	"math/big"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
	"github.com/p11accel/p11accel/engine/provider"
)

// A form is one way to use a key pair. Only RSA has paddings, and only OAEP is tried for each hash.
type form struct {
	verb    op.Verb
	padding op.Padding
	hash    crypto.Hash
}

// abilities are the forms in which a key has passed its trial.
type abilities []form

func (a abilities) forms() (forms provider.Forms) {
	for _, f := range a {
		if !f.verb.Public() {
			forms |= map[op.Padding]provider.Forms{op.PadNone: provider.Raw, op.PadPKCS1: provider.PKCS1, op.PadPSS: provider.PSS, op.PadOAEP: provider.OAEP}[f.padding]
		}
	}
	if forms == 0 { // a public key
		return provider.Raw
	}
	return forms
}

func (k *key) runRSA(r *op.Request, deadline time.Time) ([]byte, error) {
	f := form{verb: r.Verb, padding: r.Padding}
	switch r.Padding {
	case op.PadNone:
		// Raw signing and raw decryption are one function, and a module may have only one name for it.
		for _, verb := range []op.Verb{op.Sign, op.Decrypt} {
			if !r.Verb.Public() && !slices.Contains(k.abilities, f) {
				f.verb = verb
			}
		}
	case op.PadOAEP:
		f.hash = r.Hash
	}
	// A module that pads for itself may ignore what it was not tried with.
	usual := r.Padding == op.PadNone || r.Padding == op.PadPKCS1 ||
		hashes[r.Hash] != 0 && r.MGFHash == r.Hash && len(r.Extra) == 0 && (r.Padding == op.PadOAEP || r.Size == r.Hash.Size())
	if !usual || !slices.Contains(k.abilities, f) {
		return nil, op.ErrUnsupported.Errorf("the module does not itself %s with this key and this kind of %s padding", r.Verb, r.Padding)
	}
	f.hash = r.Hash
	out, _, err := k.compute(f, r.Input, nil, deadline)
	return out, err
}

var steps = map[op.Verb]step{op.Sign: stepSign, op.Verify: stepVerify, op.Encrypt: stepEncrypt, op.Decrypt: stepDecrypt, op.Derive: stepDerive}

// compute does one operation, with input and output as package provider has them.
// It reports whether the module asked for a PIN.
func (k *key) compute(f form, in, signature []byte, deadline time.Time) (out []byte, asked bool, err error) {
	public := k.facts.Public
	c := call{step: steps[f.verb], in: in, hash: f.hash, padded: public.Type == op.KeyRSA, padding: f.padding}
	switch algorithm := public.Type.Algorithm(); {
	case algorithm == op.DH:
		c.algorithm, c.parts = algorithm, [][]byte{public.Public[0], public.Public[1], in}
	case f.verb == op.Derive:
		c.algorithm, c.curve, c.parts = algorithm, public.Type, [][]byte{in}
	case algorithm == op.ECDSA:
		c.hash, c.in = asDigest(in, public)
	case f.verb == op.Sign && f.padding == op.PadPKCS1:
		c.hash, c.in = splitDigestInfo(in)
	}
	if f.verb == op.Verify {
		c.tag = encodeSignature(signature)
	}
	switch err = k.do(&c, deadline); {
	case errors.Is(err, errRejected) && f.verb == op.Verify:
		err = op.ErrBadSignature.Errorf("the signature does not verify")
	case errors.Is(err, errRejected):
		err = op.ErrDecrypt.Errorf("the module could not decrypt it")
	case err != nil, f.verb == op.Verify:
	case f.verb == op.Sign && public.Type != op.KeyRSA:
		out, err = decodeSignature(c.out, public)
	case f.verb == op.Decrypt && f.padding != op.PadNone:
		out = c.out
	default:
		out = widen(c.out, public.Size())
	}
	return out, c.asked, err
}

// computeMessage is compute for Ed25519 and ML-DSA.
func (k *key) computeMessage(r *op.Request, deadline time.Time) (out []byte, asked bool, err error) {
	if r.Hash != 0 {
		return nil, false, op.ErrUnsupported.Errorf("an OpenSSL module is given only the message itself")
	}
	c := call{step: steps[r.Verb], wholeMessage: true, deterministic: r.Size == op.Deterministic, in: r.Input, extra: r.Extra, tag: r.Tag}
	if err = k.do(&c, deadline); errors.Is(err, errRejected) {
		err = op.ErrBadSignature.Errorf("the signature does not verify")
	}
	return c.out, c.asked, err
}

// asDigest dresses ECDSA's input as the digest that usually goes with the curve,
// since a TPM signs nothing else. Leading zeros do not change the number.
func asDigest(in []byte, k op.Key) (crypto.Hash, []byte) {
	h := map[op.KeyType]crypto.Hash{op.KeyP256: crypto.SHA256, op.KeyP384: crypto.SHA384, op.KeyP521: crypto.SHA512}[k.Type]
	if h == 0 || len(in) > h.Size() {
		return 0, in
	}
	return h, slices.Concat(make([]byte, h.Size()-len(in)), in)
}

// splitDigestInfo names the hash in a v1.5 signature's content, if it can. A TPM needs that too.
func splitDigestInfo(content []byte) (crypto.Hash, []byte) {
	for h := range hashes {
		digest := content[max(len(content)-h.Size(), 0):]
		if whole, err := pad.DigestInfo(h, digest); err == nil && bytes.Equal(whole, content) {
			return h, digest
		}
	}
	return 0, content
}

type derSignature struct{ R, S *big.Int }

func encodeSignature(raw []byte) []byte {
	half := len(raw) / 2
	der, _ := asn1.Marshal(derSignature{new(big.Int).SetBytes(raw[:half]), new(big.Int).SetBytes(raw[half:])}) // any two numbers encode
	return der
}

func decodeSignature(der []byte, k op.Key) ([]byte, error) {
	width := orderSize(k)
	var s derSignature
	if _, err := asn1.Unmarshal(der, &s); err != nil || max(s.R.BitLen(), s.S.BitLen()) > 8*width {
		return nil, op.ErrFailed.Errorf("the module's signature is malformed")
	}
	return slices.Concat(s.R.FillBytes(make([]byte, width)), s.S.FillBytes(make([]byte, width))), nil
}

func orderSize(k op.Key) int {
	if k.Type == op.KeyDSA {
		return len(bytes.TrimLeft(k.Public[1], "\x00"))
	}
	return k.Size()
}
