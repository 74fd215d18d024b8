package keyring

import (
	"bytes"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
)

// retiredGrace is how long a replaced key stays after its last holder lets
// go. A proxy's workers connect only when they first need the key, which may
// be after the daemon's reload and before the proxy's.
const retiredGrace = 10 * time.Minute

// A name is a named key through its reloads. Ring.mu guards all of it.
type name struct {
	ring  *Ring
	label string
	// def is nil once the name is removed. The name then lasts only while someone holds a version.
	def      *Definition
	current  *Version   // nil until def has been read, and its key found
	versions []*Version // current is among them
	problem  error      // why the last search failed
	usage    usage      // needs no lock
}

// define takes over key, which is def's material, if it has any.
func (n *name) define(def Definition, key *Key) {
	// A record that cannot be read does not keep the configured key that used to hide it.
	if def.unread() && n.def != nil && !n.unread() && n.def.Origin.Stored == def.Origin.Stored {
		kept := *n.def
		kept.Fault = def.Fault
		confirmed := n.current != nil && n.current.own == n.def
		if n.def = &kept; confirmed {
			n.current.own = n.def
		}
		return
	}
	defer n.keep(def.Retired)
	def.Material, def.Retired = nil, nil // their Keys have them
	n.def, n.problem = &def, nil
	n.doubt()
	if key != nil {
		n.install(key, nil)
		return
	}
	// A key on a token keeps its own rules until a search shows that the locator still means it.
	if n.current != nil && (def.unread() || n.current.key.source.Locator != def.Locator) {
		n.retireCurrent()
	}
	n.publish()
}

// install makes key current. If the name has had it before, its holders keep their version.
func (n *name) install(key *Key, onToken keyfile.Certificates) {
	i := slices.IndexFunc(n.versions, func(v *Version) bool { return v.key.isSame(key) })
	if i < 0 {
		id := key.id
		if n.find(id) != nil {
			id = key.markedID
		}
		i, n.versions = len(n.versions), append(n.versions, &Version{name: n, id: id, key: key})
	}
	v, spare := n.versions[i], (*Key)(nil)
	if v.key != key {
		if v.key.source.Locator == key.source.Locator && v.key.absorb(key) {
			spare = key
		} else {
			spare, v.key = v.key, key
		}
	}
	if v != n.current {
		n.retireCurrent()
		n.current = v
	}
	v.stopExpiry()
	v.own, v.expiry, n.problem = n.def, nil, nil
	v.certify(onToken)
	delete(n.ring.doubtful, n)
	if f := v.failure.Load(); f != nil && f.lost {
		v.failure.Store(nil)
	}
	n.publish()
	if spare != nil {
		n.discard(spare.close())
	}
}

// doubt has [Ring.Find] look for the name's key, if that is on a token.
func (n *name) doubt() {
	if delete(n.ring.doubtful, n); n.def != nil && n.def.Locator != "" {
		n.ring.doubtful[n] = true
		select {
		case n.ring.doubts <- struct{}{}:
		default:
		}
	}
}

func (n *name) discard(placements []*Placement) { n.ring.unused = append(n.ring.unused, placements...) }

// publish lets requests see a change, and takes each version off the providers where it may no longer be.
func (n *name) publish() {
	for _, v := range n.versions {
		s := &standing{name: n.label, own: &v.own.Rules, present: &n.def.Rules}
		where := scope{own: v.own.Providers, present: n.def.Providers, holders: v.own.Holders}
		// A key that stays on its token cannot be copied anywhere, so it follows its token's providers.
		if locator := v.key.source.Locator; locator != "" && locator == n.def.Locator {
			where.own, where.holders = nil, n.def.Holders
		}
		evicted, open := v.key.confine(where)
		if n.discard(evicted); open {
			s.key = v.key
		}
		v.standing.Store(s)
	}
}

func (n *name) retireCurrent() {
	if v := n.current; v != nil {
		n.current = nil
		n.watch(v, false)
	}
}

// watch drops a version that is not current once it has had no holder at two looks in a row.
func (n *name) watch(v *Version, wasUnheld bool) {
	var timer *time.Timer
	timer = time.AfterFunc(retiredGrace, func() {
		n.ring.mu.Lock()
		defer n.ring.unlock()
		switch unheld := v.holds.Load() == 0 && !v.asked.Swap(false); {
		case v.expiry != timer: // it came back
		case unheld && wasUnheld:
			n.drop(v)
		default:
			n.watch(v, unheld)
		}
	})
	v.expiry = timer
}

func (n *name) drop(v *Version) {
	v.stopExpiry()
	n.discard(v.key.close())
	n.versions = slices.DeleteFunc(n.versions, func(other *Version) bool { return other == v })
	n.forgetIfEmpty()
}

func (n *name) forgetIfEmpty() {
	if n.def == nil && len(n.versions) == 0 {
		delete(n.ring.names, n.label)
	}
}

// remove withdraws every version. One that is held stays, with no key, in case its key comes back.
func (n *name) remove() {
	if n.def == nil {
		return
	}
	n.def, n.problem = nil, nil
	n.doubt()
	n.retireCurrent()
	for _, v := range slices.Clone(n.versions) {
		v.standing.Store(&standing{name: n.label})
		n.withdraw(v)
	}
	n.forgetIfEmpty()
}

func (n *name) withdraw(v *Version) {
	if n.discard(v.key.close()); v.holds.Load() == 0 {
		n.drop(v)
	} else if v.expiry == nil {
		n.watch(v, false)
	}
}

// find returns the version with this id, or the current one if id is empty.
func (n *name) find(id []byte) *Version {
	if len(id) == 0 {
		return n.current
	}
	for _, v := range n.versions {
		if bytes.Equal(v.id, id) || bytes.Equal(v.key.markedID, id) {
			return v
		}
	}
	return nil
}

func (n *name) describe(v *Version) op.KeyInfo {
	info := op.KeyInfo{Name: n.label, ID: v.id, Uses: v.own.Uses & n.def.Uses, Key: v.key.Public, SPKI: v.key.spki}
	v.addChain(&info)
	return info
}
