package timing

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestWelch(t *testing.T) {
	var a, b moments
	for i := range 100 { // means 1 and 4; variances 100/99 and 400/99
		a.add(float64(i % 2 * 2))
		b.add(float64(2 + i%2*4))
	}
	if got, want := welch(a, b), 3/math.Sqrt(5.0/99); math.Abs(got-want) > 1e-9 {
		t.Errorf("t = %v, want %v", got, want)
	}
}

func TestSmallLeakShowsThroughInterruptions(t *testing.T) {
	for _, leak := range []float64{0, 3} {
		rng := rand.New(rand.NewPCG(1, 2))
		classes, times := make([]bool, 20000), make([]float64, 20000)
		for i := range times {
			classes[i], times[i] = rng.IntN(2) == 0, 1000+10*rng.NormFloat64()
			if classes[i] {
				times[i] += leak
			}
			if rng.IntN(50) == 0 {
				times[i] += 1e6 * rng.Float64()
			}
		}
		if got := separation(classes, times); (got > Threshold) != (leak > 0) {
			t.Errorf("leak of %v: t = %.1f", leak, got)
		}
	}
}

func TestMeasurePreparesBothClassesBeforeEachRun(t *testing.T) {
	prepared, runs := map[bool]int{}, 0
	Measure(200, func(fixed bool) { prepared[fixed]++ }, func() {
		if runs++; prepared[true]+prepared[false] != runs {
			t.Fatalf("run %d follows preparations %v", runs, prepared)
		}
	})
	if runs != 200 || len(prepared) != 2 {
		t.Errorf("%d runs, with preparations %v", runs, prepared)
	}
}
