package keyring

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A Ref means one key that a name has had, and never a later one under that name. It holds nothing.
type Ref struct {
	Name   string
	Serial uint64
}

var serials atomic.Uint64

// Serial tells the key from every other that the daemon has had.
func (k *Key) Serial() uint64 { return k.serial }

func (k *Key) storedOn(provider string) bool { return k.source.Locator != "" && k.MayHold(provider) }

// StoredOn returns the grant's key if that provider holds it under a locator, and otherwise the zero Ref.
func (g *Grant) StoredOn(provider string) Ref {
	if g.Key == nil || !g.Key.storedOn(provider) || g.Name() == "" {
		return Ref{}
	}
	return Ref{g.Name(), g.Key.serial}
}

// RefOn is [Grant.StoredOn] for the name's current key.
func (e *Entry) RefOn(provider string) Ref {
	if e.key == nil || !e.key.storedOn(provider) {
		return Ref{}
	}
	return Ref{e.Info.Name, e.key.serial}
}

// MayHold reports whether a provider may have the private half of the name's current key.
func (e *Entry) MayHold(provider string) bool { return e.key != nil && e.key.MayHold(provider) }

// RefusedBy reports whether a provider has declined the name's current key, or does not have it.
func (e *Entry) RefusedBy(p *provider.Instance) bool {
	return e.key != nil && e.key.refusedBy(p) != nil
}

// A Named is a name's current key, as one provider has it.
type Named struct {
	Ref
	Public op.Key
	Uses   op.Uses
	Stored bool // under a locator, and not handed over by the daemon
}

// On lists, by name, the keys that a provider may hold and a principal may use. It asks no provider.
func (r *Ring) On(provider string, who Principal) (list []Named) {
	r.mu.Lock()
	for _, n := range r.names {
		if v := n.current; v != nil && n.def.permits(who) && v.own.permits(who) && v.key.MayHold(provider) {
			list = append(list, Named{Ref{n.label, v.key.serial}, v.key.Public, n.def.Uses, v.key.source.Locator != ""})
		}
	}
	r.mu.Unlock()
	slices.SortFunc(list, func(a, b Named) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// A Presence is what has become of a key.
type Presence int

// The presences.
const (
	Gone    Presence = iota
	Retired          // replaced, but still served to those who hold it
	Current
)

// Presence says whether a provider may still be sent the key's work.
func (r *Ring) Presence(ref Ref, provider string) Presence {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch v := r.version(ref); {
	case v == nil || !v.key.MayHold(provider):
		return Gone
	case v != v.name.current:
		return Retired
	}
	return Current
}

// Hold returns the version that has a key, for the daemon's own tests.
func (r *Ring) Hold(ref Ref) (*Version, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v := r.version(ref); v != nil {
		return v.Retain(), nil
	}
	return nil, op.ErrKeyChanged.Errorf("key %q has just been replaced or removed", ref.Name)
}

func (r *Ring) version(ref Ref) *Version {
	if n := r.names[ref.Name]; n != nil {
		for _, v := range n.versions {
			if s := v.standing.Load(); s.key != nil && s.key.serial == ref.Serial {
				return v
			}
		}
	}
	return nil
}

// Rejoin adds a hold for someone who has none, unless the key ended with its last.
func (v *Version) Rejoin() bool {
	if v.name == nil {
		return v.holds.join()
	}
	v.holds.Add(1) // a named key outlasts its holders, and a Grant fails once it is gone
	return true
}
