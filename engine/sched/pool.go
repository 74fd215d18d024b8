package sched

import "sync"

// A Pool feeds one device from goroutines that wait for it, and has only as
// many of them as the load needs.
type Pool[J Job] struct {
	newRunner func() Runner[J]
	resting   chan int // gives a goroutine that is not at work its bulk share
	closed    chan struct{}

	mu      sync.Mutex
	queue   queue[J]
	working int
	bulk    int // of those, how many are on bulk work
}

// NewPool returns a pool that must be closed.
func NewPool[J Job](newRunner func() Runner[J]) *Pool[J] {
	return &Pool[J]{newRunner: newRunner, resting: make(chan int), closed: make(chan struct{})}
}

// Push queues j, for a device that can take limit calls at once. Bulk work
// gets only half of them, so that signatures find one free.
func (p *Pool[J]) Push(j J, limit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue.push(j)
	if p.working < limit {
		p.working++
		select {
		case p.resting <- max(limit/2, 1):
		default:
			go p.workUntilClosed(max(limit/2, 1))
		}
	}
}

// workUntilClosed rests between spells of work, since a new goroutine would have to grow its stack again.
func (p *Pool[J]) workUntilClosed(bulkShare int) {
	var batch []J
	for run := p.newRunner(); ; {
		batch = p.work(run, batch, bulkShare)
		select {
		case bulkShare = <-p.resting:
		case <-p.closed:
			return
		}
	}
}

// work runs batches until there are none for it, and returns their slice for reuse.
func (p *Pool[J]) work(run Runner[J], batch []J, bulkShare int) []J {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		if batch = p.queue.take(batch[:0], p.queue.length, p.bulk < bulkShare); len(batch) == 0 {
			p.working--
			return batch
		}
		bulk := 0
		if batch[0].Ticket().Bulk {
			bulk = 1
		}
		p.bulk += bulk
		p.mu.Unlock()
		run(batch)
		p.mu.Lock()
		p.bulk -= bulk
	}
}

// Close ends the goroutines, once they have run what is queued.
func (p *Pool[J]) Close() { close(p.closed) }
