package keyring

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

// Open returns a named key: the current version, or with an id the one that
// the caller had before it reconnected.
func (r *Ring) Open(ctx context.Context, who Principal, label string, id []byte) (*Version, op.KeyInfo, error) {
	n, def, err := r.lookUp(who, label)
	if err != nil {
		return nil, op.KeyInfo{}, r.blamePool(who, label, err)
	}
	if def.Locator == "" || len(id) > 0 {
		if v, info, err := n.hold(who, id); err == nil || def.Locator == "" {
			return v, info, err
		}
	}
	// Ask afresh, as the token's key may have been replaced behind our back.
	began := time.Now()
	if err := n.searchPatiently(ctx); err != nil {
		return nil, op.KeyInfo{}, err
	}
	n.recall(ctx, id, began)
	return n.hold(who, id)
}

func (r *Ring) lookUp(who Principal, label string) (*name, *Definition, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch n := r.names[label]; {
	case n == nil || n.def == nil:
		return nil, nil, r.errUnknownName(who, label)
	case n.unread():
		return nil, nil, n.fault(who)
	case !n.def.permits(who):
		return nil, nil, errNotAllowed(who, label)
	default:
		return n, n.def, nil
	}
}

// blamePool rewords a name's absence while a pool is down: the names that it offers are not known until it has answered.
func (r *Ring) blamePool(who Principal, label string, err error) error {
	if who.Remote() || op.CodeOf(err) != op.ErrUnknownKey {
		return err
	}
	for _, p := range r.settings.Load().Providers {
		if state := p.State(); state.Remote && state.Down != nil {
			if _, defined := r.Describe(label); !defined {
				return op.ErrUnknownKey.Errorf("no key named %.128q is known, and provider %s, which may have it, is down: %w", label, p.Name, state.Down)
			}
		}
	}
	return err
}

// unread reports whether the name is defined, but with nothing to serve or to search for.
func (n *name) unread() bool { return n.current == nil && n.def.Locator == "" }

func (n *name) hold(who Principal, id []byte) (*Version, op.KeyInfo, error) {
	n.ring.mu.Lock()
	defer n.ring.mu.Unlock()
	v := n.find(id)
	if v == nil {
		return nil, op.KeyInfo{}, errReplaced(n.label)
	}
	if _, err := v.Grant(who); err != nil {
		return nil, op.KeyInfo{}, err
	}
	if v.opened = true; who.Remote() {
		v.asked.Store(true)
	}
	return v.Retain(), n.describe(v), nil
}

func (r *Ring) errUnknownName(who Principal, label string) error {
	if who.Remote() { // it must take no longer than errNotAllowed
		return op.ErrUnknownKey.Errorf("%s asks for a key %.128q, and there is none", who, label)
	}
	const most = 10
	// The first few in order, without sorting what may be very many.
	var first []string
	others := 0
	for _, n := range r.names {
		if n.def == nil || !n.def.permits(who) {
			continue
		}
		others++
		if i, _ := slices.BinarySearch(first, n.label); i < most {
			first = slices.Insert(first[:min(len(first), most-1)], i, n.label)
		}
	}
	if others == 0 {
		return op.ErrUnknownKey.Errorf("no key named %.128q: add it to `keys` in the configuration, or with `p11accel key import`", label)
	}
	list := strings.Join(first, ", ")
	if others > most {
		list += fmt.Sprintf(" and %d more", others-most)
	}
	return op.ErrUnknownKey.Errorf("no key named %.128q: the keys are %s", label, list)
}
