package worker

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

const (
	probeInterval = 2 * time.Second
	firstWait     = 5 * time.Second // how long Open waits for the first attempt
	minBackOff    = 50 * time.Millisecond
	maxBackOff    = 10 * time.Second
)

// A Driver is the daemon's half of a [Service]. The provider calls it from one goroutine.
type Driver interface {
	// Ready says why there is no point in starting a worker now, or nil.
	Ready() error
	// Attach sets up a device and returns its handle, which it also does with
	// an error if it got that far. op.ErrUnknownKey means that this worker does
	// not see the device, though a new one might. After [ErrTryAgain] it is called again at once.
	Attach(ctx context.Context, worker control.Transport) (device uint32, err error)
	// Lost gives the reason why the device went down.
	Lost(cause error)
	// Warnings adds to the device's own.
	Warnings() []string
}

// A Provider is a device in a worker, attached again whenever it is lost.
type Provider struct {
	pool   *Pool
	spec   Spec
	driver Driver
	log    hclog.Logger

	state     atomic.Pointer[provider.State]
	current   atomic.Pointer[attachment] // nil while down
	refreshes chan chan error
	stop      context.CancelFunc
	stopped   chan struct{}

	// The supervising goroutine's own.
	worker      *sharedProcess
	attachments int
}

// An attachment is one life of the device. Handles belong to it.
type attachment struct {
	*process
	device   uint32
	began    time.Time
	probeNow chan struct{} // asks for a probe now
}

// Open starts a provider, and waits a few seconds for its first attempt. If
// that fails, the provider is Down with the reason, and keeps trying.
func (p *Pool) Open(spec Spec, driver Driver, log hclog.Logger) *Provider {
	ctx, stop := context.WithCancel(context.Background())
	opened := &Provider{pool: p, spec: spec, driver: driver, log: log,
		refreshes: make(chan chan error), stop: stop, stopped: make(chan struct{})}
	opened.state.Store(&provider.State{Description: spec.Name, Down: op.ErrUnavailable.Errorf("it is still starting"), Concurrency: 1})
	first := make(chan error, 1)
	go opened.supervise(ctx, first)
	select {
	case <-first: //nolint:errcheck // State has the outcome
	case <-time.After(firstWait):
	}
	return opened
}

// State implements provider.Provider. While it is down, the rest is as it was last seen.
func (p *Provider) State() *provider.State { return p.state.Load() }

