package token

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/scheme"
	"github.com/p11accel/p11accel/hsm/uri"
)

// parse returns a locator that may mean a key on this token.
func (t *Token) parse(locator string) (uri.URI, error) {
	u, err := uri.Parse(locator)
	if err != nil {
		return nil, op.ErrInvalid.Errorf("%w", err)
	}
	if !u.MayBeOn(t.slot.uri) {
		return nil, op.ErrUnknownKey.Errorf("%s is not on the token %s", u, t.slot.name())
	}
	return u, nil
}

// locate returns the one private or secret key that u selects.
func (t *Token) locate(s *session, l *listing, u uri.URI) (entry, error) {
	found, err := l.confirm(s, selectKeys(u))
	switch {
	case err != nil:
		return entry{}, err
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return entry{}, op.ErrInvalid.Errorf("%s matches more than one key on token %q; choose from %s", u, t.slot.info.Label, describe(found))
	}
	hint := ""
	if !l.loggedIn {
		hint = " (without pin_file, private keys may be hidden)"
	}
	return entry{}, op.ErrUnknownKey.Errorf("no key matches %s on token %q; it has %s%s", u, t.slot.info.Label, describe(l.matches(everyKey)), hint)
}

func describe(keys []entry) string {
	var uris []string
	for _, e := range keys {
		u := uri.URI{uri.Object: e.label, uri.Type: "private"}
		if e.id != "" {
			u[uri.ID] = e.id
		}
		if e.class == pkcs11.CKO_SECRET_KEY {
			u[uri.Type] = "secret-key"
		}
		uris = append(uris, u.String())
	}
	return list(uris)
}

// find loads the key that a locator selects.
func (t *Token) find(ctx context.Context, source provider.KeySource) (k *key, err error) {
	u, err := t.parse(source.Locator)
	if err != nil {
		return nil, err
	}
	err = t.lookUp(ctx, selectKeys(u), time.Now().Add(-source.MaxAge), func(s *session, l *listing) error {
		found, err := t.locate(s, l, u)
		if err != nil {
			return err
		}
		k, err = t.newKey(s, func(k *key) error { return t.loadStored(s, k, l, found) })
		return err
	})
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stored[k] = true
	return k, nil
}

func (t *Token) loadStored(s *session, k *key, l *listing, found entry) error {
	r := &reader{s: s, handle: found.handle}
	k.private = object{handle: found.handle}
	kind, err := r.keyType()
	if err != nil {
		return err
	}
	k.maySign, k.mayDecrypt = r.flag(pkcs11.CKA_SIGN, true), r.flag(pkcs11.CKA_DECRYPT, true)
	k.mayDerive = kind.Curve() != nil && r.flag(pkcs11.CKA_DERIVE, true)
	k.allowed = r.numbers(pkcs11.CKA_ALLOWED_MECHANISMS)
	if kind.Secret() {
		k.mayEncrypt = r.flag(pkcs11.CKA_ENCRYPT, true)
		k.facts.Public = op.Key{Type: kind, Bits: r.secretBits(kind)}
		if err := t.tryAsItself(s, k); err != nil {
			return err
		}
		k.facts.Mark, err = t.mark(r, k)
		return err
	}
	k.alwaysAuthenticate = r.flag(pkcs11.CKA_ALWAYS_AUTHENTICATE, false)
	k.facts.AsksPIN = k.alwaysAuthenticate
	publics, certificates, err := r.publicHalves(kind, l, found)
	if err != nil {
		return err
	}
	if k.facts.Public, err = t.choosePublic(s, k, kind, publics); err != nil {
		return err
	}
	k.facts.Certificates = l.withIssuers(s, certificates, k.facts.Public)
	return nil
}

