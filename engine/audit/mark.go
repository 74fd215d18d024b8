package audit

import (
	"context"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/kstat"
)

// leastLag is the time that even a prompt counter is given to show finished work.
const leastLag = 100 * time.Millisecond

// An entry is some Work on one provider of a family.
type entry struct {
	watch *watch
	Work
}

// counts reports whether an entry's work moves g when a device does it.
func (g *gauge) counts(e entry) bool {
	other := e.watch.gauges[e.stat()]
	if other == nil || other == g {
		return other == g
	}
	return g.Includes(other.Counter)
}

// A mark is a reading of a provider's devices, between two of its family's tallies.
type mark struct {
	at, readAt  time.Time // of early, and of the start of the reading
	early, late map[entry]engine.Count
	eve         map[entry]engine.Count // from just before the reading
	running     uint64                 // a device may have counted these before the daemon did
	snap        kstat.Snapshot
}

// mark leaves the counters some time to show the early tallies.
func (w *watch) mark(ctx context.Context, wait time.Duration) *mark {
	m := &mark{}
	m.early, _ = w.family.Load().tallies()
	m.at = time.Now()
	_ = sleep(ctx, wait) // the caller looks at ctx
	m.eve, _ = w.family.Load().tallies()
	m.readAt, m.snap = time.Now(), w.devices.Read(ctx)
	m.late, m.running = w.family.Load().tallies()
	return m
}

func (f *family) tallies() (counts map[entry]engine.Count, running uint64) {
	counts = map[entry]engine.Count{}
	for _, w := range f.watches {
		done, n := w.provider.Work()
		for work, count := range done {
			counts[entry{w, work}] = count
		}
		running += uint64(n)
	}
	return counts, running
}

// settles reports whether m's reading had to show the early tallies of another mark.
func (m *mark) settles(other *mark, lag time.Duration) bool { return m.readAt.Sub(other.at) >= lag }

// longestLag is that of the counters in use.
func (w *watch) longestLag() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	lag := leastLag
	for _, r := range w.records {
		lag = max(lag, r.gauge.lag)
	}
	return lag
}

func since(before, after uint64) uint64 { return after - min(before, after) }

func riseBetween(c *kstat.Counter, from, to *mark) (uint64, error) {
	before, err := c.In(from.snap)
	if err != nil {
		return 0, err
	}
	after, err := c.In(to.snap)
	if err != nil {
		return 0, err
	}
	return after.RiseSince(before)
}
