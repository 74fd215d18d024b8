package kernel

import (
	"time"

	"github.com/p11accel/p11accel/engine/cpu/internal/stopwatch"
)

// A Speed is a kernel's best time for a lone request and for a full batch. Both
// are zero if it takes no key of that size.
type Speed struct{ Lone, Full time.Duration }

// Measure times kernels that have passed [SelfTest]. For each of [Sizes] it
// returns their speeds, in the order given.
func Measure(kernels []Kernel) map[int][]Speed {
	all := map[int][]Speed{}
	for size, bits := range Sizes() {
		all[bits] = measure(kernels, size)
	}
	return all
}

func measure(kernels []Kernel, size int) []Speed {
	speeds := make([]Speed, len(kernels))
	var pieces []func()
	var results []*time.Duration
	for i, k := range kernels {
		t := newTrial(k, size)
		if t == nil {
			continue
		}
		defer t.close()
		pieces, results = append(pieces, func() { t.run(1) }), append(results, &speeds[i].Lone)
		if k.Batch() > 1 {
			pieces, results = append(pieces, func() { t.run(k.Batch()) }), append(results, &speeds[i].Full)
		}
	}
	for i, best := range stopwatch.Best(pieces...) {
		*results[i] = best
	}
	for i, s := range speeds {
		if s.Full == 0 {
			speeds[i].Full = s.Lone
		}
	}
	return speeds
}