// Refresh probes the device now, or tries to attach it if it is down, and returns how that went.
func (p *Provider) Refresh(ctx context.Context) error {
	outcome := make(chan error, 1)
	select {
	case p.refreshes <- outcome:
	case <-p.stopped:
		return p.State().Down
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Restart replaces the worker, and waits for the first attempt to attach in the new one.
func (p *Provider) Restart(ctx context.Context, why string) {
	if a := p.current.Load(); a != nil {
		a.setExitReason(errors.New("the worker was restarted because " + why))
		a.stop()
	}
	_ = p.Refresh(ctx) // State has the outcome
}

// Device returns the way to send the Service a command about the device.
func (p *Provider) Device() (control.Transport, uint32, error) {
	a, err := p.attached()
	if err != nil {
		return nil, 0, err
	}
	return a.process, a.device, nil
}

func (p *Provider) attached() (*attachment, error) {
	if a := p.current.Load(); a != nil {
		return a, nil
	}
	if down := p.State().Down; down != nil {
		return nil, down
	}
	return nil, op.ErrUnavailable.Errorf("it is starting again")
}

// Close detaches the device, and ends the worker if no other provider shares it.
func (p *Provider) Close() error {
	p.stop()
	<-p.stopped
	return nil
}

// supervise attaches the device, monitors it until it is lost, waits, and starts over.
func (p *Provider) supervise(ctx context.Context, waiter chan error) {
	defer close(p.stopped)
	defer p.leaveWorker()
	downSince, shortLives := time.Now(), 0
	for ctx.Err() == nil {
		a, err := p.attach(ctx)
		if err != nil && ctx.Err() == nil {
			p.goDown(err)
		}
		if waiter != nil {
			waiter <- err
		}
		// Each wait is a share of the outage so far, so a short outage ends promptly.
		wait := min(max(time.Since(downSince)/4, minBackOff), maxBackOff)
		if waiter = nil; err == nil {
			attachedAt := time.Now()
			waiter = p.monitor(ctx, a)
			if downSince, shortLives = time.Now(), shortLives+1; time.Since(attachedAt) > time.Second {
				shortLives = 0
			}
			wait = min(time.Duration(shortLives)*minBackOff, time.Second)
		}
		if waiter == nil {
			select {
			case waiter = <-p.refreshes:
			case <-time.After(wait):
			case <-ctx.Done():
			}
		}
	}
	p.publish(*p.State(), op.ErrUnavailable.Errorf("it was closed"))
	if waiter != nil {
		waiter <- p.State().Down
	}
}

// attach tries once. It lets go of the worker after a failure, because many
// modules find a device again only when they start.
func (p *Provider) attach(ctx context.Context) (*attachment, error) {
	if err := p.driver.Ready(); err != nil {
		p.leaveWorker()
		return nil, err
	}
	a, err := p.attachIn(ctx, false)
	for errors.Is(err, ErrTryAgain) && ctx.Err() == nil {
		a, err = p.attachIn(ctx, false)
	}
	if err != nil && p.leaveWorker() && errors.Is(err, op.ErrUnknownKey) {
		// Others keep that worker running, and it may be older than the device.
		if a, err = p.attachIn(ctx, true); err != nil {
			p.leaveWorker()
		}
	}
	return a, err
}

func (p *Provider) attachIn(ctx context.Context, alone bool) (_ *attachment, err error) {
	if p.worker != nil && p.worker.dead() {
		p.leaveWorker()
	}
	if p.worker == nil {
		if p.worker, err = p.pool.acquire(p.spec, alone); err != nil {
			return nil, err
		}
	}
	a := &attachment{process: p.worker.process, began: time.Now(), probeNow: make(chan struct{}, 1)}
	var state provider.State
	if a.device, err = p.driver.Attach(ctx, a.process); err == nil {
		state, err = a.probe(ctx)
	}
	if err != nil {
		a.release(a.device)
		return nil, err
	}
	p.attachments++
	p.current.Store(a)
	p.publish(state, nil)
	p.log.Info("provider is up", "device", cleanText(state.Description), "worker", a.pid, "restarts", p.attachments-1)
	return a, nil
}

func (p *Provider) leaveWorker() (held bool) {
	if p.worker == nil {
		return false
	}
	t := p.worker
	p.worker = nil
	return p.pool.release(p.spec, t)
}

// monitor probes the device until it is lost. It returns any caller of Refresh that is still owed an answer.
func (p *Provider) monitor(ctx context.Context, a *attachment) (waiter chan error) {
	defer a.release(a.device)
	defer p.current.Store(nil)
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for {
		select {
		case waiter = <-p.refreshes:
		case <-ticker.C:
		case <-a.probeNow:
		case <-a.link.Done():
		case <-ctx.Done():
		}
		state, err := a.probe(ctx)
		if ctx.Err() != nil {
			return waiter
		}
		if err != nil {
			p.goDown(err)
			p.driver.Lost(err)
			return waiter
		}
		p.publish(state, nil)
		if waiter != nil {
			waiter <- nil
			waiter = nil
		}
	}
}

func (a *attachment) probe(ctx context.Context) (provider.State, error) {
	r, err := probe.Call(ctx, a, a.device)
	switch {
	case ctx.Err() != nil:
		return provider.State{}, ctx.Err()
	case err != nil: // the JSON decoder's errors quote their input
		return provider.State{}, workerError(op.CodeOf(err), err.Error())
	case r.Down != nil:
		return provider.State{}, cleanError(r.Down)
	}
	return r.State, nil
}

// check passes on a call's error, and has the device probed if it may be gone.
func (a *attachment) check(err error) error {
	if errors.Is(err, op.ErrUnavailable) && !errors.Is(err, link.ErrBroken) {
		select {
		case a.probeNow <- struct{}{}:
		default:
		}
	}
	return err
}

// goDown logs each reason once, however often it recurs.
func (p *Provider) goDown(cause error) {
	state := *p.State()
	if state.Down == nil || state.Down.Error() != cause.Error() {
		p.log.Error("provider is down", "reason", cause.Error())
	}
	state.Warnings = nil
	p.publish(state, op.ErrUnavailable.Errorf("%w", cause))
}

func (p *Provider) publish(state provider.State, down error) {
	state.Down, state.Restarts = down, max(p.attachments-1, 0)
	state.Warnings = append(p.driver.Warnings(), state.Warnings...)
	p.state.Store(&state)
}
