package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/p11accel/p11accel/internal/meter"
)

// Long enough for every thread of the daemon to go to sleep.
const idleGap = 3 * time.Millisecond

func measureLatency(b *bench) error {
	counts := []int{1, cores, 4 * cores, saturating, 4 * saturating}
	_, calls, err := b.newSigners("", counts[len(counts)-1])
	if err != nil {
		return err
	}
	if err := b.addLatency("idle daemon", func() (meter.Timing, error) {
		return meter.Spaced(b.ctx, b.period, idleGap, calls[0])
	}); err != nil {
		return err
	}
	for _, n := range slices.Compact(counts) {
		if err := b.addLatency(fmt.Sprintf("%d in flight", n), func() (meter.Timing, error) {
			return meter.Run(b.ctx, b.period, calls[:n]...)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) addLatency(load string, run func() (meter.Timing, error)) error {
	median := row{measure: "RSA-2048 latency, " + load + ": median", unit: "µs"}
	tail := row{measure: "RSA-2048 latency, " + load + ": 99th percentile", unit: "µs"}
	for range b.rounds {
		timing, err := run()
		if err != nil {
			return err
		}
		median.ours = append(median.ours, micros(timing.Latency(0.5)))
		tail.ours = append(tail.ours, micros(timing.Latency(0.99)))
	}
	b.add(median)
	b.add(tail)
	return nil
}
