package worker

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc/link"
)

const (
	probeInterval = 2 * time.Second
	minBackOff    = 50 * time.Millisecond
	maxBackOff    = 10 * time.Second
	// drainLimit is how long a worker that is to be renewed may spend on the work and streams that it has.
	drainLimit = 30 * time.Second
	drainPoll  = 5 * time.Millisecond
)

// A supervisor keeps the device attached in one of a provider's workers.
type supervisor struct {
	p    *Provider
	spec Spec

	current   atomic.Pointer[attachment] // nil while it takes no work
	refreshes chan chan error
	wake      chan struct{} // cuts a back-off short
	stopped   chan struct{}

	// Its standing, under Provider.mu. With neither state nor down, it is starting.
	state    *provider.State
	down     error
	failed   bool // its last attempt did
	renewing bool
	restarts int

	// The supervising goroutine's own.
	worker   *sharedProcess
	attached bool // ever
}

func newSupervisor(p *Provider, spec Spec) *supervisor {
	return &supervisor{p: p, spec: spec, refreshes: make(chan chan error), wake: make(chan struct{}, 1), stopped: make(chan struct{})}
}

// An attachment is one life of the device in one worker. Handles belong to it.
type attachment struct {
	*process
	number   int // of the worker, within its provider
	device   uint32
	began    time.Time
	probeNow chan struct{} // asks for a probe now

	running, streams atomic.Int32
	suspect          atomic.Bool           // a call has failed as if the device were gone, and no probe has answered since
	dismissal        atomic.Pointer[error] // another worker's reason for giving the device up
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *supervisor) refresh(ctx context.Context) error {
	outcome := make(chan error, 1)
	select {
	case s.refreshes <- outcome:
	case <-s.stopped:
		return errClosed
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

var errClosed = op.ErrUnavailable.Errorf("it was closed")

// supervise attaches the device, monitors it until it is lost, waits, and starts over.
func (s *supervisor) supervise(ctx context.Context, waiter chan error) {
	defer close(s.stopped)
	defer s.leaveWorker()
	downSince, shortLives := time.Now(), 0
	for ctx.Err() == nil {
		if waiter = s.awaitTurn(ctx, waiter); ctx.Err() != nil {
			break
		}
		a, err := s.attach(ctx)
		if err != nil && ctx.Err() == nil {
			s.goDown(err, true)
		}
		if waiter != nil {
			waiter <- err
		}
		// Each wait is a share of the outage so far, so a short outage ends promptly.
		wait := min(max(time.Since(downSince)/4, minBackOff), maxBackOff)
		if waiter = nil; err == nil {
			attachedAt := time.Now()
			waiter = s.monitor(ctx, a)
			if downSince, shortLives = time.Now(), shortLives+1; time.Since(attachedAt) > time.Second {
				shortLives = 0
			}
			wait = min(time.Duration(shortLives)*minBackOff, time.Second)
		}
		if waiter == nil {
			select {
			case waiter = <-s.refreshes:
			case <-s.wake:
			case <-time.After(wait):
			case <-ctx.Done():
			}
		}
	}
	s.p.update(func() { s.state, s.down = nil, errClosed })
	if waiter != nil {
		waiter <- errClosed
	}
}

// awaitTurn holds back all workers but the first while the provider is down, so
// that a missing device or a wrong PIN costs no more than it does with one.
// It returns any caller of Refresh that is still owed an answer.
func (s *supervisor) awaitTurn(ctx context.Context, waiter chan error) chan error {
	for first := s.p.workers[0]; s != first && ctx.Err() == nil; {
		s.p.mu.Lock()
		down, failed, changed := s.p.State().Down, first.failed, s.p.changed
		s.p.mu.Unlock()
		if down == nil {
			break
		}
		if failed {
			if s.leaveWorker(); waiter != nil {
				waiter <- down
				waiter = nil
			}
		}
		refreshes := s.refreshes
		if waiter != nil {
			refreshes = nil
		}
		select {
		case waiter = <-refreshes:
		case <-changed:
		case <-ctx.Done():
		}
	}
	return waiter
}

// attach tries once. It lets go of the worker after a failure, because many
// modules find a device again only when they start.
func (s *supervisor) attach(ctx context.Context) (*attachment, error) {
	a, err := s.attachIn(ctx, false)
	for errors.Is(err, ErrTryAgain) && ctx.Err() == nil {
		a, err = s.attachIn(ctx, false)
	}
	if err != nil && s.leaveWorker() && errors.Is(err, op.ErrUnknownKey) {
		// Others keep that worker running, and it may be older than the device.
		if a, err = s.attachIn(ctx, true); err != nil {
			s.leaveWorker()
		}
	}
	return a, err
}

func (s *supervisor) attachIn(ctx context.Context, alone bool) (*attachment, error) {
	if s.worker != nil && s.worker.spent() {
		s.leaveWorker()
	}
	a, err := s.begin(ctx, alone)
	if a == nil {
		return nil, err
	}
	if surveyor, ok := s.p.driver.(Surveyor); ok && err == nil {
		err = surveyor.Survey(ctx, a.process, a.device)
	}
	var state provider.State
	if err == nil {
		state, err = a.probe(ctx)
	}
	if err != nil {
		a.release(a.device)
		return nil, err
	}
	s.goUp(a, state)
	return a, nil
}

// begin keeps the driver from Ready to the end of Attach, so that what one
// worker learns there is known before the next starts.
func (s *supervisor) begin(ctx context.Context, alone bool) (_ *attachment, err error) {
	s.p.driving.Lock()
	defer s.p.driving.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := s.p.driver.Ready(); err != nil {
		return nil, err
	}
	if s.worker == nil {
		if s.worker, err = s.p.pool.acquire(s.spec, alone); err != nil {
			return nil, err
		}
	}
	a := &attachment{process: s.worker.process, number: s.spec.number, began: time.Now(), probeNow: make(chan struct{}, 1)}
	a.device, err = s.p.driver.Attach(ctx, a.process)
	return a, err
}

func (s *supervisor) leaveWorker() (held bool) {
	if s.worker == nil {
		return false
	}
	t := s.worker
	s.worker = nil
	return s.p.pool.release(s.spec, t)
}

// monitor probes the device until it is lost, or its worker is renewed. It
// returns any caller of Refresh that is still owed an answer.
func (s *supervisor) monitor(ctx context.Context, a *attachment) (waiter chan error) {
	defer a.release(a.device)
	defer s.current.Store(nil)
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for {
		select {
		case waiter = <-s.refreshes:
		case <-ticker.C:
		case <-a.probeNow:
		case <-a.link.Done():
		case <-ctx.Done():
		}
		if cause := a.dismissal.Load(); cause != nil {
			s.goDown(*cause, false)
			return waiter
		}
		state, err := a.probe(ctx)
		if ctx.Err() != nil {
			return waiter
		}
		if err != nil {
			s.lose(err)
			return waiter
		}
		a.suspect.Store(false)
		s.p.update(func() { s.state = &state })
		if waiter != nil {
			waiter <- nil
			waiter = nil
		}
		if a.outdated.Load() && s.beginRenewal() {
			a.drain(ctx)
			return nil
		}
	}
}

func (s *supervisor) lose(cause error) {
	denied := errors.Is(cause, op.ErrDenied)
	if !denied {
		s.goDown(cause, false)
	}
	s.p.driving.Lock()
	s.p.driver.Lost(cause)
	for _, other := range s.p.workers {
		if a := other.current.Load(); denied && a != nil {
			a.dismissal.Store(&cause)
			nudge(a.probeNow)
		}
	}
	s.p.driving.Unlock()
	if denied { // only now, or the work that was refused would have moved to another worker
		s.goDown(cause, false)
	}
}

// beginRenewal takes an outdated worker out of service, if it is the only one
// that is out for that reason, another is up, and a new one could start.
func (s *supervisor) beginRenewal() (begun bool) {
	p := s.p
	if len(p.workers) == 1 || !p.driving.TryLock() {
		return false
	}
	ready := p.driver.Ready() == nil
	p.driving.Unlock()
	p.update(func() {
		begun = ready && p.State().WorkersUp > 1 && !slices.ContainsFunc(p.workers, func(other *supervisor) bool { return other.renewing })
		if begun {
			s.current.Store(nil)
			s.state, s.renewing = nil, true
		}
	})
	if begun {
		p.log.Info("renewing a worker that does not see a newer key", "number", s.spec.number+1)
	}
	return begun
}

func (a *attachment) drain(ctx context.Context) {
	for limit := time.Now().Add(drainLimit); a.running.Load()+a.streams.Load() > 0 && a.alive() && time.Now().Before(limit); {
		select {
		case <-time.After(drainPoll):
		case <-ctx.Done():
			return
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
		a.suspect.Store(true)
		nudge(a.probeNow)
	}
	return err
}

func (s *supervisor) goUp(a *attachment, state provider.State) {
	var first bool
	var restarts int
	s.p.update(func() {
		if s.attached && !s.renewing {
			s.restarts++
		}
		first, restarts = s.p.State().Down != nil, s.restarts
		s.current.Store(a)
		s.state, s.down, s.failed, s.renewing, s.attached = &state, nil, false, false, true
	})
	if first {
		s.p.log.Info("provider is up", "device", cleanText(state.Description), "worker", a.pid, "restarts", restarts)
	} else {
		s.p.log.Info("another worker is up", "number", a.number+1, "worker", a.pid, "restarts", restarts)
	}
	for _, other := range s.p.workers {
		if b := other.current.Load(); b != nil && b.outdated.Load() {
			nudge(b.probeNow) // it may be next to be renewed
		}
	}
}

// goDown logs each reason once, however often it recurs.
func (s *supervisor) goDown(cause error, failed bool) {
	var news, wasUp bool
	s.current.Store(nil)
	s.p.update(func() {
		news, wasUp = s.down == nil || s.down.Error() != cause.Error(), s.state != nil
		s.state, s.down, s.failed, s.renewing = nil, op.ErrUnavailable.Errorf("%w", cause), failed, false
	})
	last := s.p.State().Down != nil
	switch {
	case news && last:
		s.p.log.Error("provider is down", "reason", cause.Error())
	case news:
		s.p.log.Warn("a worker is down, and the others carry on", "number", s.spec.number+1, "reason", cause.Error())
	}
	if first := s.p.workers[0]; last && wasUp && s != first {
		nudge(first.wake)
	}
}
