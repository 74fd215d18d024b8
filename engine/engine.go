package engine

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/sched"
)

// Options are fixed for an engine's life.
type Options struct {
	Log hclog.Logger
	// Workers is how many goroutines compute on the host: one per usable core.
	Workers int
	// Intake, if set, is polled by those goroutines between batches, and calls [Session.Start].
	Intake sched.Intake
	// Hasher, if set, does [op.Prehash]. It is none of the providers, so no gate, tally or verdict sees that work.
	Hasher *provider.Instance
}

// A Config is what a reload can change.
type Config struct {
	Providers []*provider.Instance // in order of preference
	Policy    Policy
	Legacy    bool
	Gate      Gate          // nil lets work go to any provider
	Witness   Witness       // may be nil
	Timeout   time.Duration // for requests that bring none
	// OutageWait is how much of a provider's outage requests wait for it. After that they fail at once.
	OutageWait time.Duration
	Limits     Limits
	// Secret outlives restarts. It keys implicit rejection for keys whose private
	// half the engine cannot reach in any way. If it is nil, that alone is refused.
	Secret *[32]byte
}

// KeySettings returns the keyring's part of c.
func (c *Config) KeySettings() keyring.Settings {
	return keyring.Settings{Providers: c.Providers, Legacy: c.Legacy, Timeout: c.Timeout, OutageWait: c.OutageWait, Transparent: c.Limits.Keys}
}

// Limits bound what callers can make the engine hold.
type Limits struct {
	Keys    keyring.Limit // distinct transparent keys
	Streams keyring.Limit
	Queue   keyring.Limit // requests accepted and not yet answered
	Rate    keyring.Rate  // of each account's operations with private keys
}

// A Gate decides where work may go, for require_hardware.
type Gate interface {
	// Admit is called for every request, and must not block. It returns
	// op.ErrNotHardware to refuse, or op.ErrUnavailable to have the request
	// wait for a verdict.
	Admit(provider string, work Work, user keyring.Account) error
}

// An Engine is safe for concurrent use.
type Engine struct {
	// Keys may be read and changed directly, but only [Engine.Apply] applies to it.
	Keys *keyring.Ring

	options    Options
	host       *sched.Host[*job]
	config     atomic.Pointer[config]
	hashing    *config       // how a prehash is routed; nil without a Hasher
	changes    atomic.Uint64 // odd while Apply is switching
	users      users
	allowances allowances
	lost       lostKeys
	turns      atomic.Uint64 // for Balanced
	fallbacks  tallies

	mu      sync.Mutex // also orders Apply, Disable and Enable
	tallies map[string]*tallies
	retired sync.WaitGroup // providers on their way out
}

type config struct {
	Config
	targets []*target
}

// New starts an engine that has no providers until [Engine.Apply].
func New(options Options) *Engine {
	if options.Workers = max(options.Workers, 1); options.Log == nil {
		options.Log = hclog.NewNullLogger()
	}
	e := &Engine{Keys: keyring.New(), options: options, tallies: map[string]*tallies{}}
	e.config.Store(&config{})
	if options.Hasher != nil {
		e.hashing = &config{targets: []*target{newTarget(e, options.Hasher, new(tallies))}}
	}
	e.host = sched.StartHost(options.Workers, options.Intake, func() sched.Runner[*job] { return (&runner{polling: true}).run })
	return e
}

// Apply switches to a new configuration and set of named keys, and takes over
// its providers. One that is no longer listed finishes the work it has begun, and is closed.
// It returns the names of the keys that it removed.
func (e *Engine) Apply(c Config, keys []keyring.Definition) (removed []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	old, next := e.config.Load(), &config{Config: c}
	for _, p := range c.Providers {
		t := old.target(p.Name)
		if t == nil || t.Instance != p {
			if e.tallies[p.Name] == nil {
				e.tallies[p.Name] = new(tallies)
			}
			p.SetDisabled(t != nil && t.Disabled())
			t = newTarget(e, p, e.tallies[p.Name])
		}
		next.targets = append(next.targets, t)
	}
	// Keys name their providers, so requests wait while the two disagree.
	e.changes.Add(1)
	e.config.Store(next)
	removed = e.Keys.Apply(c.KeySettings(), keys)
	e.changes.Add(1)
	e.forgetGoneKeys()
	for _, t := range old.targets {
		if !slices.Contains(next.targets, t) {
			e.retired.Go(t.retire)
		}
	}
	return removed
}

// Close closes every provider, once the work that it has begun is done.
func (e *Engine) Close() {
	e.Apply(Config{}, nil)
	if e.hashing != nil {
		e.hashing.targets[0].Retire()
	}
	e.retired.Wait()
	e.host.Stop()
}

// NoteOutages starts the clock of each provider that is down, so that [Config.OutageWait] does not wait for a request to start it.
func (e *Engine) NoteOutages() {
	for _, p := range e.config.Load().Providers {
		_, _ = p.Health(p.State(), 0)
	}
}

// Ping returns once a worker has polled the intake, which shows that requests are being read.
func (e *Engine) Ping(ctx context.Context) error { return e.host.Ping(ctx) }

// Provider returns the provider of that name.
func (e *Engine) Provider(name string) (*provider.Instance, error) {
	c := e.config.Load()
	if t := c.target(name); t != nil {
		return t.Instance, nil
	}
	var names []string
	for _, p := range c.Providers {
		names = append(names, p.Name)
	}
	return nil, op.ErrInvalid.Errorf("no provider named %.64q: the providers are %s", name, strings.Join(names, ", "))
}

// Providers returns the providers, in order.
func (e *Engine) Providers() []*provider.Instance { return slices.Clone(e.config.Load().Providers) }

// Disable sends a provider no more work, and waits for what it has.
func (e *Engine) Disable(ctx context.Context, name string) error {
	p, err := e.setDisabled(name, true)
	if err != nil {
		return err
	}
	return p.Drain(ctx)
}

// Enable returns a disabled provider to service.
func (e *Engine) Enable(name string) error {
	_, err := e.setDisabled(name, false)
	return err
}

func (e *Engine) setDisabled(name string, disabled bool) (*provider.Instance, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	p, err := e.Provider(name)
	if err == nil {
		p.SetDisabled(disabled)
	}
	return p, err
}

func (c *config) target(name string) *target {
	for _, t := range c.targets {
		if t.Name == name {
			return t
		}
	}
	return nil
}

// offers reports whether the configuration lets a be used at all.
func (c *config) offers(a op.Algorithm) error {
	switch info := a.Info(); {
	case info.Name == "":
		return op.ErrUnsupported.Errorf("%s is unknown to this daemon", a)
	case info.Legacy && !c.Legacy:
		return op.ErrUnsupported.Errorf("%s is offered only with `legacy: true`", a)
	}
	return nil
}
