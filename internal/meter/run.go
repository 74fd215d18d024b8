// Package meter times work: callers in a loop, a process's use of the
// processor, and `openssl speed`. Start at [Run].
package meter

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// A Call does one operation. Only one goroutine uses it.
type Call func(ctx context.Context) error

// A Timing is what callers got done.
type Timing struct {
	Operations int
	Elapsed    time.Duration // by the wall clock
	CPU        time.Duration // zero if it was not measured
	latencies  []time.Duration
}

const (
	// A run keeps a random sample of at most this many latencies.
	maxLatencies = 1 << 16
	// A call under way when the time is up gets this long to finish.
	patience = time.Minute
)

// Run repeats each call in a goroutine of its own, at least once and until d
// has passed. The first error ends the run.
func Run(ctx context.Context, d time.Duration, calls ...Call) (Timing, error) {
	return Spaced(ctx, d, 0, calls...)
}

// Spaced is [Run] with a pause before each call, which its latency leaves out.
func Spaced(ctx context.Context, d, pause time.Duration, calls ...Call) (Timing, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	bounded, cancel := context.WithTimeout(ctx, d+patience)
	defer cancel()

	each := make([]Timing, len(calls))
	room := max(maxLatencies/len(calls), 1)
	start := time.Now()
	var wg sync.WaitGroup
	for i, call := range calls {
		wg.Go(func() {
			var err error
			if each[i], err = repeat(bounded, call, start, d, pause, room); err != nil {
				fail(err)
			}
		})
	}
	wg.Wait()

	total := Timing{Elapsed: time.Since(start)}
	for _, t := range each {
		total.Operations += t.Operations
		total.latencies = append(total.latencies, t.latencies...)
	}
	slices.Sort(total.latencies)
	return total, context.Cause(ctx)
}

func repeat(ctx context.Context, call Call, start time.Time, d, pause time.Duration, room int) (t Timing, err error) {
	for before := time.Since(start); ctx.Err() == nil; {
		if pause > 0 {
			time.Sleep(pause)
			before = time.Since(start)
		}
		if err := call(ctx); err != nil {
			return t, err
		}
		after := time.Since(start)
		t.Operations++
		if len(t.latencies) < room {
			t.latencies = append(t.latencies, after-before)
		} else if i := rand.IntN(t.Operations); i < room {
			t.latencies[i] = after - before
		}
		if before = after; after >= d {
			return t, nil
		}
	}
	return t, ctx.Err()
}

// Rate returns the operations a second.
func (t Timing) Rate() float64 { return float64(t.Operations) / t.Elapsed.Seconds() }

// CPUEach returns the processor time of one operation, in seconds.
func (t Timing) CPUEach() float64 { return t.CPU.Seconds() / float64(t.Operations) }

// Latency returns the time within which this fraction of the calls finished.
// It is only for a Timing from [Run].
func (t Timing) Latency(fraction float64) time.Duration {
	return t.latencies[min(int(fraction*float64(len(t.latencies))), len(t.latencies)-1)]
}
