package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

// drainPoll is how often a drain looks at what is still outstanding.
const drainPoll = 5 * time.Millisecond

// maxWorkerBits is the largest key for the host's workers. One operation with
// a larger key can take seconds, for which a worker would read no requests,
// so those run beside the workers, as a device's work does.
const maxWorkerBits = 4096

// A backend is a provider with the engine's queue and accounts for it.
type backend struct {
	engine   *Engine
	name     string
	provider Provider
	onHost   bool
	tallies  *tallies
	speeds   speeds

	disabled    atomic.Bool
	retired     atomic.Bool
	outstanding atomic.Int64 // jobs queued, running, or between the two
	queued      atomic.Int64
	running     atomic.Int64

	wasUp  atomic.Bool
	outage atomic.Pointer[outage]

	resting chan int // gives a dispatcher that is not at work its bulk share
	closed  chan struct{}

	mu          sync.Mutex // if onHost, only for keys over maxWorkerBits
	queue       queue
	dispatchers int // at work
	bulk        int // dispatchers that are on bulk work
}

// An outage is when a request first found a provider down.
type outage struct {
	since    time.Time
	restarts int
}

func newBackend(e *Engine, p NamedProvider, t *tallies) *backend {
	state := p.Provider.State()
	b := &backend{engine: e, name: p.Name, provider: p.Provider, onHost: p.OnHost, tallies: t,
		resting: make(chan int), closed: make(chan struct{})}
	b.wasUp.Store(state.Down == nil)
	return b
}

// health reports why b is down, and whether it went down recently enough to
// be worth waiting for. One that never worked, or has been away longer than
// patience, fails requests at once.
func (b *backend) health(state *State, patience time.Duration) (recovering bool, down error) {
	seen := b.outage.Load()
	if state.Down == nil {
		if seen != nil || !b.wasUp.Load() {
			b.outage.Store(nil)
			b.wasUp.Store(true)
		}
		return false, nil
	}
	if seen == nil || seen.restarts < state.Restarts { // it may have come and gone between requests
		seen = &outage{since: time.Now(), restarts: state.Restarts}
		b.outage.Store(seen)
	}
	return b.wasUp.Load() && time.Since(seen.since) < patience, state.Down
}

// enqueue queues j, which b.outstanding already counts.
func (b *backend) enqueue(j *job, polling bool) {
	b.queued.Add(1)
	if b.onHost && j.work.Bits <= maxWorkerBits {
		b.engine.host.enqueue(j, polling)
		return
	}
	limit := b.engine.host.size
	if !b.onHost {
		limit = max(b.provider.State().Concurrency, 1)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue.push(j)
	if b.dispatchers < limit {
		b.dispatchers++
		select {
		case b.resting <- max(limit/2, 1):
		default:
			go b.dispatchUntilRetired(max(limit/2, 1))
		}
	}
}

// dispatchUntilRetired rests between spells of work, since a new goroutine would have to grow its stack again.
func (b *backend) dispatchUntilRetired(bulkShare int) {
	for r := new(runner); ; {
		b.dispatch(r, bulkShare)
		select {
		case bulkShare = <-b.resting:
		case <-b.closed:
			return
		}
	}
}

// dispatch feeds a device until the queue is empty. Bulk work gets only
// bulkShare of the dispatchers, so that signatures find one free.
func (b *backend) dispatch(r *runner, bulkShare int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		if r.jobs = b.queue.take(r.jobs[:0], b.queue.length, b.bulk < bulkShare); len(r.jobs) == 0 {
			b.dispatchers--
			return
		}
		bulk := 0
		if r.jobs[0].bulk {
			bulk = 1
		}
		b.bulk += bulk
		b.mu.Unlock()
		r.run()
		b.mu.Lock()
		b.bulk -= bulk
	}
}

func (b *backend) drain(ctx context.Context) error {
	for b.outstanding.Load() > 0 {
		select {
		case <-time.After(drainPoll):
		case <-ctx.Done():
			return op.ErrDeadline.Errorf("%s still has %d requests outstanding", b.name, b.outstanding.Load())
		}
	}
	return nil
}

func (b *backend) retire() {
	b.retired.Store(true)
	_ = b.drain(context.Background()) // every job has a deadline
	close(b.closed)
	if err := b.provider.Close(); err != nil {
		b.engine.log.Warn("closing a provider failed", "provider", b.name, "error", err)
	}
}

// Disable sends a provider no more work, and waits for what it has.
func (e *Engine) Disable(ctx context.Context, name string) error {
	e.mu.Lock()
	b, err := e.config.Load().find(name)
	if err == nil {
		b.disabled.Store(true)
	}
	e.mu.Unlock()
	if err != nil {
		return err
	}
	return b.drain(ctx)
}

// Enable returns a disabled provider to service.
func (e *Engine) Enable(name string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	b, err := e.config.Load().find(name)
	if err == nil {
		b.disabled.Store(false)
	}
	return err
}
