package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// Through returns one of e's providers as the audit uses it. Probes take the
// path that callers' requests take.
func Through(e *engine.Engine, p *provider.Instance) Provider {
	return engineProvider{e, p}
}

type engineProvider struct {
	engine *engine.Engine
	named  *provider.Instance
}

func (p engineProvider) State() *provider.State { return p.named.State() }

func (p engineProvider) status() engine.ProviderStatus {
	for _, s := range p.engine.Status() {
		if s.Name == p.named.Name {
			return s
		}
	}
	return engine.ProviderStatus{State: provider.State{Down: errors.New("it is no longer configured")}}
}

func (p engineProvider) Offers(kind Kind) error {
	s := p.status()
	capability, ok := s.Algorithms[kind.Algorithm]
	switch {
	case s.Down != nil:
		return fmt.Errorf("the provider is down: %w", s.Down)
	case s.Disabled:
		return fmt.Errorf("the provider is disabled: run `p11accel provider enable %s`", s.Name)
	case !ok:
		return fmt.Errorf("the provider does not offer %s: %s", kind.Algorithm, cmp.Or(s.Omitted[kind.Algorithm], "see `p11accel engine -c -v`"))
	case kind.Bits != 0 && !capability.Takes(kind.Bits):
		return fmt.Errorf("the provider takes no %s keys of %d bits", kind.Algorithm, kind.Bits)
	}
	return nil
}

func (p engineProvider) Work() (map[Work]engine.Count, int) {
	work := map[Work]engine.Count{}
	running := p.engine.Counts(p.named.Name, func(w engine.Work, count engine.Count) { work[workOf(w)] = count })
	return work, running
}

func (p engineProvider) Keys(who keyring.Principal) []keyring.Named {
	return p.engine.Keys.On(p.named.Name, who)
}

func (p engineProvider) Presence(key keyring.Ref) keyring.Presence {
	return p.engine.Keys.Presence(key, p.named.Name)
}

func (p engineProvider) Probe(ctx context.Context, key ProbeWith, tallied bool) (Prober, error) {
	session, err := p.engine.NewProbe(p.named.Name, tallied)
	if err != nil {
		return nil, err
	}
	s := engineSession{session: session, keys: make([]engine.ProbeKey, 1)}
	switch {
	case key.Throwaway != nil:
		s.keys[0].Uses = op.AllUses
		s.keys[0].Handle, s.keys[0].Public, err = session.Key(ctx, *key.Throwaway)
	case key.Named != keyring.Ref{}:
		s.keys[0], err = session.Named(key.Named)
	case key.Recent != Kind{}:
		s.keys, err = session.Recent(provider.Workload(key.Recent))
	}
	if err != nil {
		session.Close()
		return nil, err
	}
	return s, nil
}

type engineSession struct {
	session engine.Probe
	keys    []engine.ProbeKey
}

func (s engineSession) Keys() []engine.ProbeKey { return s.keys }

func (s engineSession) Do(ctx context.Context, key uint32, request op.Request) (op.Result, error) {
	return s.session.Do(ctx, engine.Call{Key: key, Request: request})
}

func (s engineSession) Close() { s.session.Close() }
