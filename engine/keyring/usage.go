package keyring

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

// usage is what callers have done with a name, through all its versions and reloads.
type usage struct {
	ok, refused, failed atomic.Uint64
	last                atomic.Int64 // Unix nanoseconds
	allowance           Allowance
}

// A Usage counts the operations with a name's private or secret keys since the daemon started.
type Usage struct {
	Name string
	// Refused were stopped by a rule or a limit. Failed are all that ended in any other error.
	OK, Refused, Failed uint64
	Last                time.Time // of the last that was OK; zero if none was
}

// Name returns the name that v is a version of, which is empty for a transparent key.
func (v *Version) Name() string {
	if v.name == nil {
		return ""
	}
	return v.name.label
}

// Spend takes one operation from the name's rate.
func (g *Grant) Spend(now time.Time) error {
	n, limit := g.version.name, g.standing.present.Rate
	if n != nil && !n.usage.allowance.Take(limit, now) {
		return op.ErrOverloaded.Errorf("key %q is over its rate of %s: try again later, or raise the key's `rate`", n.label, limit)
	}
	return nil
}

// NoteUse counts an operation with a named key.
func (v *Version) NoteUse(at time.Time, err error) {
	switch u := &v.name.usage; op.CodeOf(err) {
	case 0:
		u.ok.Add(1)
		u.last.Store(at.UnixNano())
	case op.ErrDenied, op.ErrOverloaded, op.ErrNotHardware:
		u.refused.Add(1)
	default:
		u.failed.Add(1)
	}
}

func (n *name) used() Usage {
	u := Usage{Name: n.label, OK: n.usage.ok.Load(), Refused: n.usage.refused.Load(), Failed: n.usage.failed.Load()}
	if last := n.usage.last.Load(); last != 0 {
		u.Last = time.Unix(0, last)
	}
	return u
}

// Usages returns the usage of the names that a principal may use, in order.
// Those that nobody has tried are left out unless idle is set.
func (r *Ring) Usages(who Principal, idle bool) (all []Usage) {
	r.mu.Lock()
	for _, n := range r.names {
		if u := n.used(); (idle || u.OK+u.Refused+u.Failed > 0) && n.def != nil && n.def.permits(who) {
			all = append(all, u)
		}
	}
	r.mu.Unlock()
	slices.SortFunc(all, func(a, b Usage) int { return strings.Compare(a.Name, b.Name) })
	return all
}
