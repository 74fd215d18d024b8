package audit

import (
	"context"
	"math"
	"sync"
	"time"
)

const (
	// foreignMemory is how long other people's traffic is worth a warning.
	foreignMemory = time.Hour
	// lookTime is how long [Auditor.Foreign] watches for it.
	lookTime = time.Second
	// housekeeping is how many jobs the loading of keys and the like may add to a counter.
	housekeeping = 8
	// A drowned probe waits up to quietWait for a spell of at most quietSpell without it.
	quietWait, quietSpell = 8 * time.Second, time.Second
)

// Foreign is traffic that the daemon did not send, on a counter that is not said to be shared.
type Foreign struct {
	Provider string    `json:"provider"`
	Counter  string    `json:"counter"`
	Rate     float64   `json:"rate"` // a second
	Seen     time.Time `json:"seen"`
}

// Foreign looks for such traffic now, and adds what the audit has seen lately.
func (a *Auditor) Foreign(ctx context.Context) (found []Foreign) {
	watches := *a.watches.Load()
	var wg sync.WaitGroup
	for _, w := range watches {
		if !w.devices.Empty() {
			wg.Go(func() { w.lookForForeign(ctx) })
		}
	}
	wg.Wait()
	for _, w := range watches {
		w.mu.Lock()
		if f := w.foreign; !f.Seen.IsZero() && time.Since(f.Seen) < foreignMemory {
			found = append(found, f)
		}
		w.mu.Unlock()
	}
	return found
}

func (w *watch) lookForForeign(ctx context.Context) {
	from := w.mark(ctx, min(w.longestLag(), 2*lookTime))
	to := w.mark(ctx, lookTime)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, g := range w.gauges {
		if ctx.Err() == nil && from.settles(from, g.lag) {
			w.noteForeign(g, g.foreignRate(from, from, to))
		}
	}
}

// noteForeign needs w.mu held.
func (w *watch) noteForeign(g *gauge, rate float64) {
	if rate > 0 && !g.Shared && !g.Weak {
		w.foreign = Foreign{Provider: w.name, Counter: g.Name, Rate: rate, Seen: time.Now()}
	}
}

// foreignRate returns the rise a second between two marks that the daemon's work
// cannot explain. The counter had shown all the work before settled by the first.
func (g *gauge) foreignRate(settled, from, to *mark) float64 {
	rise, err := riseBetween(g.Counter, from, to)
	if err != nil {
		return 0
	}
	ours := to.running
	for e, count := range to.late {
		n := since(settled.early[e].All(), count.All())
		if n == 0 || !g.counts(e) {
			continue
		}
		if e.bulk() {
			return 0 // one request can be any number of jobs
		}
		ours += n
	}
	jobs := 2.0
	if g.jobs > 0 {
		jobs = 1.1 * math.Round(g.jobs)
	}
	excess := float64(rise) - jobs*float64(ours)
	if ours > 0 {
		excess -= float64(g.Slack())
	}
	if excess <= housekeeping {
		return 0
	}
	return excess / to.readAt.Sub(from.readAt).Seconds()
}

// awaitQuiet listens before a probe that was drowned is made again, so that
// daemons on one device come to take turns.
func (w *watch) awaitQuiet(ctx context.Context, g *gauge) {
	from := w.mark(ctx, 0)
	for end := time.Now().Add(quietWait); time.Now().Before(end) && ctx.Err() == nil; {
		w.mu.Lock()
		spell := w.jitter(quietSpell, 0.3)
		w.mu.Unlock()
		to := w.mark(ctx, spell)
		w.mu.Lock()
		quiet := g.foreignRate(from, from, to) == 0
		w.mu.Unlock()
		if quiet {
			return
		}
		from = to
	}
}
