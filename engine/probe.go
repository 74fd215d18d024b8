package engine

import (
	"context"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A Probe is a session for the daemon's own tests. Its work passes the Gate.
type Probe struct{ *Session }

// NewProbe returns a probe whose work goes to one provider only, or to any if
// name is empty. Unless it is tallied, the work counts as Audited and not as
// Completed, which is for probes that nobody asked for.
func (e *Engine) NewProbe(name string, tallied bool) (Probe, error) {
	s := e.newSession(Caller{Principal: keyring.Daemon()}, true)
	s.untallied = !tallied
	if err := s.Pin(name); err != nil {
		s.Close()
		return Probe{}, err
	}
	return Probe{s}, nil
}

// Key returns a handle to a key from any source, and its public half. For a
// locator or a key to generate, the probe must be of one provider.
func (p Probe) Key(ctx context.Context, source provider.KeySource) (uint32, op.Key, error) {
	if source.Material != nil {
		id, err := p.LoadKey(ctx, *source.Material)
		return id, source.Material.PublicOnly(), err
	}
	instance, err := p.engine.Provider(p.pinned())
	if err != nil {
		return 0, op.Key{}, err
	}
	v, public, err := keyring.Borrow(ctx, instance, source)
	if err != nil {
		return 0, op.Key{}, err
	}
	id, err := p.add(handle{key: v})
	return id, public, err
}

// A ProbeKey is a key that a probe has a handle to.
type ProbeKey struct {
	Handle uint32
	Public op.Key
	Uses   op.Uses
}

// Named opens one of a name's keys. Its work counts as that key's, and its `uses` still apply.
func (p Probe) Named(ref keyring.Ref) (ProbeKey, error) {
	v, err := p.engine.Keys.Hold(ref)
	if err != nil {
		return ProbeKey{}, err
	}
	return p.adopt(v)
}

// Recent opens the key pairs, other than stored ones, that callers lately sent
// such work with to the probe's provider. It fails if all of those have ended.
func (p Probe) Recent(work provider.Workload) (keys []ProbeKey, err error) {
	if t := p.engine.config.Load().target(p.pinned()); t != nil {
		recent := &t.tallies.of(work).unstored.recent
		for i := range recent {
			if v := recent[i].Load(); v != nil && v.Rejoin() {
				if key, err := p.adopt(v); err == nil {
					keys = append(keys, key)
				}
			}
		}
	}
	if len(keys) == 0 {
		return nil, op.ErrUnknownKey.Errorf("no caller still has a key that did this work")
	}
	return keys, nil
}

// adopt takes over a hold on v.
func (p Probe) adopt(v *keyring.Version) (ProbeKey, error) {
	grant, err := v.Grant(p.Caller())
	if err == nil && !grant.Key.MayUse(p.pinned()) {
		err = provider.ErrNotChosen
	}
	if err != nil {
		v.Release()
		return ProbeKey{}, err
	}
	id, err := p.add(handle{key: v})
	return ProbeKey{Handle: id, Public: grant.Key.Public, Uses: grant.Uses}, err
}
