package main

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/p11accel/p11accel/internal/meter"
)

var cores = runtime.GOMAXPROCS(0)

// A bench is one comparison's settings, resources and results.
type bench struct {
	ctx    context.Context
	dir    string // temporary, and open to a proxy's workers
	lib    string
	quick  bool
	rounds int
	period time.Duration // of one sample

	cleanups []func() error
	rows     []row
}

func runComparison(ctx context.Context, c comparison, lib string, quick bool) ([]row, error) {
	dir, err := os.MkdirTemp("", "p11accel-bench")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	b := &bench{ctx: ctx, dir: dir, lib: lib, quick: quick, rounds: 3, period: time.Second}
	if quick {
		b.rounds, b.period = 1, 300*time.Millisecond
	}
	if err = os.Chmod(dir, 0o755); err == nil {
		err = c.run(b)
	}
	for _, cleanup := range slices.Backward(b.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return b.rows, err
}

func (b *bench) atEnd(cleanup func() error) { b.cleanups = append(b.cleanups, cleanup) }

// A sampler measures something once.
type sampler func() (float64, error)

// interleave takes a sample from each in turn, in an order that is reversed
// every round, so that a drift in the machine's speed favours none.
func (b *bench) interleave(samplers ...sampler) ([]samples, error) {
	all := make([]samples, len(samplers))
	for round := range b.rounds {
		for i := range samplers {
			if round%2 == 1 {
				i = len(samplers) - 1 - i
			}
			value, err := samplers[i]()
			if err != nil {
				return nil, err
			}
			all[i] = append(all[i], value)
		}
	}
	return all, nil
}

// Two things are compared in short rounds, since a shared machine's speed drifts from one second to
// the next. They go on until the ratio is known well enough to show a change of 5%, or time runs out.
const (
	shortPeriod    = 250 * time.Millisecond
	fewestPairs    = 6
	wantedMargin   = 0.02
	timeWithTarget = 30 * time.Second
	timeWithout    = 10 * time.Second
)

// versus fills in r from p11accel and its peer, and adds it to the table.
func (b *bench) versus(r row, ours, theirs sampler) error {
	return b.versusFor(shortPeriod, r, ours, theirs)
}

// versusFor is versus with samples that take so long.
func (b *bench) versusFor(period time.Duration, r row, ours, theirs sampler) error {
	defer func(rounds int, period time.Duration) { b.rounds, b.period = rounds, period }(b.rounds, b.period)
	allowed := timeWithout
	if r.target != 0 {
		allowed = timeWithTarget
	}
	if !b.quick {
		b.rounds, b.period = 2, period // each goes first once
	}
	for start := time.Now(); ; {
		all, err := b.interleave(ours, theirs)
		if err != nil {
			return err
		}
		r.ours, r.theirs = append(r.ours, all[0]...), append(r.theirs, all[1]...)
		if b.quick || time.Since(start) > allowed && len(r.ours) > 2 || len(r.ours) >= fewestPairs && r.margin() <= wantedMargin {
			b.add(r)
			return nil
		}
	}
}

func (b *bench) add(r row) { b.rows = append(b.rows, r) }

// skip adds r with the reason that it has no figures.
func (b *bench) skip(r row, reason string) {
	r.unmeasured = reason
	b.add(r)
}

// rate samples the operations a second of calls made side by side.
func (b *bench) rate(calls ...meter.Call) sampler {
	return func() (float64, error) {
		timing, err := meter.Run(b.ctx, b.period, calls...)
		return timing.Rate(), err
	}
}

// megabytes samples the MB a second of calls that each handle size bytes.
func (b *bench) megabytes(size int, calls ...meter.Call) sampler {
	return func() (float64, error) {
		rate, err := b.rate(calls...)()
		return rate * float64(size) / 1e6, err
	}
}

func (b *bench) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-b.ctx.Done():
		return b.ctx.Err()
	}
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
