package engine

import (
	"slices"

	"github.com/p11accel/p11accel/engine/op"
)

// Allow lists who may use a key, besides root and the daemon's user.
type Allow struct{ Users, Groups []uint32 }

// Permits reports whether the caller may use the key.
func (d *KeyDef) Permits(c Caller) bool {
	return c.Admin || d.Allow == nil || slices.Contains(d.Allow.Users, c.UID) ||
		slices.ContainsFunc(c.Groups, func(gid uint32) bool { return slices.Contains(d.Allow.Groups, gid) })
}

// permitted returns n's definition as it is now, so that a reload that takes
// access away also takes it from those who already hold a handle.
func (n *name) permitted(c Caller) (*KeyDef, error) {
	def := n.def.Load()
	if def == nil {
		return nil, op.ErrUnknownKey.Errorf("key %q has been removed", n.name)
	}
	if !def.Permits(c) {
		return nil, op.ErrDenied.Errorf("user %d may not use key %q: add the user or one of its groups to the key's `allow`", c.UID, n.name)
	}
	return def, nil
}

// admits applies a named key's own rules, so that whoever gets the name next does not get this key too.
func (k *key) admits(c Caller) error {
	if def := k.rules.Load(); !def.Permits(c) {
		return op.ErrDenied.Errorf("user %d may not use the key that %q named before: it keeps the `allow` that it had", c.UID, def.Name)
	}
	return nil
}

func (j *job) authorise(n *name) (err error) {
	if j.name = n; n == nil {
		return nil
	}
	if j.def, err = n.permitted(j.session.caller); err != nil {
		return err
	}
	j.uses = j.def.Uses & j.key.rules.Load().Uses
	return j.key.admits(j.session.caller)
}

// needs refuses a job whose key lacks a use.
func (j *job) needs(use op.Uses) error {
	if j.uses&use == 0 {
		return op.ErrDenied.Errorf("key %q is for %s only: add `%s` to its `uses` to allow this", j.def.Name, j.uses, use)
	}
	return nil
}

// mayUse reports whether the key's work may go to a provider. A nil d is a transparent key.
func (d *KeyDef) mayUse(provider string) bool {
	return d == nil || d.Providers == nil || slices.Contains(d.Providers, provider)
}

// mayHold reports whether a provider may have the key's private half.
func (d *KeyDef) mayHold(provider string) bool {
	return d.mayUse(provider) && (d == nil || d.Locator == "" || slices.Contains(d.Holders, provider))
}
