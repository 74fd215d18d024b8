package engine

import (
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/op"
)

// Options are fixed for an engine's life.
type Options struct {
	Log hclog.Logger
	// Workers is how many goroutines compute on the host: one per usable core.
	Workers int
	// Intake, if set, is polled by those goroutines between batches.
	Intake Intake
	// Secret outlives restarts. It keys implicit rejection for keys whose
	// private half the engine cannot reach in any way.
	Secret [32]byte
}

// A Config is what a reload can change.
type Config struct {
	Providers []NamedProvider // in order of preference
	Policy    Policy
	Legacy    bool
	Gate      Gate          // nil lets work go to any provider
	Timeout   time.Duration // for requests that bring none
	Limits    Limits
}

// A NamedProvider is a provider as the configuration knows it.
type NamedProvider struct {
	Name     string
	Provider Provider
	// OnHost is the daemon's word that Run is its own code, computing in the calling goroutine and checking its own results.
	OnHost bool
}

// Limits bound what callers can make the engine hold. Zero is no limit.
type Limits struct {
	Keys, KeysPerUser       int // distinct transparent keys
	Streams, StreamsPerUser int
	Queue, QueuePerUser     int // requests accepted and not yet answered
}

// A Gate decides where work may go, for require_hardware.
type Gate interface {
	// Admit is called for every request, and must not block. It returns
	// op.ErrNotHardware to refuse, or op.ErrUnavailable to have the request
	// wait for a verdict.
	Admit(provider string, work Workload) error
}

// An Engine is safe for concurrent use.
type Engine struct {
	log     hclog.Logger
	secret  [32]byte
	hashKey [32]byte // for matching transparent keys
	host    *host
	config  atomic.Pointer[config]
	changes atomic.Uint64 // odd while Apply is switching
	keys    keyring
	users   users

	mu      sync.Mutex // also orders Apply and Close
	tallies map[string]*tallies
	retired sync.WaitGroup // providers on their way out

	fallbacks tallies
}

type config struct {
	Config
	backends []*backend
}

// New starts an engine that has no providers until [Engine.Apply].
func New(options Options) *Engine {
	e := &Engine{log: options.Log, secret: options.Secret, tallies: map[string]*tallies{}}
	if e.log == nil {
		e.log = hclog.NewNullLogger()
	}
	rand.Read(e.hashKey[:])
	e.config.Store(&config{})
	e.host = startHost(max(options.Workers, 1), options.Intake)
	return e
}

// Apply switches to a new configuration and set of named keys, and takes over
// its providers. One that is no longer listed finishes the work it has begun,
// and is closed. Keys on tokens are found by [Engine.FindKeys], or on first use.
func (e *Engine) Apply(c Config, keys []KeyDef) {
	e.mu.Lock()
	defer e.mu.Unlock()
	old, next := e.config.Load(), &config{Config: c}
	for _, p := range c.Providers {
		b := old.backend(p.Name)
		if b == nil || b.provider != p.Provider {
			if e.tallies[p.Name] == nil {
				e.tallies[p.Name] = new(tallies)
			}
			replacement := newBackend(e, p, e.tallies[p.Name])
			replacement.disabled.Store(b != nil && b.disabled.Load())
			b = replacement
		}
		next.backends = append(next.backends, b)
	}
	// Keys name their providers, so requests wait while the two disagree.
	e.changes.Add(1)
	e.config.Store(next)
	e.keys.setAll(keys)
	e.changes.Add(1)
	for _, b := range old.backends {
		if !slices.Contains(next.backends, b) {
			e.retired.Go(b.retire)
		}
	}
}

// Close closes every provider, once the work that it has begun is done.
func (e *Engine) Close() {
	e.Apply(Config{}, nil)
	e.retired.Wait()
	e.host.stop()
}

// Provider returns the provider of that name.
func (e *Engine) Provider(name string) (Provider, error) {
	b, err := e.config.Load().find(name)
	if err != nil {
		return nil, err
	}
	return b.provider, nil
}

// Providers returns the providers, in order.
func (e *Engine) Providers() []NamedProvider { return slices.Clone(e.config.Load().Providers) }

func (c *config) backend(name string) *backend {
	for _, b := range c.backends {
		if b.name == name {
			return b
		}
	}
	return nil
}

func (c *config) find(name string) (*backend, error) {
	if b := c.backend(name); b != nil {
		return b, nil
	}
	var names []string
	for _, b := range c.backends {
		names = append(names, b.name)
	}
	return nil, op.ErrInvalid.Errorf("no provider named %.64q: the providers are %s", name, someOf(names))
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
