package main

import (
	"cmp"
	"time"

	"github.com/p11accel/p11accel/internal/meter"
)

// measureIdle watches a daemon that has worked, and still has callers and a key.
func measureIdle(b *bench) error {
	d, _, err := b.newSigners("", 4)
	if err != nil {
		return err
	}
	if err := b.sleep(b.period); err != nil {
		return err
	}
	before, errBefore := meter.FamilyCPU(d.PID())
	start := time.Now()
	err = b.sleep(10 * b.period)
	elapsed := time.Since(start)
	after, errAfter := meter.FamilyCPU(d.PID())
	memory, errMemory := peakMemory(d)
	if err := cmp.Or(err, errBefore, errAfter, errMemory); err != nil {
		return err
	}
	b.add(row{measure: "Idle daemon: peak memory", unit: "MB", lowerIsBetter: true, target: 40, ours: memory})
	b.add(row{measure: "Idle daemon: processor use", unit: "% of a core", lowerIsBetter: true, target: 0.1,
		ours: samples{100 * float64(after-before) / float64(elapsed)}})
	return nil
}
