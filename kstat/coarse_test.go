package kstat

import (
	"strings"
	"testing"
	"time"
)

// coarseWorld is a quiet card whose counter moves in steps, from zero or from anywhere.
func coarseWorld(seed uint64) *world {
	w := quietWorld(seed)
	steps := []uint64{8, 10, 37, 64, 100, 256, 500, 1000, 1024}
	w.step, w.wraps32, w.jobs, w.events = steps[w.rng.IntN(len(steps))], false, 1, nil
	w.initial = w.rng.Uint64N(2) * w.rng.Uint64N(1e7)
	w.pace, w.readTime = duration(w.rng, 20*time.Microsecond, 1500*time.Microsecond), min(w.readTime, 10*time.Millisecond)
	return w
}

func TestACoarseCounterIsNoShortfall(t *testing.T) {
	t.Parallel()
	proved, configured := 0, 0
	for seed := range uint64(3000) {
		w := coarseWorld(seed)
		w.share = 1
		e := w.experiment()
		if seed%2 == 0 {
			e.Step = w.step
			configured++
		}
		switch f := e.Run(t.Context()); {
		case f.Verdict == Software || f.Verdict == Partial:
			t.Errorf("seed %d: steps of %d, configured as %d, gave %s: %s", seed, w.step, e.Step, f.Verdict, f.Reason)
		case f.Verdict == Hardware && e.Step > 0:
			proved++
		}
	}
	t.Logf("%d of %d were proved", proved, configured)
	if proved < configured*95/100 {
		t.Errorf("only %d of %d counters with a configured step were proved", proved, configured)
	}
}

func TestNoFalseHardwareWhenCoarseOrSlow(t *testing.T) {
	t.Parallel()
	for seed := range uint64(trials) {
		w := coarseWorld(seed)
		if w.share == 1 {
			w.share = 0
		}
		e := w.experiment()
		switch seed % 3 {
		case 0:
			w.step, w.pace, w.units = 0, 0, 1+w.rng.IntN(4)
			w.latency = duration(w.rng, 50*time.Millisecond, time.Second)
		case 1:
			e.Step = w.step
		}
		if w.rng.IntN(4) > 0 {
			w.foreign = anyTraffic(w.rng, 1/(w.pace+w.latency/8).Seconds())
		}
		if f := e.Run(t.Context()); f.Verdict == Hardware {
			t.Errorf("seed %d: a device that does %.0f%% of the work was called hardware: %s", seed, 100*w.share, f.Reason)
		}
	}
}

func TestASlowProofShowsProgress(t *testing.T) {
	for seed := range uint64(50) {
		w := plainWorld(seed)
		w.latency, w.pace, w.units, w.jitter = 500*time.Millisecond, 0, 1, 0.05
		e := w.experiment()
		var last Progress
		e.Report = func(p Progress) { last = p }
		if f := e.Run(t.Context()); f.Verdict != Hardware || w.now > 40*time.Second || !last.Slow || last.Evidence < 0.8 || last.Operations != f.Operations {
			t.Errorf("seed %d: %s after %s, at %+v: %s", seed, f.Verdict, w.now, last, f.Reason)
		}
	}
}

func TestIncludes(t *testing.T) {
	counter := func(s Spec) *Counter {
		c, err := Open([]Spec{s}).Counter("rsaprivate")
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	all, one := Spec{Profile: "zcrypt", Path: "/cards/*/count"}, Spec{Profile: "zcrypt", Path: "/cards/a/count", Lag: time.Second}
	first := Spec{Profile: "ncp", Map: map[string]string{"rsaprivate": "ncp:0::rsaprivate"}}
	second := Spec{Profile: "ncp", Map: map[string]string{"rsaprivate": "ncp:1::rsaprivate"}}
	for _, c := range []struct {
		wide, narrow Spec
		want         bool
	}{
		{all, all, true}, {all, one, true}, {one, all, false}, {one, Spec{Profile: "zcrypt", Path: "/cards/b/count"}, false},
		{Spec{Profile: "ncp"}, first, true}, {first, second, false}, {all, first, false},
	} {
		if got := counter(c.wide).Includes(counter(c.narrow)); got != c.want {
			t.Errorf("%+v includes %+v: %t", c.wide, c.narrow, got)
		}
	}
}

func TestACounterAtZero(t *testing.T) {
	for _, c := range []struct {
		step     uint64
		share    float64
		software bool
	}{{64, 1, false}, {4096, 1, true}, {0, 0, true}} {
		w := plainWorld(1)
		w.initial, w.step, w.share, w.pace = 0, c.step, c.share, 15*time.Millisecond
		f := w.experiment().Run(t.Context())
		if (f.Verdict == Software) != c.software || f.Verdict == Partial || !strings.Contains(f.Reason, "counters.step") {
			t.Errorf("%+v gave %s: %s", c, f.Verdict, f.Reason)
		}
	}
}
