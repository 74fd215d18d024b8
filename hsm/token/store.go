package token

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/uri"
)

// CheckFree fails with op.ErrExists if a key on the token has this label.
func (t *Token) CheckFree(ctx context.Context, label string) error {
	return t.store(ctx, label, func(*session) error { return nil })
}

// store calls add if the label is free. The daemon makes one change at a time.
func (t *Token) store(ctx context.Context, label string, add func(*session) error) error {
	return t.with(ctx, time.Time{}, func(s *session) error {
		taken, err := s.searchKeys(uri.URI{uri.Object: label})
		if err != nil {
			return err
		}
		if len(taken) > 0 {
			return op.ErrExists.Errorf("token %q already has a key labelled %q (%s); choose another name", t.slot.info.Label, label, s.describe(taken))
		}
		return add(s)
	})
}

// Generate makes a key that stays on the token.
func (t *Token) Generate(ctx context.Context, n NewKey, spec provider.KeySpec) error {
	return t.store(ctx, n.Label, func(s *session) error {
		_, _, err := t.generate(s, spec, n.place())
		return err
	})
}

// Import stores a key, and the public half of a pair, on the token.
func (t *Token) Import(ctx context.Context, n NewKey, material op.Key) error {
	if err := t.takes(material.Type, material.Bits); err != nil {
		return err
	}
	if len(material.Private) == 0 {
		return op.ErrInvalid.Errorf("the %s key to import has no private half", material)
	}
	return t.store(ctx, n.Label, func(s *session) error {
		private, err := t.importPrivate(s, material, n.place())
		if err != nil || material.Type.Secret() || material.Type == op.KeyDH { // whose op.Key has no public value
			return err
		}
		if _, err = s.create(append(publicPolicy(material.Type, n.place()), publicValue(material)...), n.place()); err != nil {
			_ = s.api.DestroyObject(s.handle, private.handle) // the first error is the one to report
			return fmt.Errorf("cannot store the public half: %w", err)
		}
		return nil
	})
}

// Delete destroys the one key that locator selects, with the public objects
// and certificates that are provably its own. If there is no such key, it
// removes what an unfinished change left in its place, and fails with op.ErrUnknownKey.
func (t *Token) Delete(ctx context.Context, locator string) error {
	u, err := uri.Parse(locator)
	if err == nil && !u.NamesObject() {
		return op.ErrInvalid.Errorf("%s names no key to delete: add object= or id=", u)
	}
	return t.with(ctx, time.Time{}, func(s *session) error {
		handle, err := t.locate(s, locator)
		if errors.Is(err, op.ErrUnknownKey) && u.MayBeOn(t.slot.uri) {
			return cmp.Or(s.removeLeftovers(u[uri.Object], u[uri.ID]), err)
		}
		if err != nil {
			return err
		}
		companions, proven := t.companions(s, handle, locator)
		if err := s.api.DestroyObject(s.handle, handle); err != nil {
			return check("C_DestroyObject", err)
		}
		t.mu.Lock()
		for k := range t.stored {
			if k.private.handle == handle {
				k.destroyed.Store(true)
			}
		}
		t.mu.Unlock()
		for _, companion := range companions {
			_ = s.api.DestroyObject(s.handle, companion) // the key is gone, and these hold no secret
		}
		if !proven {
			_ = s.removeLeftovers(u[uri.Object], u[uri.ID]) // likewise
		}
		return nil
	})
}

// removeLeftovers destroys the public keys and certificates that have both this
// label and this id, unless a key has them too. Either alone may be another key's.
func (s *session) removeLeftovers(label, id string) error {
	if label == "" || id == "" {
		return nil
	}
	if owners, err := s.searchKeys(uri.URI{uri.Object: label, uri.ID: id}); err != nil || len(owners) > 0 {
		return err
	}
	for _, class := range []uint{pkcs11.CKO_PUBLIC_KEY, pkcs11.CKO_CERTIFICATE} {
		found, err := s.search(template{number(pkcs11.CKA_CLASS, class), blob(pkcs11.CKA_LABEL, []byte(label)), blob(pkcs11.CKA_ID, []byte(id))}, maxFound)
		if err != nil {
			return err
		}
		for _, handle := range found {
			if err := s.api.DestroyObject(s.handle, handle); err != nil {
				return check("C_DestroyObject", err)
			}
		}
	}
	return nil
}

// companions finds the objects that hold a private key's public half. Nothing
// can be proven of a key that does not load.
func (t *Token) companions(s *session, private pkcs11.ObjectHandle, locator string) (own []pkcs11.ObjectHandle, proven bool) {
	k := &key{token: t}
	if err := t.loadStored(s, k, locator); err != nil || k.facts.Public.Type.Secret() {
		return nil, err == nil
	}
	r := &reader{s: s, handle: private}
	publics, _ := r.siblings(pkcs11.CKO_PUBLIC_KEY)
	for _, handle := range publics {
		if public, ok := (&reader{s: s, handle: handle}).publicKey(k.facts.Public.Type); ok && public.SamePublic(k.facts.Public) {
			own = append(own, handle)
		}
	}
	certificates, _ := r.siblings(pkcs11.CKO_CERTIFICATE)
	for _, handle := range certificates {
		if c, err := x509.ParseCertificate((&reader{s: s, handle: handle}).bytes(pkcs11.CKA_VALUE)); err == nil {
			if public, err := op.FromPublic(c.PublicKey); err == nil && public.SamePublic(k.facts.Public) {
				own = append(own, handle)
			}
		}
	}
	return own, true
}