func (r *reader) keyType() (op.KeyType, error) {
	kind := r.number(pkcs11.CKA_KEY_TYPE)
	switch kind {
	case pkcs11.CKK_MD5_HMAC, pkcs11.CKK_SHA_1_HMAC, pkcs11.CKK_SHA224_HMAC,
		pkcs11.CKK_SHA256_HMAC, pkcs11.CKK_SHA384_HMAC, pkcs11.CKK_SHA512_HMAC:
		return op.KeyHMAC, nil
	}
	for t, row := range keyForms {
		if row.kind == kind && r.hasParameters(row) {
			return t, nil
		}
	}
	if r.err != nil {
		return 0, r.err
	}
	if kind == pkcs11.CKK_EC {
		return 0, op.ErrUnsupported.Errorf("the key's curve is not P-256, P-384 or P-521")
	}
	if kind == ckkEdwards {
		return 0, op.ErrUnsupported.Errorf("the key's Edwards curve is not Ed25519")
	}
	return 0, op.ErrUnsupported.Errorf("keys of PKCS#11 type 0x%X are not supported: use RSA, ECDSA, Ed25519, ML-DSA or AES", kind)
}

// hasParameters tells apart the forms that share a CKK_ value.
func (r *reader) hasParameters(form keyForm) bool {
	if form.curve == "" {
		return form.parameterSet == 0 || r.number(ckaParameterSet) == form.parameterSet
	}
	curve := string(r.bytes(pkcs11.CKA_EC_PARAMS))
	return curve == form.curve || curve == form.curveName && curve != ""
}

// secretBits returns a secret key's size, or zero if the token does not tell it.
func (r *reader) secretBits(kind op.KeyType) int {
	if bits := fixedBits(kind); bits != 0 {
		return bits
	}
	fits := func(bytes uint) bool { return bytes > 0 && bytes < 1<<16 && kind.Takes(8*int(bytes)) }
	if size := r.number(pkcs11.CKA_VALUE_LEN); fits(size) {
		return 8 * int(size)
	}
	if size := r.s.attributeLength(r.handle, pkcs11.CKA_VALUE); fits(size) {
		return 8 * int(size)
	}
	return 0
}

// publicHalves returns what may be the public half of r's private key, and the
// certificates beside it.
func (r *reader) publicHalves(kind op.KeyType, l *listing, private entry) (publics []op.Key, certificates keyfile.Certificates, err error) {
	siblings, err := l.siblings(r.s, private, pkcs11.CKO_CERTIFICATE)
	if err != nil {
		return nil, nil, err
	}
	for _, e := range siblings {
		certificates = append(certificates, r.s.certificate(e.handle))
	}
	if !slices.Contains(keyForms[kind].publicParts, pkcs11.CKA_VALUE) { // on a private key, that is the secret
		if own, ok := r.publicKey(kind); ok {
			return []op.Key{own}, certificates, nil
		}
	}
	add := func(public op.Key, ok bool) {
		public = public.Unrestricted() // a rule is the daemon's to keep
		if ok && public.Type == kind && !slices.ContainsFunc(publics, func(k op.Key) bool { return k.SamePublic(public) }) {
			publics = append(publics, public)
		}
	}
	add(keyfile.ParsePublic(r.bytes(pkcs11.CKA_PUBLIC_KEY_INFO)))
	if siblings, err = l.siblings(r.s, private, pkcs11.CKO_PUBLIC_KEY); err != nil {
		return nil, nil, err
	}
	for _, e := range siblings {
		add((&reader{s: r.s, handle: e.handle}).publicKey(kind))
	}
	for _, c := range certificates {
		add(keyfile.CertifiedKey(c))
	}
	if kind == op.KeyRSA { // the private object has the modulus, if not the exponent
		n := bytes.TrimLeft(r.bytes(pkcs11.CKA_MODULUS), "\x00")
		publics = slices.DeleteFunc(publics, func(k op.Key) bool { return len(n) > 0 && !bytes.Equal(n, k.Public[0]) })
		if len(publics) == 0 && len(n) > 0 { // the trial shows whether the usual exponent is right
			publics = []op.Key{{Type: kind, Bits: new(big.Int).SetBytes(n).BitLen(), Public: [][]byte{n, {1, 0, 1}}}}
		}
	}
	return publics, certificates, r.err
}

