package audit

import (
	"context"
	"sync"
)

// mostYields is how often in a row background probes give way. Anyone may ask
// for a probe, and must not be able to keep the audit from making its own.
const mostYields = 8

// A turn lets one probe at a time use a family's counters, since each would be
// the other's noise. An operator does not wait for a background probe.
type turn struct {
	held chan struct{}

	mu        sync.Mutex
	operators int                // waiting for the turn
	yield     context.CancelFunc // ends the background probe that has the turn, if one has
	yields    int
}

func newTurn() *turn { return &turn{held: make(chan struct{}, 1)} }

// take waits for the turn. The context that it returns ends early if the probe
// must give way.
func (t *turn) take(ctx context.Context, operator bool) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	if operator {
		t.change(func() { t.operators++ })
		defer t.change(func() { t.operators-- })
	}
	select {
	case t.held <- struct{}{}:
	case <-ctx.Done():
		return ctx, cancel
	}
	if !operator {
		t.change(func() { t.yield = cancel })
	}
	return ctx, func() {
		t.change(func() {
			if t.yield != nil {
				t.yield, t.yields = nil, 0
			}
		})
		cancel()
		<-t.held
	}
}

// change runs f under the lock, and then has a background probe give way if it should.
func (t *turn) change(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f(); t.operators > 0 && t.yield != nil && t.yields < mostYields {
		t.yield()
		t.yield = nil
		t.yields++
	}
}
