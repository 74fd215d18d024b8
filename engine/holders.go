package engine

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/p11accel/p11accel/engine/keyring"
)

// A Holder is a process that has one version of a named key open.
type Holder struct {
	keyring.Principal
	PID    int
	Client string // untrusted
	ID     []byte // the version's
}

// Holders lists who has a name's keys open, in order of process. The daemon's own probes do not count.
func (e *Engine) Holders(name string) (list []Holder) {
	e.users.mu.Lock()
	sessions := slices.Collect(maps.Keys(e.users.sessions))
	e.users.mu.Unlock()
	for _, s := range sessions {
		s.mu.Lock()
		for _, h := range s.handles {
			if !s.probe && h.key != nil && h.key.Name() == name {
				list = append(list, Holder{s.caller.Principal, s.caller.PID, s.caller.Client, h.key.ID()})
			}
		}
		s.mu.Unlock()
	}
	order := func(a, b Holder) int {
		return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.Account(), b.Account()), bytes.Compare(a.ID, b.ID))
	}
	slices.SortFunc(list, order)
	return slices.CompactFunc(list, func(a, b Holder) bool { return order(a, b) == 0 })
}