// choosePublic picks the public half that verifies the key's signature. Ids and
// labels are only hints: a leftover object may share them.
func (t *Token) choosePublic(s *session, k *key, kind op.KeyType, publics []op.Key) (chosen op.Key, err error) {
	request, mechanism := &op.Request{Algorithm: kind.Algorithm(), Verb: op.Sign}, uint(pkcs11.CKM_ECDSA)
	switch {
	case request.Algorithm == op.ECDSA && !k.maySign && k.mayDerive && len(publics) > 0:
		k.facts.Public = publics[0]
		return t.chooseByECDH(s, k, publics)
	case request.Algorithm == op.ECDSA:
		k.facts.Public, request.Input = op.Key{Type: kind, Bits: fixedBits(kind)}, trialDigest(curveHash(kind))
	case len(publics) == 0:
		return chosen, errors.New("the token has no public key or certificate with the private key's id or label; store one beside it")
	case request.Algorithm == op.RSA, request.Algorithm == op.DH: // findForms tries an RSA key, and a DH key's public parts are only its group
		return publics[0], nil
	case kind.Seeded():
		return t.chooseSeeded(s, k, publics)
	case request.Algorithm == op.DSA:
		digest := trialDigest(crypto.SHA256)
		k.facts.Public, request.Input, mechanism = publics[0], digest[:min(len(digest), len(publics[0].Public[1]))], pkcs11.CKM_DSA
	default:
		return chosen, noForm(kind)
	}
	signature := func() ([]byte, error) {
		signature, err := t.runSignature(s, k, request, nil)
		if err != nil {
			return nil, fmt.Errorf("the key does not sign: %w", err)
		}
		return signature, nil
	}
	err = t.try(k.trial(mechanism), func() error {
		for range 2 { // one glitch must not make the key unusable
			candidates := publics
			if len(publics) == 0 {
				// Only a signature of another message tells the two candidates apart: a token may sign deterministically.
				first, err := signature()
				if err != nil {
					return err
				}
				candidates = signers(kind, request.Input, first)
				again := curveHash(kind).New()
				again.Write(request.Input)
				request.Input = again.Sum(nil)
			}
			made, err := signature()
			if err != nil {
				return err
			}
			if i := slices.IndexFunc(candidates, func(public op.Key) bool { return scheme.Verifies(public, request.Input, made) }); i >= 0 {
				chosen = candidates[i]
				return nil
			}
		}
		return errMismatch
	})
	return chosen, err
}

// curveHash returns the hash that TLS 1.3 signs with on a curve.
func curveHash(kind op.KeyType) crypto.Hash {
	i := slices.IndexFunc(tlsHashes, func(h crypto.Hash) bool { return 8*h.Size() >= min(fixedBits(kind), 512) })
	return tlsHashes[i]
}

var errMismatch = errors.New("the key's trial result does not match its public half on the token")

// publicKey reads the public parts that an object has.
func (r *reader) publicKey(kind op.KeyType) (op.Key, bool) {
	k := op.Key{Type: kind}
	form := keyForms[kind]
	if form.curve != "" {
		k.Bits = fixedBits(kind)
		point := r.bytes(pkcs11.CKA_EC_POINT)
		// The standard wraps the point in an OCTET STRING, and some tokens do
		// not. Both forms may start with 4, so only the length tells.
		bare := 1 + 2*k.Size()
		if kind.Seeded() {
			bare = k.Size()
		}
		if len(point) != bare {
			if _, err := asn1.Unmarshal(point, &point); err != nil {
				return k, false
			}
		}
		k.Public = [][]byte{point}
		_, err := k.PublicKey()
		return k, err == nil
	}
	for _, attribute := range form.publicParts {
		part := r.bytes(attribute)
		if !kind.Seeded() {
			part = bytes.TrimLeft(part, "\x00")
		}
		if len(part) == 0 {
			return k, false
		}
		k.Public = append(k.Public, part)
	}
	if len(k.Public) == 0 {
		return k, false
	}
	k.Bits = cmp.Or(fixedBits(kind), new(big.Int).SetBytes(k.Public[0]).BitLen())
	return k, true
}
