// Package keyring is the one owner of every key: what it is, who may use it,
// and which providers have it. Start at [Ring].
//
//	name       what the operator defines; it has a current version, and perhaps retired ones
//	Version    one key that a name has had, and the rules it had; callers hold these
//	Key        a version's material or locator
//	Placement  a Key loaded into one provider
//	Grant      one principal's right to one request with a version
//
// A transparent key is a version with no name. A caller holds the version and
// never the key, so a removed key is wiped at once, and one that comes back
// serves the same handles again.
//
// The lock order is Ring.mu, then Key.mu; transparentKeys.mu is taken alone.
// No provider is called under any of them. A request that succeeds takes only Key.mu.
package keyring

import (
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A Definition is what the operator says a name means. It has Material or a
// Locator, or else a Fault that kept it from being read: the name then stays as it was.
type Definition struct {
	Name string
	// Material has passed [provider.CheckKey]. The ring takes it over.
	Material *op.Key
	Locator  string
	Holders  []string    // the providers on which Locator may be found
	Rule     *op.PSSRule // restricts the key under Locator

	Rules
	Certificates keyfile.Certificates // these override those on the token
	Origin       Origin
	Retired      []Predecessor // the ring takes them over too
	Fault        error         // for the operator to mend, whether or not the key serves meanwhile
}

func (d *Definition) unread() bool { return d.Material == nil && d.Locator == "" }

// Wipe is for a definition that no ring will take over.
func (d *Definition) Wipe() {
	if d.Material != nil {
		d.Material.Wipe()
	}
	for i := range d.Retired {
		d.Retired[i].Wipe()
	}
}

// An Origin says where a definition came from.
type Origin struct {
	Location string  // a file or a URI
	Stored   bool    // in the state folder, and not the configuration
	Offered  bool    // by other hosts, and named in neither
	Labels   *Labels // nil unless it was made or certified through PKCS#11
}

// Settings are what a reload can change, besides the definitions.
type Settings struct {
	Providers []*provider.Instance // in order of preference
	Legacy    bool
	// A caller's search takes up to Timeout, and waits for a provider only during OutageWait of its outage.
	Timeout, OutageWait time.Duration
	Transparent         Limit
}

// A Ring is safe for concurrent use.
type Ring struct {
	settings    atomic.Pointer[Settings]
	transparent transparentKeys
	doubts      chan struct{}

	mu       sync.Mutex
	names    map[string]*name
	doubtful map[*name]bool // on tokens, and not found since they were defined or last failed
	// unused is what was let go under mu. Closing it calls providers, so unlock does that.
	unused []*Placement
}

// New returns an empty ring.
func New() *Ring {
	r := &Ring{names: map[string]*name{}, doubtful: map[*name]bool{}, doubts: make(chan struct{}, 1)}
	r.settings.Store(&Settings{})
	r.transparent.users = map[Account]*account{}
	rand.Read(r.transparent.hashKey[:])
	return r
}

func (r *Ring) unlock() {
	unused := r.unused
	r.unused = nil
	r.mu.Unlock()
	releaseAll(unused)
}

// Apply replaces the settings and every definition. Keys on tokens are found by [Ring.Find], or on first use.
// It returns the names that it removed.
func (r *Ring) Apply(settings Settings, defs []Definition) (removed []string) {
	keys, defined := make([]*Key, len(defs)), make(map[string]bool, len(defs))
	for i := range defs {
		keys[i], defined[defs[i].Name] = keyOf(&defs[i]), true
	}
	r.mu.Lock()
	defer r.unlock()
	r.settings.Store(&settings)
	for i, def := range defs {
		r.name(def.Name).define(def, keys[i])
	}
	for label, n := range r.names {
		if !defined[label] && n.def != nil {
			removed = append(removed, label)
			n.remove()
		}
	}
	slices.Sort(removed)
	return removed
}

// Set adds or replaces one definition.
func (r *Ring) Set(def Definition) {
	key := keyOf(&def)
	r.mu.Lock()
	defer r.unlock()
	r.name(def.Name).define(def, key)
}

// Remove ends a name, for those who hold its versions too.
func (r *Ring) Remove(label string) {
	r.mu.Lock()
	defer r.unlock()
	if n := r.names[label]; n != nil {
		n.remove()
	}
}

func keyOf(def *Definition) *Key {
	if def.Material == nil {
		return nil
	}
	return newKey(provider.KeySource{Material: def.Material}, *def.Material).identify()
}

func (r *Ring) name(label string) *name {
	if r.names[label] == nil {
		r.names[label] = &name{ring: r, label: label}
	}
	return r.names[label]
}

// Evict takes every key off a provider that has been retired.
func (r *Ring) Evict(p *provider.Instance) {
	keys := r.transparent.all()
	r.mu.Lock()
	for _, n := range r.names {
		for _, v := range n.versions {
			keys = append(keys, v.key)
		}
	}
	r.mu.Unlock()
	for _, k := range keys {
		releaseAll(k.evict(func(placed *Placement) bool { return placed.provider == p }))
	}
}

// listed reports whether a list of providers, in which nil means all, has this one.
func listed(providers []string, name string) bool {
	return providers == nil || slices.Contains(providers, name)
}
