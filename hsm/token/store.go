package token

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/uri"
)

// CheckFree fails with op.ErrExists if a key on the token has this label.
// Like every change, it asks the token and never the index.
func (t *Token) CheckFree(ctx context.Context, label string) error {
	l, keys := t.newListing(), selectKeys(uri.URI{uri.Object: label})
	if err := t.gather(ctx, l, keys); err != nil {
		return err
	}
	if taken := l.matches(keys); len(taken) > 0 {
		return op.ErrExists.Errorf("token %q already has a key labelled %q (%s); choose another name", t.slot.info.Label, label, describe(taken))
	}
	return nil
}

// store calls add if the label is free. The daemon makes one change at a time.
func (t *Token) store(ctx context.Context, label string, add func(*session) error) error {
	if err := t.CheckFree(ctx, label); err != nil {
		return err
	}
	return t.with(ctx, time.Time{}, add)
}

// Generate makes a key that stays on the token.
func (t *Token) Generate(ctx context.Context, n NewKey, spec provider.KeySpec) error {
	if spec.Type == op.KeyRSA && n.Uses&op.UseSign != 0 && t.slot.signsByDecrypting() {
		n.Uses |= op.UseDecrypt // the daemon still enforces the uses that were asked for
	}
	return t.store(ctx, n.Label, func(s *session) error {
		_, public, err := t.generate(s, spec, n.place())
		if s.discard(public); refusesTemplate(err) {
			return n.hintAtOnePurpose(spec.Type, err)
		}
		return err
	})
}

func (n NewKey) hintAtOnePurpose(kind op.KeyType, refusal error) error {
	if p := n.place(); kind == op.KeyRSA && p.allows(pkcs11.CKA_SIGN) && p.allows(pkcs11.CKA_DECRYPT) {
		return fmt.Errorf("%w; if the token gives a key one purpose, pass --uses sign", refusal)
	}
	return refusal
}

// Import stores a key, and the public half of a pair, on the token.
func (t *Token) Import(ctx context.Context, n NewKey, material op.Key) error {
	material = material.Unrestricted() // the daemon keeps the rule
	if err := t.takes(material.Type, material.Bits); err != nil {
		return err
	}
	if len(material.Private) == 0 {
		return op.ErrInvalid.Errorf("the %s key to import has no private half", material)
	}
	return t.store(ctx, n.Label, func(s *session) error {
		private, err := t.importPrivate(s, material, n.place())
		if is(err, pkcs11.CKR_TEMPLATE_INCONSISTENT) {
			return n.hintAtOnePurpose(material.Type, err)
		}
		if err != nil || material.Type.Secret() || material.Type == op.KeyDH { // whose op.Key has no public value
			return err
		}
		// A token may derive the public half itself, or keep none. Loading the key finds it even so.
		if _, err = t.createPublic(s, material, n.place()); err != nil && !refusesPlaintext(err) {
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
	if u, err := uri.Parse(locator); err == nil && !u.NamesObject() {
		return op.ErrInvalid.Errorf("%s names no key to delete: add object= or id=", u)
	}
	u, err := t.parse(locator)
	if err != nil {
		return err
	}
	l, err := t.searchFor(ctx, selectKeys(u))
	if err != nil {
		return err
	}
	return t.with(ctx, time.Time{}, func(s *session) error {
		found, err := t.locate(s, l, u)
		if errors.Is(err, op.ErrUnknownKey) {
			return cmp.Or(s.removeLeftovers(u[uri.Object], u[uri.ID]), err)
		}
		if err != nil {
			return err
		}
		companions, proven := t.companions(s, l, found)
		if err := s.api.DestroyObject(s.handle, found.handle); err != nil {
			return check("C_DestroyObject", err)
		}
		t.mu.Lock()
		for k := range t.stored {
			if k.private.handle == found.handle {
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
	both := names{label, id, true, true}
	for _, class := range slices.Concat(keyClasses, halfClasses) {
		found, err := s.search(append(both.template(), number(pkcs11.CKA_CLASS, class)), maxFound)
		if err != nil || len(found) > 0 && slices.Contains(keyClasses, class) {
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
func (t *Token) companions(s *session, l *listing, private entry) (own []pkcs11.ObjectHandle, proven bool) {
	k := t.blankKey()
	if err := t.loadStored(s, k, l, private); err != nil || k.facts.Public.Type.Secret() {
		return nil, err == nil
	}
	publics, _ := l.siblings(s, private, pkcs11.CKO_PUBLIC_KEY)
	for _, e := range publics {
		if public, ok := (&reader{s: s, handle: e.handle}).publicKey(k.facts.Public.Type); ok && public.SamePublic(k.facts.Public) {
			own = append(own, e.handle)
		}
	}
	certificates, _ := l.siblings(s, private, pkcs11.CKO_CERTIFICATE)
	for _, e := range certificates {
		if keyfile.Certifies(s.certificate(e.handle), k.facts.Public) {
			own = append(own, e.handle)
		}
	}
	return own, true
}
