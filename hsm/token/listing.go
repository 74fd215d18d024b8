package token

import (
	"context"
	"slices"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/uri"
)

const (
	// maxFound bounds the answer to a query, whose results are candidates for people to read.
	maxFound = 16
	// stepTime is how long attributes are read before the session goes back to the pool.
	stepTime = 2 * time.Millisecond
)

var (
	keyClasses  = []uint{pkcs11.CKO_PRIVATE_KEY, pkcs11.CKO_SECRET_KEY}
	halfClasses = []uint{pkcs11.CKO_PUBLIC_KEY, pkcs11.CKO_CERTIFICATE}
)

// An entry is what names an object.
type entry struct {
	handle    pkcs11.ObjectHandle
	class     uint
	label, id string
}

// entry reads an object's names. One that is gone has no class.
func (s *session) entry(handle pkcs11.ObjectHandle) (entry, error) {
	values, err := s.api.GetAttributeValue(s.handle, handle, template{{Type: pkcs11.CKA_CLASS}, {Type: pkcs11.CKA_LABEL}, {Type: pkcs11.CKA_ID}})
	if err == nil {
		return entry{handle, oneNumber(values[0].Value), string(values[1].Value), string(values[2].Value)}, nil
	}
	r := reader{s: s, handle: handle}
	e := entry{handle, r.number(pkcs11.CKA_CLASS), string(r.bytes(pkcs11.CKA_LABEL)), string(r.bytes(pkcs11.CKA_ID))}
	if is(r.err, pkcs11.CKR_OBJECT_HANDLE_INVALID) {
		return entry{class: pkcs11.CK_UNAVAILABLE_INFORMATION}, nil
	}
	return e, r.err
}

// links returns the names that tie a key to its public objects, the surer one first.
func (e entry) links() (links []names) {
	if e.id != "" {
		links = append(links, names{id: e.id, byID: true})
	}
	if e.label != "" {
		links = append(links, names{label: e.label, byLabel: true})
	}
	return links
}

// names select objects by label, by id, by both or not at all.
type names struct {
	label, id     string
	byLabel, byID bool
}

func (n names) template() (t template) {
	if n.byID {
		t = append(t, blob(pkcs11.CKA_ID, []byte(n.id)))
	}
	if n.byLabel {
		t = append(t, blob(pkcs11.CKA_LABEL, []byte(n.label)))
	}
	return t
}

// A selection is the keys that a URI means. One for a public key or certificate
// means the private key that goes with it.
type selection struct {
	names
	classes []uint
}

var everyKey = selection{classes: keyClasses}

func selectKeys(u uri.URI) selection {
	keys := everyKey
	keys.label, keys.byLabel = u[uri.Object]
	keys.id, keys.byID = u[uri.ID]
	switch u[uri.Type] {
	case "private", "public", "cert":
		keys.classes = keyClasses[:1]
	case "secret-key":
		keys.classes = keyClasses[1:]
	case "data":
		keys.classes = nil
	}
	return keys
}

type query struct {
	names
	class uint
}

// A listing holds what the token had: all its objects, or just those that bear on one key.
type listing struct {
	answers  map[query][]entry
	whole    bool
	loggedIn bool // else private objects may be missing
	began    time.Time
	trusted  time.Time // until when what it holds is taken for all there is of a key

	issuers issuerCache

	unread   []pkcs11.ObjectHandle // of a whole listing that is under way
	cost     time.Duration         // spent in the module
	readCost time.Duration         // of the quickest entry; the others may have been interrupted
}

func (t *Token) newListing() *listing {
	loggedIn, _ := t.pool.status()
	return &listing{answers: map[query][]entry{}, loggedIn: loggedIn, began: time.Now()}
}

func (l *listing) add(n names, e entry) {
	if q := (query{n, e.class}); len(l.answers[q]) < maxFound {
		l.answers[q] = append(l.answers[q], e)
	}
}

// addWhole files an entry under every query that it answers.
func (l *listing) addWhole(e entry) {
	for _, n := range []names{{}, {label: e.label, byLabel: true}, {id: e.id, byID: true}, {e.label, e.id, true, true}} {
		l.add(n, e)
	}
}

