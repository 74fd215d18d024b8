package engine

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
)

// replacedGrace is how long a replaced key stays after its last holder lets
// go. A proxy's workers connect only when they first need the key, which may
// be after the daemon's reload and before the proxy's.
var replacedGrace = 10 * time.Minute

// A KeyDef defines a named key. It has either Material or a Locator.
type KeyDef struct {
	Name string
	// Material has passed [CheckKey]. The engine takes it over.
	Material *op.Key
	Locator  string
	Holders  []string // the providers on which Locator may be found

	Providers   []string // nil for all
	Allow       *Allow   // nil for anyone who can connect
	Uses        op.Uses
	Certificate []byte // DER; overrides one on the token
}

type keyring struct {
	mu    sync.Mutex
	names map[string]*name
}

// A name is a named key through its reloads.
type name struct {
	name string
	def  atomic.Pointer[KeyDef] // nil once removed; without Material

	mu       sync.Mutex
	current  *key  // nil until a provider has found it
	problem  error // why the last search failed
	replaced []*key
}

// setAll replaces the named keys. A name that now has another key keeps the
// old one for those who hold it.
func (r *keyring) setAll(defs []KeyDef) {
	r.mu.Lock()
	defer r.mu.Unlock()
	gone := maps.Clone(r.names)
	for _, def := range defs {
		r.set(def)
		delete(gone, def.Name)
	}
	for label := range gone {
		r.remove(label)
	}
}

// SetKey adds or replaces one named key.
func (e *Engine) SetKey(def KeyDef) {
	e.keys.mu.Lock()
	defer e.keys.mu.Unlock()
	e.keys.set(def)
}

// RemoveKey ends a named key, for those who hold it too.
func (e *Engine) RemoveKey(label string) {
	e.keys.mu.Lock()
	defer e.keys.mu.Unlock()
	e.keys.remove(label)
}

func (r *keyring) set(def KeyDef) {
	if r.names == nil {
		r.names = map[string]*name{}
	}
	n := r.names[def.Name]
	if n == nil {
		n = &name{name: def.Name}
		r.names[def.Name] = n
	}
	material := def.Material
	def.Material = nil
	n.mu.Lock()
	defer n.mu.Unlock()
	n.def.Store(&def)
	if material != nil {
		n.install(newKey(KeySource{Material: material}, *material), nil, &def)
	} else if n.current != nil && n.current.source.Locator != def.Locator {
		n.replace(nil)
	}
}

func (r *keyring) remove(label string) {
	n := r.names[label]
	if n == nil {
		return
	}
	delete(r.names, label)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.def.Store(nil)
	n.replace(nil)
	for _, k := range n.replaced {
		k.release()
	}
	n.replaced = nil
}

func (r *keyring) all() []*name {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.names), func(a, b *name) int { return strings.Compare(a.name, b.name) })
}

// install makes k current, unless it is the same key again. n.mu is held.
func (n *name) install(k *key, certificate []byte, def *KeyDef) {
	k.rules.Store(def)
	k.info = identify(k)
	k.info.Certificate, n.problem = certificate, nil
	if old := n.current; old != nil && old.source.Locator == k.source.Locator &&
		subtle.ConstantTimeCompare(old.info.ID, k.info.ID) == 1 && bytes.Equal(old.info.Certificate, certificate) {
		old.rules.Store(def)
		k.release()
		return
	}
	n.replace(k)
}

func (n *name) replace(k *key) {
	if old := n.current; old != nil {
		n.replaced = append(n.replaced, old)
		time.AfterFunc(replacedGrace, func() { n.expire(old, false) })
	}
	n.current = k
}

// expire drops a replaced key that was unused at two looks in a row.
func (n *name) expire(k *key, wasUnused bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	i := slices.Index(n.replaced, k)
	if i < 0 {
		return
	}
	if unused := k.holds.Load() == 1; !unused || !wasUnused {
		time.AfterFunc(replacedGrace, func() { n.expire(k, unused) })
		return
	}
	n.replaced = slices.Delete(n.replaced, i, i+1)
	k.release()
}

func identify(k *key) op.KeyInfo {
	info := op.KeyInfo{Key: k.public}
	info.SPKI, _ = keyfile.SPKI(k.public) // a key without one is told apart below
	id := sha256.New()
	switch {
	case info.SPKI != nil:
		id.Write(info.SPKI)
	case k.source.Material != nil:
		fmt.Fprintf(id, "p11accel key id\x00%s\x00%x\x00", k.public, k.public.Public)
		id.Write(k.source.Material.Private[0])
	default:
		fmt.Fprintf(id, "p11accel key id\x00%s\x00%x\x00%s", k.public, k.public.Public, k.source.Locator)
	}
	info.ID = id.Sum(nil)
	return info
}

// find asks the providers which key def's locator means now. It reports
// whether a provider that is recovering might have given another answer.
func (n *name) find(ctx context.Context, c *config, def *KeyDef) (recovering bool, err error) {
	var reasons refusals
	source := KeySource{Locator: def.Locator}
	for _, b := range c.backends {
		if !def.mayHold(b.name) {
			continue
		}
		soon, down := b.health(b.provider.State(), c.Timeout)
		if down != nil {
			recovering = recovering || soon
			reasons.add(b, 0, providerDown{down})
			continue
		}
		loaded, err := b.provider.Load(ctx, source)
		if err != nil {
			recovering = recovering || errors.Is(err, op.ErrUnavailable)
			reasons.add(b, 0, err)
			continue
		}
		k := adoptKey(source, b, loaded)
		if err := checkSize(k.public, c.Legacy); err != nil {
			k.release()
			reasons.add(b, 0, err)
			continue
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		if now := n.def.Load(); now != nil && now.Locator == def.Locator {
			n.install(k, loaded.Facts().Certificate, now)
		} else {
			k.release()
		}
		return false, nil
	}
	if errors.Is(ctx.Err(), context.Canceled) { // a caller that leaves says nothing about the key
		return false, ctx.Err()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.problem = reasons.err(fmt.Sprintf("cannot find key %q", n.name))
	return recovering, n.problem
}

// hold returns the key with this ID, or the current one if id is empty.
func (n *name) hold(id []byte) *key {
	n.mu.Lock()
	defer n.mu.Unlock()
	if k := n.current; k != nil && (len(id) == 0 || bytes.Equal(k.info.ID, id)) {
		return k.retain()
	}
	for _, k := range slices.Backward(n.replaced) {
		if bytes.Equal(k.info.ID, id) {
			return k.retain()
		}
	}
	return nil
}

func (k *key) describe(def *KeyDef) op.KeyInfo {
	info := k.info
	info.Name, info.Uses = def.Name, def.Uses&k.rules.Load().Uses
	if def.Certificate != nil {
		info.Certificate = def.Certificate
	}
	return info
}
