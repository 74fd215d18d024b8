package sched

import (
	"context"
	"sync"
	"time"
)

// An Intake is where requests come from. The host's workers poll it
// themselves, which saves two switches of thread on every request.
type Intake interface {
	// Poll starts the requests that have arrived. If wait
	// is set and none has, it first sleeps until one does or Wake is called.
	Poll(wait bool)
	// Relay is Poll(true), again and again, for a worker that polls alone and computes nothing.
	// It returns once idle is false after a poll, or when one worker is not enough.
	Relay(idle func() bool)
	// Wake ends one Poll's sleep, or the next one's if none sleeps.
	Wake()
}

// noIntake only sleeps and wakes.
type noIntake chan struct{}

func (c noIntake) Poll(wait bool) {
	if wait {
		<-c
	}
}

func (noIntake) Relay(func() bool) {}

func (c noIntake) Wake() {
	select {
	case c <- struct{}{}:
	default:
	}
}

// relayAfter is how many polls in a row must bring the host no work before one worker takes over the polling.
const relayAfter = 64

// A Host is the per-core workers, shared by every provider that computes
// in this process. A free worker takes whatever is queued: there is no timer.
type Host[J Job] struct {
	intake  Intake
	workers sync.WaitGroup

	mu       sync.Mutex
	queue    queue[J]
	sleeping int
	stopped  bool
	rounds   uint64
	jobless  int           // polls since the last job
	relay    chan struct{} // open while one worker relays, and the others wait for it
}

// StartHost starts the workers, each with a runner of its own. The intake may be nil.
func StartHost[J Job](workers int, intake Intake, newRunner func() Runner[J]) *Host[J] {
	if intake == nil {
		intake = make(noIntake, 1)
	}
	h := &Host[J]{intake: intake}
	for range workers {
		h.workers.Go(func() { h.work(newRunner()) })
	}
	return h
}

// Push queues j, and wakes a worker unless the caller is one, which is polling and will look at the queue next.
func (h *Host[J]) Push(j J, polling bool) {
	h.mu.Lock()
	h.queue.push(j)
	wake := !polling && h.sleeping > 0
	h.mu.Unlock()
	if wake {
		h.intake.Wake()
	}
}

func (h *Host[J]) work(run Runner[J]) {
	var batch []J
	for {
		h.mu.Lock()
		if h.stopped {
			h.mu.Unlock()
			h.intake.Wake() // pass it on
			return
		}
		if h.queue.length == 0 && (h.relay != nil || h.jobless >= relayAfter) {
			h.standBy()
			h.mu.Unlock()
			continue
		}
		h.rounds++
		idle := h.queue.length == 0
		if idle {
			h.sleeping++
		}
		h.mu.Unlock()

		h.intake.Poll(idle)

		h.mu.Lock()
		if idle {
			h.sleeping--
		}
		most := h.queue.length
		if most <= h.sleeping+1 { // with a core for each, they are done sooner apart
			most = 1
		}
		batch = h.queue.take(batch[:0], most, true)
		if h.jobless++; len(batch) > 0 {
			h.jobless = 0
		}
		wake := h.queue.length > 0 && h.sleeping > 0
		h.mu.Unlock()
		if wake {
			h.intake.Wake()
		}
		if len(batch) > 0 {
			run(batch)
		}
	}
}

// standBy returns when the host may have work again. Meanwhile every request is for
// a device or another host, and one worker reads them all. It releases h.mu while it waits.
func (h *Host[J]) standBy() {
	if over := h.relay; over != nil {
		h.mu.Unlock()
		<-over
		h.mu.Lock()
		return
	}
	h.relay = make(chan struct{})
	h.sleeping++
	h.mu.Unlock()
	h.intake.Relay(func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.rounds++
		return h.queue.length == 0 && !h.stopped
	})
	h.mu.Lock()
	h.sleeping--
	close(h.relay)
	h.relay, h.jobless = nil, 0
}

// Ping returns once a worker has polled the intake, which shows that requests are being read.
func (h *Host[J]) Ping(ctx context.Context) error {
	rounds := func() uint64 {
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.rounds
	}
	for before := rounds(); rounds() == before && ctx.Err() == nil; time.Sleep(time.Millisecond) {
		h.intake.Wake()
	}
	return ctx.Err()
}

// Stop ends the workers. Jobs that are still queued never run.
func (h *Host[J]) Stop() {
	h.mu.Lock()
	h.stopped = true
	h.mu.Unlock()
	h.intake.Wake()
	h.workers.Wait()
}
