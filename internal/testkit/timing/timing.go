// Package timing looks for a difference in running time between two classes of
// secret, one fixed and one random, with Welch's t-test. It can find a leak; it
// cannot prove that there is none. Tests that measure with it carry the build
// tag "timing", and want a quiet machine.
package timing

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"
)

// Threshold is the t above which the classes differ. Chance reaches it in about
// one comparison in 100,000.
const Threshold = 5

// Measure times run so many times, and returns Welch's t between the classes.
// Before each, untimed, prepare sets up a fixed or a random secret, in random order.
// It should do the same work for both, and leave the secret at the same address.
func Measure(samples int, prepare func(fixed bool), run func()) float64 {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	classes, times := make([]bool, samples), make([]float64, samples)
	for i := range classes {
		classes[i] = rand.IntN(2) == 0
	}
	for i, fixed := range classes {
		prepare(fixed)
		start := time.Now()
		run()
		times[i] = float64(time.Since(start))
	}
	warm := samples / 20
	return separation(classes[warm:], times[warm:])
}

// separation returns the largest t over several cuts of the slowest samples,
// whose interruptions would drown a small leak.
func separation(classes []bool, times []float64) (largest float64) {
	sorted := slices.Sorted(slices.Values(times))
	for _, percent := range []int{25, 50, 75, 90, 99, 100} {
		limit := sorted[(len(sorted)-1)*percent/100]
		var fixed, random moments
		for i, t := range times {
			switch {
			case t > limit:
			case classes[i]:
				fixed.add(t)
			default:
				random.add(t)
			}
		}
		largest = max(largest, welch(fixed, random))
	}
	return largest
}

// moments accumulates a mean and a variance by Welford's method.
type moments struct{ n, mean, squares float64 }

func (m *moments) add(x float64) {
	m.n++
	delta := x - m.mean
	m.mean += delta / m.n
	m.squares += delta * (x - m.mean)
}

// welch returns the size of t, or zero if there are too few samples to tell.
func welch(a, b moments) float64 {
	const fewest = 30
	if a.n < fewest || b.n < fewest || a.mean == b.mean {
		return 0
	}
	return math.Abs(a.mean-b.mean) / math.Sqrt(a.squares/(a.n-1)/a.n+b.squares/(b.n-1)/b.n)
}
