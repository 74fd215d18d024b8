package provider

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

// drainPoll is how often a drain looks at what is still outstanding.
const drainPoll = 5 * time.Millisecond

var errRetired = op.ErrUnavailable.Errorf("a reload has replaced it")

// An Instance is a provider in service. Every call goes through it, so it is
// the one place that validates what a provider returns, and that keeps work
// from a provider that is disabled or retired. It has no locks.
type Instance struct {
	Name string
	// OnHost is the daemon's word, and never the provider's, that Run is the
	// daemon's own code: it computes in the calling goroutine and checks its own results.
	OnHost bool

	provider    Provider
	errDisabled error
	state       atomic.Pointer[checkedState]
	disabled    atomic.Bool
	retired     atomic.Bool
	outstanding atomic.Int64

	wasUp  atomic.Bool
	outage atomic.Pointer[outage]
}

type checkedState struct{ given, checked *State }

// An outage is when someone first found the provider down.
type outage struct {
	since    time.Time
	restarts int
}

// NewInstance takes over p.
func NewInstance(name string, p Provider, onHost bool) *Instance {
	instance := &Instance{Name: name, OnHost: onHost, provider: p,
		errDisabled: op.ErrUnavailable.Errorf("disabled: run `p11accel provider enable %s`", name)}
	instance.wasUp.Store(instance.State().Down == nil)
	return instance
}

// State is [Provider.State], within bounds and safe to print.
func (p *Instance) State() *State {
	given, last := p.provider.State(), p.state.Load()
	if last == nil || last.given != given {
		last = &checkedState{given, checkState(given)}
		p.state.Store(last)
	}
	return last.checked
}

// Health reports why p is down, and whether it went down recently enough to
// be worth waiting for. One that never worked, or has been away longer than
// patience, is not.
func (p *Instance) Health(state *State, patience time.Duration) (recovering bool, down error) {
	seen := p.outage.Load()
	if state.Down == nil {
		if seen != nil || !p.wasUp.Load() {
			p.outage.Store(nil)
			p.wasUp.Store(true)
		}
		return false, nil
	}
	if seen == nil || seen.restarts < state.Restarts { // it may have come and gone between requests
		seen = &outage{since: time.Now(), restarts: state.Restarts}
		p.outage.Store(seen)
	}
	return p.wasUp.Load() && time.Since(seen.since) < patience, state.Down
}

// Refusal says why p takes no new work, or is nil.
func (p *Instance) Refusal() error {
	switch {
	case p.retired.Load():
		return errRetired
	case p.disabled.Load():
		return p.errDisabled
	}
	return nil
}

// Enter counts some work as outstanding until [Instance.Leave], unless p takes none.
func (p *Instance) Enter() error {
	// Count first and look second, so that a drain cannot miss it.
	p.outstanding.Add(1)
	err := p.Refusal()
	if err != nil {
		p.Leave()
	}
	return err
}

// Leave ends what [Instance.Enter] began.
func (p *Instance) Leave() { p.outstanding.Add(-1) }

// Outstanding is how much work has entered and not left.
func (p *Instance) Outstanding() int64 { return p.outstanding.Load() }

// Load is [Provider.Load]. Use the facts that it returns, and not the key's own.
func (p *Instance) Load(ctx context.Context, source KeySource) (Key, KeyFacts, error) {
	if err := p.Enter(); err != nil {
		return nil, KeyFacts{}, err
	}
	defer p.Leave()
	key, err := p.provider.Load(ctx, source.unrestricted())
	if err != nil {
		return nil, KeyFacts{}, checkError(err, 0)
	}
	facts, err := checkFacts(source, key.Facts())
	if err != nil {
		key.Close()
		return nil, KeyFacts{}, err
	}
	return key, facts, nil
}

// Run is [Provider.Run], for work that has entered. What a result must look like is for its scheme to check.
func (p *Instance) Run(batch []*Task) {
	p.provider.Run(batch)
	for _, t := range batch {
		if op.CodeOf(t.Err) == op.ErrNotHardware && p.State().Remote { // another host has a gate of its own
			t.Err = op.ErrNotHardware.Errorf("%s", checkText(t.Err.Error()))
		} else if t.Err != nil {
			t.Err = checkError(t.Err, t.Verb)
		}
	}
}

// OpenStream is [Provider.OpenStream], for work that has entered.
func (p *Instance) OpenStream(ctx context.Context, key Key, request op.Request) (Stream, error) {
	stream, err := p.provider.OpenStream(ctx, key, request)
	return stream, checkError(err, 0)
}

// CopyStream copies a stream that p opened.
func (p *Instance) CopyStream(ctx context.Context, stream Stream) (Stream, error) {
	if err := p.Enter(); err != nil {
		return nil, err
	}
	defer p.Leave()
	twin, err := stream.Copy(ctx)
	return twin, checkError(err, 0)
}

// Stores reports whether p is a [KeyStore].
func (p *Instance) Stores() bool {
	_, ok := p.provider.(KeyStore)
	return ok
}

// WithStore calls f with p as a [KeyStore].
func (p *Instance) WithStore(f func(KeyStore) error) error {
	store, ok := p.provider.(KeyStore)
	if !ok {
		return op.ErrUnsupported.Errorf("%s stores no keys", p.Name)
	}
	if err := p.Enter(); err != nil {
		return err
	}
	defer p.Leave()
	return f(store)
}

// Recoverer returns p as a [Recoverer], or nil.
func (p *Instance) Recoverer() Recoverer {
	r, _ := p.provider.(Recoverer)
	return r
}

// Unwrap returns the provider itself, for the wiring that opened it. No work may go that way.
func (p *Instance) Unwrap() Provider { return p.provider }

// Disabled reports whether the operator has taken p out of service.
func (p *Instance) Disabled() bool { return p.disabled.Load() }

// SetDisabled takes p out of service, or returns it.
func (p *Instance) SetDisabled(disabled bool) { p.disabled.Store(disabled) }

// Drain waits until no work is outstanding.
func (p *Instance) Drain(ctx context.Context) error {
	for p.Outstanding() > 0 {
		select {
		case <-time.After(drainPoll):
		case <-ctx.Done():
			return op.ErrDeadline.Errorf("%s still has %d requests outstanding", p.Name, p.Outstanding())
		}
	}
	return nil
}

// Retire takes p out of service for good, and waits for the work that it has.
func (p *Instance) Retire() {
	p.retired.Store(true)
	_ = p.Drain(context.Background()) // all work has a deadline
}

// Close closes a retired provider.
func (p *Instance) Close() error { return p.provider.Close() }
