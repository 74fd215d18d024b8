package keyring

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A Key is a version's material or locator. It is loaded into each provider
// when that first needs it, and wiped when it is closed and has left the last.
type Key struct {
	Public op.Key
	source provider.KeySource
	serial uint64
	identity
	holds count // one until it is closed, and one for each placement
	scope atomic.Pointer[scope]
	memo  atomic.Pointer[Memo]

	mu     sync.Mutex
	closed bool
	places []*Placement
	marks  map[string][]byte // by provider: see provider.KeyFacts
}

// A scope is where a key may go. In the first two lists, nil means every provider.
type scope struct {
	own, present []string // by the version's rules, and by its name's
	holders      []string // for a key on a token: which have that token
}

// newKey takes over source.Material.
func newKey(source provider.KeySource, public op.Key) *Key {
	k := &Key{source: source, serial: serials.Add(1), Public: public.PublicOnly()}
	k.holds.Store(1)
	k.scope.Store(&scope{})
	return k
}

// PublicOnly reports whether the key has no private half anywhere.
func (k *Key) PublicOnly() bool {
	return k.source.Material != nil && len(k.source.Material.Private) == 0
}

// Material returns the whole key, or nil if only a provider has it. It is for whoever holds a [Placement].
func (k *Key) Material() *op.Key { return k.source.Material }

// MayUse reports whether the key's work may go to a provider.
func (k *Key) MayUse(name string) bool {
	s := k.scope.Load()
	return listed(s.own, name) && listed(s.present, name)
}

// MayHold reports whether a provider may have the key's private half.
func (k *Key) MayHold(name string) bool {
	return k.MayUse(name) && (k.source.Locator == "" || slices.Contains(k.scope.Load().holders, name))
}

// A Memo is what a scheme works out about a key once, and keeps with it.
type Memo interface{ Wipe() }

// Memo returns the key's memo, which the first caller makes.
func (k *Key) Memo(create func(public op.Key) Memo) Memo {
	if k.memo.Load() == nil {
		k.memo.CompareAndSwap(nil, new(create(k.Public)))
	}
	return *k.memo.Load()
}

// confine changes where k may go, unless it is closed. The caller releases what it returns.
func (k *Key) confine(s scope) (evicted []*Placement, open bool) {
	k.mu.Lock()
	k.scope.Store(&s)
	open = !k.closed
	k.mu.Unlock()
	return k.evict(func(p *Placement) bool {
		return !k.MayUse(p.provider.Name) || p.private && !k.MayHold(p.provider.Name)
	}), open
}

// close takes k off every provider for good. The caller releases what it returns.
func (k *Key) close() []*Placement {
	k.mu.Lock()
	wasOpen := !k.closed
	k.closed = true
	k.mu.Unlock()
	if wasOpen {
		defer k.release()
	}
	return k.evict(func(*Placement) bool { return true })
}

// evict keeps new work from some placements. The caller releases what it returns.
func (k *Key) evict(chosen func(*Placement) bool) (evicted []*Placement) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.places = slices.DeleteFunc(k.places, func(p *Placement) bool {
		if !chosen(p) {
			return false
		}
		p.evicted.Store(true)
		evicted = append(evicted, p)
		return true
	})
	return evicted
}

func (k *Key) release() {
	if k.holds.Add(-1) > 0 {
		return
	}
	if k.source.Material != nil {
		k.source.Material.Wipe()
	}
	if memo := k.memo.Load(); memo != nil {
		(*memo).Wipe()
	}
}
