package keyring

import (
	"bytes"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A Predecessor is a key that a name had before, perhaps under another daemon.
// The ring serves it to those who ask for its ID, until [Ring.End].
type Predecessor struct {
	Definition
	ID     []byte
	Public op.Key // so that one on a token is known without a search
}

// keep takes over a name's predecessors. One that is no longer listed lasts as any replaced key does.
func (n *name) keep(predecessors []Predecessor) {
	listed := map[*Version]bool{}
	for _, p := range predecessors {
		key := keyOf(&p.Definition)
		if p.Material = nil; key == nil {
			key = newKey(provider.KeySource{Locator: p.Locator, Rule: p.Public.Rule()}, p.Public).identify()
		}
		v := n.find(p.ID)
		switch {
		case v == nil:
			v = &Version{name: n, id: p.ID, key: key}
			v.standing.Store(&standing{name: n.label, key: key}) // until publish
			n.versions = append(n.versions, v)
		case v != n.current && v.standing.Load().key == nil:
			v.key = key
		default:
			key.close() // it is on no provider yet
		}
		if v != n.current {
			v.stopExpiry()
			v.own, listed[v] = &p.Definition, true
			v.certify(nil)
		}
	}
	for _, v := range n.versions {
		if v != n.current && v.expiry == nil && !listed[v] {
			n.watch(v, false)
		}
	}
	n.publish()
}

func (v *Version) stopExpiry() {
	if v.expiry != nil {
		v.expiry.Stop()
		v.expiry = nil
	}
}

// Held says what has become of a version, and whether anyone has held it since the last time that was asked.
func (r *Ring) Held(label string, id []byte) (p Presence, held bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v := r.served(label, id)
	if v == nil {
		return Gone, false
	}
	if v == v.name.current {
		return Current, true
	}
	held, v.opened = v.opened || v.holds.Load() > 0, v.holds.Load() > 0
	return Retired, held
}

// End withdraws a version that is not current, for those who hold it too.
func (r *Ring) End(label string, id []byte) {
	r.mu.Lock()
	defer r.unlock()
	if v := r.served(label, id); v != nil && v != v.name.current {
		v.standing.Store(&standing{name: label, own: &v.own.Rules, present: &v.name.def.Rules})
		v.name.withdraw(v)
	}
}

func (r *Ring) served(label string, id []byte) *Version {
	if n := r.names[label]; n != nil && len(id) > 0 {
		if v := n.find(id); v != nil && v.standing.Load().key != nil {
			return v
		}
	}
	return nil
}

// A VersionInfo is one of the keys that a name serves.
type VersionInfo struct {
	op.KeyInfo
	Origin  Origin
	Current bool
}

// Versions describes the keys that a name serves, with the current one first.
func (r *Ring) Versions(label string) (list []VersionInfo) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.names[label]
	if n == nil {
		return nil
	}
	for _, v := range slices.Backward(n.versions) {
		if v.standing.Load().key == nil {
			continue
		}
		at := len(list)
		if v == n.current {
			at = 0
		}
		list = slices.Insert(list, at, VersionInfo{n.describe(v), v.own.Origin, v == n.current})
	}
	return list
}

// ID returns what callers know a named version by. It never changes.
func (v *Version) ID() []byte { return bytes.Clone(v.id) }
