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
