package keyring

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// An Entry is a named key, and whether it can be used.
type Entry struct {
	Info   op.KeyInfo // only Name and Uses if the key has never been found
	Rules  Rules
	Origin Origin
	// Problem is why the key cannot be used now, or needs mending though it can.
	Problem error
	Faulty  bool // its definition has a Fault
	Usage   Usage

	key *Key
}

// StoredOn reports whether the key stays on a token, which this provider may have.
func (e Entry) StoredOn(provider string) bool {
	return e.key != nil && e.key.source.Locator != "" && e.key.MayHold(provider)
}

// List describes the named keys that a principal may use, by name. It asks no provider.
func (r *Ring) List(who Principal) []Entry {
	var list []Entry
	r.mu.Lock()
	for _, n := range r.names {
		if n.def != nil && n.def.permits(who) {
			list = append(list, n.entry(who))
		}
	}
	r.mu.Unlock()
	for i := range list {
		r.checkProviders(&list[i])
	}
	slices.SortFunc(list, func(a, b Entry) int { return strings.Compare(a.Info.Name, b.Info.Name) })
	return list
}

// Describe is [Ring.List] for one name, whoever may use it.
func (r *Ring) Describe(label string) (e Entry, defined bool) {
	r.mu.Lock()
	if n := r.names[label]; n != nil && n.def != nil {
		e, defined = n.entry(Daemon()), true
	}
	r.mu.Unlock()
	r.checkProviders(&e)
	return e, defined
}

func (n *name) entry(who Principal) Entry {
	e := Entry{Info: op.KeyInfo{Name: n.label, Uses: n.def.Uses}, Rules: n.def.Rules, Origin: n.def.Origin, Problem: n.problems(who), Faulty: n.def.Fault != nil, Usage: n.used()}
	if n.current != nil {
		e.Info, e.key = n.describe(n.current), n.current.key
	}
	return e
}

// fault words the definition's fault. Its cause may tell of files and other users, so it is for administrators.
func (n *name) fault(who Principal) error {
	cause := n.def.Fault
	if cause == nil {
		return nil
	}
	if !who.Admin() {
		cause = errors.New("`p11accel status` tells an administrator why")
	}
	if n.unread() {
		return op.ErrUnknownKey.Errorf("key %q cannot be loaded: %w", n.label, cause)
	}
	return op.ErrInvalid.Errorf("key %q is kept, but needs mending: %w", n.label, cause)
}

func (r *Ring) checkProviders(e *Entry) {
	if e.key != nil {
		e.Problem = cmp.Or(e.Problem, r.unserved(e.Info.Name, e.key))
	}
}

// unserved explains a key that none of its providers can serve now.
func (r *Ring) unserved(label string, k *Key) error {
	var reasons provider.Refusals
	work := provider.PrivateWork(k.Public)
	for _, p := range r.settings.Load().Providers {
		if !k.MayHold(p.Name) {
			continue
		}
		state := p.State()
		err := state.Down
		if err == nil && work.Algorithm != 0 {
			err = cmp.Or(state.Offers(work), k.refusedBy(p))
		}
		if err == nil {
			return nil
		}
		reasons.Add(p, work.Algorithm, err)
	}
	return reasons.Err(fmt.Sprintf("key %q cannot be used", label))
}
