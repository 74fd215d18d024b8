package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc/control"
)

// firstWait is how long Open waits for the first attempts.
const firstWait = 5 * time.Second

// A Driver is the daemon's half of a [Service]. One serves all of a provider's
// workers, and is called by one of them at a time.
type Driver interface {
	// Ready says why there is no point in starting a worker now, or nil.
	Ready() error
	// Attach sets up a device and returns its handle, which it also does with
	// an error if it got that far. op.ErrUnknownKey means that this worker does
	// not see the device, though a new one might. After [ErrTryAgain], from here
	// or from a [Surveyor], it is called again at once.
	Attach(ctx context.Context, worker control.Transport) (device uint32, err error)
	// Lost gives the reason why the device went down. After op.ErrDenied the
	// other workers give it up too, so that none repeats what it refused.
	Lost(cause error)
	// Warnings adds to the device's own.
	Warnings() []string
}

// A Surveyor is a Driver with slow work to do after Attach. Once one worker is
// up, the rest do that side by side, and beside calls of the Driver's methods.
type Surveyor interface {
	Survey(ctx context.Context, worker control.Transport, device uint32) error
}

// A Provider is a device in one or more workers, attached again wherever it is
// lost. It is up while any of them is.
type Provider struct {
	pool    *Pool
	log     hclog.Logger
	workers []*supervisor
	stop    context.CancelFunc
	stopped sync.WaitGroup

	state  atomic.Pointer[provider.State]
	keeper atomic.Pointer[supervisor] // see primary

	driving  sync.Mutex // held around each call of the driver
	driver   Driver
	warnings atomic.Pointer[[]string] // the driver's, as last seen

	choosing   sync.Mutex
	probedLast atomic.Int32 // the number of the worker that had the latest probe

	mu      sync.Mutex    // guards each supervisor's standing, and:
	changed chan struct{} // closed and replaced when the state is
}

// Open starts a provider, and waits a few seconds for its first attempts. If
// they fail, the provider is Down with the reason, and keeps trying.
func (p *Pool) Open(spec Spec, driver Driver, log hclog.Logger) *Provider {
	ctx, stop := context.WithCancel(context.Background())
	opened := &Provider{pool: p, driver: driver, log: log, stop: stop, changed: make(chan struct{})}
	opened.warnings.Store(new([]string))
	for spec.number = range max(spec.Workers, 1) {
		opened.workers = append(opened.workers, newSupervisor(opened, spec))
	}
	opened.keeper.Store(opened.workers[0])
	opened.state.Store(&provider.State{Description: spec.Name, Down: errStarting, Concurrency: 1, Workers: len(opened.workers)})
	first := make(chan error, len(opened.workers))
	for _, s := range opened.workers {
		opened.stopped.Go(func() { s.supervise(ctx, first) })
	}
	patience := time.After(firstWait)
	for range opened.workers {
		select {
		case <-first: //nolint:errcheck // State has the outcome
		case <-patience:
			return opened
		}
	}
	return opened
}

var errStarting = op.ErrUnavailable.Errorf("it is still starting")

// State implements provider.Provider. While it is down, the rest is as it was last seen.
func (p *Provider) State() *provider.State { return p.state.Load() }

// Refresh probes the device now, or tries to attach it where it is down. It
// fails if the provider stays down, or if the device denied a worker.
func (p *Provider) Refresh(ctx context.Context) error {
	outcomes := make([]error, len(p.workers))
	outcomes[0] = p.workers[0].refresh(ctx)
	if !errors.Is(outcomes[0], op.ErrDenied) {
		var asking sync.WaitGroup
		for i, s := range p.workers[1:] {
			asking.Go(func() { outcomes[1+i] = s.refresh(ctx) })
		}
		asking.Wait()
	}
	if i := slices.IndexFunc(outcomes, func(err error) bool { return errors.Is(err, op.ErrDenied) }); i >= 0 {
		return outcomes[i]
	}
	if slices.Contains(outcomes, nil) {
		return nil
	}
	return outcomes[0]
}

// Restart replaces the workers, and waits for the first attempts to attach in the new ones.
func (p *Provider) Restart(ctx context.Context, why string) {
	for _, s := range p.workers {
		if a := s.current.Load(); a != nil {
			a.setExitReason(errors.New("the worker was restarted because " + why))
			a.stop()
		}
	}
	_ = p.Refresh(ctx) // State has the outcome
}

// Device returns the way to send the Service a command about the device. Keys
// are looked for in the same worker, so they are found even if the others
// cannot yet see what the command changed.
func (p *Provider) Device() (control.Transport, uint32, error) {
	a := p.primary()
	if a == nil {
		return nil, 0, p.whyDown()
	}
	p.keeper.Store(p.workers[a.number])
	return a.process, a.device, nil
}

func (p *Provider) whyDown() error {
	if down := p.State().Down; down != nil {
		return down
	}
	return op.ErrUnavailable.Errorf("it is starting again")
}

// Close detaches the device, and ends each worker that no other provider shares.
func (p *Provider) Close() error {
	p.stop()
	p.stopped.Wait()
	return nil
}

// Undisturbed calls write, which changes what the device stores, while no other worker is starting.
// A module may lock its store as it starts, and fail a write that meets the lock. write must not use the driver.
func (p *Provider) Undisturbed(write func() error) error {
	if len(p.workers) > 1 {
		p.driving.Lock()
		defer p.driving.Unlock()
	}
	return write()
}

// update calls change, which alters some standing, and publishes the result.
func (p *Provider) update(change func()) {
	if p.driving.TryLock() { // a worker that hangs in Attach must not hold up news of the others
		p.warnings.Store(new(p.driver.Warnings()))
		p.driving.Unlock()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.state.Store(p.sum())
	close(p.changed)
	p.changed = make(chan struct{})
}

// sum describes the workers as one provider, which offers what all of them do.
func (p *Provider) sum() *provider.State {
	sum, warnings := *p.State(), slices.Clone(*p.warnings.Load())
	sum.Restarts, sum.WorkersUp = 0, 0
	var reasons []error
	for _, s := range p.workers {
		sum.Restarts += s.restarts
		switch {
		case s.state != nil:
			if sum.WorkersUp == 0 {
				first := *s.state
				first.Restarts, first.WorkersUp = sum.Restarts, 0
				sum = first
			} else {
				addState(&sum, s.state)
			}
			sum.WorkersUp++
			for _, warning := range s.state.Warnings {
				if !slices.Contains(warnings, warning) {
					warnings = append(warnings, warning)
				}
			}
		case s.down != nil:
			reasons = append(reasons, s.down)
		}
	}
	switch sum.Down = nil; {
	case sum.WorkersUp == 0:
		sum.Down = append(reasons, errStarting)[0]
	case len(reasons) > 0:
		warnings = slices.Insert(warnings, 0, fmt.Sprintf("only %d of its %d workers are up: %v", sum.WorkersUp, len(p.workers), reasons[0]))
	}
	sum.Workers, sum.Warnings = len(p.workers), warnings
	return &sum
}

func addState(sum, other *provider.State) {
	sum.Concurrency += other.Concurrency
	sum.NoRawRSA = sum.NoRawRSA || other.NoRawRSA
	for algorithm := range sum.Algorithms {
		if _, offered := other.Algorithms[algorithm]; !offered {
			omitted := map[op.Algorithm]string{algorithm: other.Omitted[algorithm]}
			maps.Copy(omitted, sum.Omitted)
			sum.Algorithms, sum.Omitted = maps.Clone(sum.Algorithms), omitted
			delete(sum.Algorithms, algorithm)
		}
	}
}
