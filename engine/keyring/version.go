package keyring

import (
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
)

// A Version is one key that a name has had, or a key with no name. Whoever is
// given one must release it.
type Version struct {
	holds    count
	standing atomic.Pointer[standing]
	unheld   func() // ends a key with no name, after its last holder

	name    *name // nil if it has none
	failure atomic.Pointer[failure]
	asked   atomic.Bool // by another host, which holds a key only for one call, since its name last looked

	// For a named key, under Ring.mu.
	id           []byte
	key          *Key        // closed if withdrawn
	own          *Definition // the last under which it was known to be current
	chains       keyfile.Chains
	miscertified bool        // own has certificates, and none is for this key
	expiry       *time.Timer // while it is neither current nor a [Predecessor]
	opened       bool        // or held, since [Ring.Held] last looked
}

// A standing is what a request needs to know of a version. It never changes.
type standing struct {
	name         string
	key          *Key   // nil if withdrawn
	own, present *Rules // present is nil if the name has been removed
}

var unrestricted = &Rules{Uses: op.AllUses}

// unnamed returns a version with one hold on it, which takes over k.
func unnamed(k *Key) *Version {
	v := &Version{key: k, unheld: func() { releaseAll(k.close()) }}
	v.holds.Store(1)
	v.standing.Store(&standing{key: k, own: unrestricted, present: unrestricted})
	return v
}

// Retain adds a hold, for someone who already has one.
func (v *Version) Retain() *Version {
	v.holds.Add(1)
	return v
}

// Release gives up a hold.
func (v *Version) Release() {
	if v.holds.Add(-1) == 0 && v.unheld != nil {
		v.unheld()
	}
}

// A Grant is a principal's right to use a version, as things stood when it was made.
type Grant struct {
	Key  *Key // nil in the zero Grant, which is for a request with no key
	Uses op.Uses

	version  *Version
	standing *standing
}

// Grant checks p against the name's rules as they are now, so that a reload
// takes access from open handles too, and against the version's own, so that
// whoever is given the name next is not given its earlier keys.
func (v *Version) Grant(p Principal) (Grant, error) {
	switch s := v.standing.Load(); {
	case s.present == nil:
		return Grant{}, op.ErrUnknownKey.Errorf("key %q has been removed", s.name)
	case !s.present.permits(p):
		return Grant{}, errNotAllowed(p, s.name)
	case !s.own.permits(p):
		return Grant{}, op.ErrDenied.Errorf("%s may not use the key that %q named before: it keeps the `allow` that it had", p, s.name)
	case s.key == nil:
		return Grant{}, errReplaced(s.name)
	default:
		return Grant{Key: s.key, Uses: s.own.Uses & s.present.Uses, version: v, standing: s}, nil
	}
}

func errReplaced(label string) error {
	return op.ErrKeyChanged.Errorf("key %q has been replaced since this program loaded it: reload the program", label)
}

// Stale reports whether the version's key or rules may have changed since.
func (g *Grant) Stale() bool { return g.version != nil && g.version.standing.Load() != g.standing }

// Name returns the key's name, if it has one.
func (g *Grant) Name() string { return g.standing.name }

// Needs refuses a key that lacks a use.
func (g *Grant) Needs(use op.Uses) error {
	if g.Uses&use == 0 {
		return op.ErrDenied.Errorf("key %q is for %s only: add `%s` to its `uses` to allow this, or make a new key if its token forbids it too", g.Name(), g.Uses, use)
	}
	return nil
}

// A count is how many hold something that ends with the last of them.
type count struct{ atomic.Int64 }

// join adds a hold, unless the last one has gone.
func (c *count) join() bool {
	for {
		n := c.Load()
		if n == 0 || c.CompareAndSwap(n, n+1) {
			return n != 0
		}
	}
}
