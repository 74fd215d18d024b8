package token

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

type key struct {
	token *Token
	facts provider.KeyFacts

	private                object // no handle for a public key
	maySign, mayDerive     bool
	mayEncrypt, mayDecrypt bool
	allowed                []uint // mechanisms; empty allows all
	alwaysAuthenticate     bool
	honoursLabel           bool                      // in OAEP
	own                    map[op.Algorithm]ownTrial // of a stored secret key
	// destroyed is set on deletion, since the token may give the handle to another key.
	destroyed atomic.Bool

	mu     sync.Mutex
	public object // made when first needed
}

func (t *Token) blankKey() *key {
	return &key{token: t, maySign: true, mayDerive: true, mayEncrypt: true, mayDecrypt: true}
}

func (k *key) allows(mechanism uint) bool {
	return len(k.allowed) == 0 || slices.Contains(k.allowed, mechanism)
}

func (k *key) Facts() provider.KeyFacts { return k.facts }

func (k *key) Close() {
	t := k.token
	t.mu.Lock()
	delete(t.stored, k)
	t.mu.Unlock()
	go func() {
		_ = t.with(context.Background(), time.Time{}, k.discard) // a lost token has no session objects
	}()
}

func (k *key) discard(s *session) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	s.discard(k.private, k.public)
	return nil
}

// publicHandle returns an object for public operations. It is a session
// object, because a stored key may have none.
func (k *key) publicHandle(s *session) (_ pkcs11.ObjectHandle, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.public.owner == nil {
		k.public, err = k.token.createPublic(s, k.facts.Public, place{})
	}
	if refusesPlaintext(err) {
		err = op.ErrUnsupported.Errorf("token %q takes no public key for a session: %v", k.token.slot.info.Label, err)
	}
	return k.public.handle, err
}

