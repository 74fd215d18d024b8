package engine

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/provider"
)

// A Tally counts one workload on one provider since the daemon started.
type Tally struct {
	Workload provider.Workload
	// Completed is the requests that the provider answered: one for each
	// operation, or piece of a stream. It is counted before the reply is sent.
	Completed uint64
	Audited   uint64 // the audit's background probes, which are not in Completed
	Bytes     uint64 // of completed bulk work
}

// LatencyBounds are the upper bounds of [Latency]'s buckets.
var LatencyBounds = [...]time.Duration{
	25 * time.Microsecond, 50 * time.Microsecond, 100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second,
}

// Latency is a histogram of the time from a request's arrival to its result.
type Latency struct {
	Buckets [len(LatencyBounds) + 1]uint64 // not cumulative; the last has no bound
	Sum     time.Duration
}

// tallies belong to a provider's name, so that they survive a reload.
type tallies struct {
	errors, expired    atomic.Uint64
	lanes, lanesFilled atomic.Uint64
	latency            [len(LatencyBounds) + 1]atomic.Uint64
	latencySum         atomic.Int64
	lastTurn           atomic.Uint64 // for Balanced

	mu     sync.RWMutex
	work   map[provider.Workload]*counter
	stored map[Work]*workCount
}

type counter struct {
	completed, audited, bytes atomic.Uint64
	unstored                  workCount // the share of keys that the provider does not store
}

// find returns nil for a workload that has no counter yet.
func (t *tallies) find(w provider.Workload) *counter {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.work[w]
}

func (t *tallies) of(w provider.Workload) *counter {
	if c := t.find(w); c != nil {
		return c
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.work == nil {
		t.work = map[provider.Workload]*counter{}
	}
	if t.work[w] == nil {
		t.work[w] = new(counter)
	}
	return t.work[w]
}

func (t *tallies) list() []Tally {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var list []Tally
	for w, c := range t.work {
		list = append(list, Tally{w, c.completed.Load(), c.audited.Load(), c.bytes.Load()})
	}
	slices.SortFunc(list, func(a, b Tally) int { return a.Workload.Compare(b.Workload) })
	return list
}

// count records that j's provider has answered it.
func (j *job) count(c *counter, now time.Time) {
	if j.countWork(c); j.session.untallied {
		c.audited.Add(1)
		return
	}
	c.completed.Add(1)
	if j.Bytes > 0 {
		c.bytes.Add(uint64(j.Bytes))
	}
	j.session.operations.Add(1)

	t, took := j.target.tallies, now.Sub(j.started)
	bucket, _ := slices.BinarySearch(LatencyBounds[:], took)
	t.latency[bucket].Add(1)
	t.latencySum.Add(int64(took))
	if j.session.engine.config.Load().Policy == Fastest {
		j.target.speeds.record(j.trial(), j.Bytes, j.busy)
	}
}

// Fallbacks returns the operations that libraries say they computed
// themselves, in Completed. Their key sizes are not known.
func (e *Engine) Fallbacks() []Tally { return e.fallbacks.list() }