func (l *listing) matches(keys selection) (all []entry) {
	for _, class := range keys.classes {
		all = append(all, l.answers[query{keys.names, class}]...)
	}
	return all
}

// errStale means that a whole listing is out of date.
var errStale = op.ErrUnknownKey.Errorf("the token's objects have changed")

// confirm returns the matches that the token still has under the same handles.
func (l *listing) confirm(s *session, keys selection) (found []entry, err error) {
	for _, listed := range l.matches(keys) {
		switch now, err := s.entry(listed.handle); {
		case err != nil:
			return nil, err
		case now == listed:
			found = append(found, listed)
		case l.whole:
			return nil, errStale
		}
	}
	return found, nil
}

// siblings returns the objects of a class that belong with a key: those with
// its id, or failing that its label.
func (l *listing) siblings(s *session, key entry, class uint) ([]entry, error) {
	for _, link := range key.links() {
		if found, err := l.confirm(s, selection{link, []uint{class}}); err != nil || len(found) > 0 {
			return found, err
		}
	}
	return nil, nil
}

// step is one short use of a session on l's behalf.
func (t *Token) step(ctx context.Context, l *listing, f func(*session) error) error {
	return t.behind(ctx, func(s *session) error {
		start := time.Now()
		defer func() { l.cost += time.Since(start) }()
		return f(s)
	})
}

// findUnread sets l.unread to at most this many objects that match.
func (t *Token) findUnread(ctx context.Context, l *listing, match template, most int) error {
	return t.step(ctx, l, func(s *session) (err error) {
		l.unread, err = s.search(match, most)
		return err
	})
}

// readUnread passes add the entry of each of l.unread. If it fails, it can be called again.
func (t *Token) readUnread(ctx context.Context, l *listing, add func(entry)) (err error) {
	for len(l.unread) > 0 && err == nil {
		err = t.step(ctx, l, func(s *session) error {
			for began := time.Now(); ; {
				start := time.Now()
				e, err := s.entry(l.unread[0])
				if err != nil {
					return err
				}
				if took := time.Since(start); l.readCost == 0 || took < l.readCost {
					l.readCost = took
				}
				add(e)
				if l.unread = l.unread[1:]; len(l.unread) == 0 || time.Since(began) > stepTime {
					return nil
				}
			}
		})
	}
	return err
}

// gather adds the objects that match. A search may cost the token a walk over
// all that it has, so one serves every class unless too much matches.
func (t *Token) gather(ctx context.Context, l *listing, wanted selection) error {
	add := func(e entry) { l.add(wanted.names, e) }
	if wanted.byLabel || wanted.byID {
		if err := t.findUnread(ctx, l, wanted.template(), maxFound+1); err != nil {
			return err
		}
		if len(l.unread) <= maxFound {
			return t.readUnread(ctx, l, add)
		}
	}
	for _, class := range wanted.classes {
		if err := t.findUnread(ctx, l, append(wanted.template(), number(pkcs11.CKA_CLASS, class)), maxFound); err != nil {
			return err
		}
		if err := t.readUnread(ctx, l, add); err != nil {
			return err
		}
	}
	return nil
}

// searchFor asks the token for all that loading a key takes, or else explaining its absence.
func (t *Token) searchFor(ctx context.Context, keys selection) (*listing, error) {
	l := t.newListing()
	if err := t.gather(ctx, l, selection{keys.names, gatheredClasses(keys)}); err != nil {
		return nil, err
	}
	var more []selection
	switch found := l.matches(keys); {
	case len(found) == 0 && keys.names != everyKey.names:
		more = append(more, everyKey)
	case len(found) == 1 && found[0].class == pkcs11.CKO_PRIVATE_KEY:
		for _, link := range found[0].links() {
			if link != keys.names {
				more = append(more, selection{link, halfClasses})
			}
		}
	}
	for _, wanted := range more {
		if err := t.gather(ctx, l, wanted); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// gatheredClasses includes public objects if the keys' names could be a link to them.
func gatheredClasses(keys selection) []uint {
	if keys.byLabel == keys.byID {
		return keyClasses
	}
	return slices.Concat(keyClasses, halfClasses)
}
