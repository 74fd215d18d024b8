package keyring

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

// FaultMemory is how long a failure that may be the request's own counts against its key or provider, if no success follows.
const FaultMemory = time.Minute

// A failure is the outcome of a version's last request, if the key was to blame.
type failure struct {
	err  error
	at   time.Time
	lost bool // a provider no longer has the key
}

// Report tells the ring how a request with the version ended, so that a key
// which fails is never listed as sound.
func (v *Version) Report(err error) {
	if v.name == nil {
		return
	}
	if err == nil {
		if v.failure.Load() != nil {
			v.failure.Store(nil)
		}
		return
	}
	code := op.CodeOf(err)
	lost := code == op.ErrKeyChanged || code == op.ErrUnknownKey
	if s := v.standing.Load(); s.key == nil || !lost && code != op.ErrFailed {
		return
	}
	if before := v.failure.Swap(&failure{err, time.Now(), lost}); lost && (before == nil || !before.lost) {
		v.name.ring.mu.Lock()
		defer v.name.ring.mu.Unlock()
		if v == v.name.current {
			v.name.doubt()
		}
	}
}

// trouble says why programs that hold the name's versions are failing, or would.
func (n *name) trouble(who Principal) (err error) {
	for _, v := range n.versions {
		held, f := v.holds.Load() > 0, v.failure.Load()
		switch {
		case !v.own.permits(who):
		case held && n.def == nil:
			return op.ErrUnknownKey.Errorf("key %q has been removed, and a running program still holds it: bring the key back, or reload that program without it", n.label)
		case held && (v.standing.Load().key == nil || v != n.current && f != nil && f.lost):
			err = errHeldReplaced(n.label)
		case f != nil && (held || v == n.current) && n.problem == nil && (f.lost || time.Since(f.at) < FaultMemory):
			return op.CodeOf(f.err).Errorf("the last request with key %q failed: %w", n.label, f.err)
		}
	}
	return err
}

func errHeldReplaced(label string) error {
	return op.ErrKeyChanged.Errorf("key %q has been replaced, and a running program still holds the old one, which is gone: reload that program", label)
}

// Lacks says why the ring cannot give a program the version that it had before
// it reconnected. It is nil if it can, or if [Ring.Problems] tells of that name already.
func (r *Ring) Lacks(label string, id []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.names[label]
	switch {
	case n == nil || n.def == nil && n.trouble(Daemon()) == nil:
		return op.ErrUnknownKey.Errorf("key %.128q is missing, and a running program still asks for it: bring the key back, or reload that program without it", label)
	case n.current == nil || n.trouble(Daemon()) != nil:
		return nil
	}
	if v := n.find(id); v == nil || v.standing.Load().key == nil {
		return errHeldReplaced(label)
	}
	return nil
}

// Problems returns how many named keys a principal may use, and what is wrong
// with those and with any that it could use before they were removed, in order of name. It asks no provider.
func (r *Ring) Problems(who Principal) (keys int, problems []error) {
	byName := map[string]error{}
	type serving struct {
		label string
		key   *Key
	}
	var found []serving
	r.mu.Lock()
	for label, n := range r.names {
		if n.def != nil && !n.def.permits(who) {
			continue
		}
		if n.def != nil {
			keys++
		}
		if err := n.problems(who); err != nil {
			byName[label] = err
		}
		if n.current != nil {
			found = append(found, serving{label, n.current.key})
		}
	}
	r.mu.Unlock()
	for _, s := range found {
		if err := r.unserved(s.label, s.key); err != nil {
			byName[s.label] = cmp.Or(byName[s.label], err)
		}
	}
	for _, label := range slices.Sorted(maps.Keys(byName)) {
		problems = append(problems, byName[label])
	}
	return keys, problems
}

// problems returns the one to mend first.
func (n *name) problems(who Principal) error {
	if n.def == nil {
		return n.trouble(who)
	}
	if n.current == nil && n.problem == nil && !n.unread() {
		return cmp.Or(n.fault(who), op.ErrUnavailable.Errorf("key %q has not been looked up yet", n.label))
	}
	return cmp.Or(n.fault(who), n.problem, n.trouble(who), n.wrongCertificate())
}
