package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// ProviderStatus is a provider's state and accounts at one moment.
type ProviderStatus struct {
	Name string
	// State lists only the algorithms that the configuration allows.
	provider.State
	Disabled        bool
	Failing         error // its last request, if that failed lately though the provider was up
	Queued, Running int

	Tallies []Tally
	Errors  uint64 // tasks that the provider failed, whether or not a retry mended it
	Expired uint64 // requests dropped from its queue: out of time, or abandoned
	// Of the Lanes that batches had room for, LanesFilled held a request.
	Lanes, LanesFilled uint64
	Latency            Latency
	Speeds             []Speed // measured only under the policy Fastest
}

// Status describes each provider, in order.
func (e *Engine) Status() []ProviderStatus {
	c := e.config.Load()
	list := make([]ProviderStatus, len(c.targets))
	for i, p := range c.targets {
		t := p.tallies
		s := ProviderStatus{
			Name: p.Name, State: c.restrict(*p.State()), Disabled: p.Disabled(), Failing: p.failing(),
			Tallies: t.list(), Errors: t.errors.Load(), Expired: t.expired.Load(),
			LanesFilled: t.lanesFilled.Load(), Lanes: t.lanes.Load(), Speeds: p.speeds.list(),
		}
		// Against the flow of requests, so that one which moves on meanwhile is not counted twice.
		s.Running = int(p.running.Load())
		s.Queued = int(p.queued.Load())
		for bucket := range t.latency {
			s.Latency.Buckets[bucket] = t.latency[bucket].Load()
		}
		s.Latency.Sum = time.Duration(t.latencySum.Load())
		list[i] = s
	}
	return list
}

func (c *config) restrict(state provider.State) provider.State {
	offered, omitted := map[op.Algorithm]provider.Capability{}, map[op.Algorithm]string{}
	maps.Copy(omitted, state.Omitted)
	for a, capability := range state.Algorithms {
		if c.offers(a) != nil {
			omitted[a] = "offered only with `legacy: true`"
		} else if state.Down == nil {
			offered[a] = capability
		}
	}
	if len(offered) == 0 && len(state.Algorithms) > 0 && state.Down == nil {
		state.Warnings = append(slices.Clip(state.Warnings), "it gets no work, since all that it does is offered only with `legacy: true`")
	}
	state.Algorithms, state.Omitted = offered, omitted
	return state
}

// LacksRawRSA reports whether the first provider of RSA cannot take padded blocks.
func (e *Engine) LacksRawRSA() bool {
	for _, p := range e.config.Load().targets {
		if state := p.State(); state.Offers(provider.Workload{Algorithm: op.RSA}) == nil {
			return state.NoRawRSA
		}
	}
	return false
}

// Algorithms returns what some provider offers. A provider that is only
// recovering still counts, since libraries ask once, when they connect.
func (e *Engine) Algorithms() []op.Algorithm {
	c := e.config.Load()
	return slices.DeleteFunc(op.Algorithms(), func(a op.Algorithm) bool {
		return a.Info().Legacy && !c.Legacy || !slices.ContainsFunc(c.targets, func(p *target) bool {
			_, ok := p.State().Algorithms[a]
			return ok
		})
	})
}