// Load implements provider.Provider.
func (t *Token) Load(ctx context.Context, source provider.KeySource) (_ provider.Key, err error) {
	var k *key
	if source.Material == nil && source.Generate == nil {
		k, err = t.find(ctx, source)
	} else if err = ctx.Err(); err == nil {
		err = t.with(ctx, time.Time{}, func(s *session) (err error) {
			k, err = t.newKey(s, func(k *key) error {
				if source.Material != nil {
					return t.loadMaterial(s, k, *source.Material)
				}
				return t.loadGenerated(s, k, *source.Generate)
			})
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	return k, nil
}

// newKey has load fill in a key, and finds out what the token does with it.
func (t *Token) newKey(s *session, load func(*key) error) (*key, error) {
	k := t.blankKey()
	err := load(k)
	if err == nil && k.facts.Public.Type == op.KeyRSA {
		if k.private.owner != nil { // its template may have had to leave that out
			k.mayDecrypt = (&reader{s: s, handle: k.private.handle}).flag(pkcs11.CKA_DECRYPT, true)
		}
		err = t.findForms(s, k)
	}
	if err != nil {
		_ = k.discard(s)
		return nil, err
	}
	return k, nil
}

// takes declines a key whose type or size this package, or the token, does not offer.
func (t *Token) takes(kind op.KeyType, bits int) error {
	if _, known := keyForms[kind]; !known {
		return noForm(kind)
	}
	if !kind.Takes(bits) {
		return op.ErrUnsupported.Errorf("there are no %s keys of %d bits", kind, bits)
	}
	a, offer := kind.Algorithm(), t.offer.Load()
	if why, omitted := offer.omitted[a]; omitted {
		return op.ErrUnsupported.Errorf("%s: %s", a, why)
	}
	if c := offer.algorithms[a]; !c.Takes(bits) {
		return op.ErrUnsupported.Errorf("token %q takes %s keys of %d to %d bits, not %d", t.slot.info.Label, a, c.MinBits, c.MaxBits, bits)
	}
	return nil
}

func (t *Token) loadMaterial(s *session, k *key, material op.Key) (err error) {
	if err := t.takes(material.Type, material.Bits); err != nil {
		return err
	}
	k.facts.Public = material.PublicOnly()
	if len(material.Private) == 0 {
		k.maySign, k.mayDecrypt = false, false
		_, err = k.publicHandle(s)
		return err
	}
	k.private, err = t.importPrivate(s, material, place{})
	return err
}

func (t *Token) createPrivate(s *session, material op.Key, p place) (object, error) {
	value, err := privateValue(material)
	if err != nil {
		return object{}, err
	}
	defer wipe(value)
	create := func(extra ...*pkcs11.Attribute) (object, error) {
		return t.makePrivate(s, material.Type, p, func(policy template) (pkcs11.ObjectHandle, error) {
			return s.create(slices.Concat(policy, value, t.filing(material, p), extra))
		})
	}
	made, err := create()
	if err != nil || material.Type != op.KeyAES || !p.stored() || (&reader{s: s, handle: made.handle}).secretBits(op.KeyAES) != 0 {
		return made, err
	}
	// The standard forbids a length here, but a token that has not worked it out may want one.
	if s.api.DestroyObject(s.handle, made.handle) != nil {
		return made, nil
	}
	if made, err = create(number(pkcs11.CKA_VALUE_LEN, uint(material.Size()))); err == nil {
		return made, nil
	}
	return create()
}

// filing returns what NSS files a stored private key under, and fails without: its public value.
func (t *Token) filing(material op.Key, p place) template {
	const ckaNSSDB = 0xD5A0DB00
	if n := len(material.Public); n > 0 && material.Type != op.KeyRSA && p.stored() && t.slot.info.Model == "NSS 3" {
		return template{blob(ckaNSSDB, material.Public[n-1])}
	}
	return nil
}

// importPrivate makes a private or secret key, by unwrapping it if the token
// takes none in the clear.
func (t *Token) importPrivate(s *session, material op.Key, p place) (object, error) {
	if err := t.withheld(sessionKeys(material.Type)); err != nil && !p.stored() {
		return object{}, err
	}
	o, err := t.createPrivate(s, material, p)
	if !refusesPlaintext(err) {
		return o, err
	}
	o, wrapErr := t.unwrap(s, material, p)
	if errors.Is(wrapErr, op.ErrUnsupported) || refusesPlaintext(wrapErr) {
		return o, op.ErrUnsupported.Errorf("token %q refuses the %s key in the clear (%w) and wrapped (%w); generate a key on the token instead",
			t.slot.info.Label, material, err, wrapErr)
	}
	if wrapErr != nil {
		return o, fmt.Errorf("token %q refuses the %s key in the clear, and unwrapping it failed: %w", t.slot.info.Label, material, wrapErr)
	}
	return o, nil
}

// refusesPlaintext reports whether err may be a policy against importing keys.
// Tokens have no common code for that, and some use one of their own.
func refusesPlaintext(err error) bool {
	e, ok := errors.AsType[callError](err)
	return ok && (errors.Is(err, op.ErrUnsupported) || e.code >= pkcs11.CKR_VENDOR_DEFINED ||
		is(err, pkcs11.CKR_ARGUMENTS_BAD, pkcs11.CKR_FUNCTION_REJECTED, pkcs11.CKR_FUNCTION_FAILED))
}

func (t *Token) loadGenerated(s *session, k *key, spec provider.KeySpec) (err error) {
	if err := t.withheld(sessionKeys(spec.Type)); err != nil {
		return err
	}
	if k.private, k.public, err = t.generate(s, spec, place{}); err != nil {
		return err
	}
	if spec.Type.Secret() {
		k.facts.Public = op.Key{Type: spec.Type, Bits: cmp.Or(fixedBits(spec.Type), spec.Bits)}
		return nil
	}
	r := &reader{s: s, handle: k.public.handle}
	var ok bool
	if k.facts.Public, ok = r.publicKey(spec.Type); !ok {
		return errors.Join(errors.New("the token does not show the public half of the key that it made"), r.err)
	}
	return nil
}
