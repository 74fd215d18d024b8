package keyring

import (
	"slices"

	"github.com/p11accel/p11accel/engine/op"
)

// Rules say who may do what with a key, and where.
type Rules struct {
	Allow     *Allow // nil for any user who can connect, and no client
	Uses      op.Uses
	Providers []string // nil for all
	Rate      Rate     // for all callers and versions together
}

// Allow lists who may use a key, besides administrators.
type Allow struct {
	Users, Groups []uint32
	Clients       []ClientPattern
}

func (r *Rules) permits(p Principal) bool {
	switch p.role {
	case administrator:
		return true
	case user:
		return r.Allow == nil || slices.Contains(r.Allow.Users, p.UID()) ||
			slices.ContainsFunc(p.groups, func(gid uint32) bool { return slices.Contains(r.Allow.Groups, gid) })
	case client:
		return r.Allow.listsClient(p.names)
	}
	return false
}

// MayUse reports whether the key's work may go to a provider.
func (r *Rules) MayUse(provider string) bool { return listed(r.Providers, provider) }

func errNotAllowed(p Principal, label string) error {
	if p.role == client {
		return op.ErrDenied.Errorf("%s may not use key %q: add one of its names to the key's `allow.clients`", p, label)
	}
	return op.ErrDenied.Errorf("%s may not use key %q: add the user or one of its groups to the key's `allow`", p, label)
}
