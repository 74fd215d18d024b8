package kstat

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"
)

const trials = 10000

func TestNoFalseHardware(t *testing.T) {
	t.Parallel()
	for seed := range uint64(trials) {
		w := quietWorld(seed)
		if w.share == 1 {
			w.share, w.jobs, w.events = 0, 1, nil
		}
		rate := 1 / w.pace.Seconds()
		w.foreign = anyTraffic(w.rng, rate)
		switch w.rng.IntN(10) {
		case 0:
			w.resetAt = duration(w.rng, 10*time.Millisecond, 3*time.Second)
		case 1:
			w.ownHardware, w.ownSoftware = rate*w.rng.Float64()/2, rate*w.rng.Float64()/2
		case 2:
			w.ownSoftware, w.saturated = rate, true
		}
		if f := w.experiment().Run(t.Context()); f.Verdict == Hardware {
			t.Errorf("seed %d: a device that does %.0f%% of the work was called hardware: %s", seed, 100*w.share, f.Reason)
		}
	}
}

func TestQuietDevicesAreJudgedRightly(t *testing.T) {
	t.Parallel()
	wrong := 0
	for seed := range uint64(trials) {
		w := quietWorld(seed)
		switch w.rng.IntN(20) {
		case 0:
			// From near its top, a reset is a wrap as far as anyone can tell.
			w.initial, w.resetAt = 1e9, duration(w.rng, 150*time.Millisecond, 3*time.Second)
		case 1:
			w.vanishAt = duration(w.rng, 10*time.Millisecond, 3*time.Second)
		}
		f := w.experiment().Run(t.Context())
		want := w.truth()
		if w.disturb {
			want = Unknown
		}
		if f.Verdict != want {
			wrong++
			if f.Verdict == Hardware && w.truth() != Hardware {
				t.Errorf("seed %d: %s was called hardware: %s", seed, w.truth(), f.Reason)
			}
		}
		if w.delay+w.refresh == 0 && w.now >= 5*time.Second {
			t.Errorf("seed %d: took %s with a prompt counter", seed, w.now)
		}
	}
	t.Logf("%d of %d verdicts were not the right one", wrong, trials)
	if wrong > trials/100 {
		t.Errorf("%d of %d verdicts were not the right one; at most 1%% may be", wrong, trials)
	}
}

// plainWorld is a quiet card that does 1,000 operations a second.
func plainWorld(seed uint64) *world {
	return &world{
		rng: quietWorld(seed).rng, jobs: 1, share: 1, jitter: 0.2, initial: 5003,
		latency: time.Millisecond, pace: time.Millisecond, readTime: 100 * time.Microsecond,
	}
}

func TestExperiment(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		name   string
		set    func(*world, *Experiment)
		want   Verdict
		reason string
		slow   bool // may take more than five seconds
	}{
		{"hardware", func(*world, *Experiment) {}, Hardware, "in step with", false},
		{"software", func(w *world, _ *Experiment) { w.share = 0 }, Software, "stood still", false},
		{"partial", func(w *world, _ *Experiment) { w.share = 0.5 }, Partial, "the rest in software", false},
		{"several jobs", func(w *world, _ *Experiment) { w.jobs = 3 }, Hardware, "3 jobs an operation", false},
		{"wrap", func(w *world, _ *Experiment) { w.wraps32, w.initial = true, 1<<32-9 }, Hardware, "wrapped", false},
		{"reset", func(w *world, _ *Experiment) { w.resetAt = 350 * ms }, Unknown, "was reset", false},
		{"vanished", func(w *world, _ *Experiment) { w.vanishAt = 350 * ms }, Unknown, "no such file", false},
		{"slow provider and command", func(w *world, _ *Experiment) {
			w.latency, w.pace, w.readTime = 10*ms, 10*ms, 100*ms
		}, Hardware, "", false},
		{"software at 1.4 a second", func(w *world, _ *Experiment) {
			w.latency, w.pace, w.jitter, w.share = 0, 700*ms, 0, 0
		}, Software, "", false},
		{"very slow provider and command", func(w *world, _ *Experiment) {
			w.latency, w.pace, w.readTime = 0, 50*ms, 100*ms
		}, Hardware, "", true},
		{"half a second each", func(w *world, _ *Experiment) { w.latency, w.pace, w.units = 500*ms, 0, 1 }, Hardware, "", true},
		{"three seconds each", func(w *world, _ *Experiment) { w.latency, w.pace, w.units = 3000*ms, 0, 1 }, Hardware, "", true},
		{"half a second, two at once", func(w *world, _ *Experiment) { w.latency, w.pace, w.units = 500*ms, 0, 2 }, Hardware, "", true},
		{"half a second, eight at once", func(w *world, _ *Experiment) { w.latency, w.pace, w.units = 500*ms, 0, 8 }, Hardware, "", true},
		{"slow beside own work", func(w *world, _ *Experiment) { w.latency, w.pace, w.units, w.ownHardware = 500*ms, 0, 1, 0.3 }, Hardware, "", true},
		{"slow and partial", func(w *world, _ *Experiment) { w.latency, w.pace, w.units, w.share = 500*ms, 0, 1, 0.6 }, Partial, "", true},
		{"steps of 64", func(w *world, e *Experiment) { w.step, e.Step = 64, 64 }, Hardware, "", true},
		{"steps of 1000", func(w *world, e *Experiment) { w.step, e.Step = 1000, 1000 }, Hardware, "", true},
		{"steps finer than said", func(w *world, e *Experiment) { w.step, e.Step, e.Brief = 64, 1000, true }, Hardware, "", true},
		{"steps beside own work", func(w *world, e *Experiment) { w.step, e.Step, w.ownHardware = 100, 100, 200 }, Hardware, "", true},
		{"steps and lag", func(w *world, e *Experiment) { w.step, e.Step, w.delay = 100, 100, 700*ms }, Hardware, "", true},
		{"steps and software", func(w *world, e *Experiment) { w.step, e.Step, w.share = 1000, 1000, 0 }, Software, "stood still", true},
		{"steps and partial", func(w *world, e *Experiment) { w.step, e.Step, w.share = 1000, 1000, 0.5 }, Partial, "", true},
		{"steps too large to wait for", func(w *world, e *Experiment) { w.step, e.Step, e.Brief = 5000, 5000, true }, Unknown, "continuous audit", true},
		{"steps not configured", func(w *world, _ *Experiment) { w.step = 1000 }, Unknown, "set counters.step", true},
		{"software at zero", func(w *world, _ *Experiment) { w.initial, w.share = 0, 0 }, Software, "stood still", false},
		{"slow software at zero", func(w *world, _ *Experiment) { w.initial, w.share, w.latency, w.pace, w.jitter = 0, 0, 0, 700*ms, 0 }, Software, "", false},
		{"partial from zero", func(w *world, _ *Experiment) { w.initial, w.share = 0, 0.5 }, Partial, "", false},
		{"distant card", func(w *world, _ *Experiment) { w.latency = 200 * ms }, Hardware, "", true},
		{"lag", func(w *world, _ *Experiment) { w.delay = 700 * ms }, Hardware, "", true},
		{"refreshed each second", func(w *world, _ *Experiment) { w.refresh = time.Second }, Hardware, "", true},
		{"configured lag", func(w *world, e *Experiment) { w.delay, e.Lag = 5*time.Second, 5*time.Second }, Hardware, "", true},
		{"steady background", func(w *world, _ *Experiment) { w.foreign = steady(500) }, Hardware, "above a background", false},
		{"random background", func(w *world, _ *Experiment) { w.foreign = poisson(w.rng, 100) }, Hardware, "", false},
		{"software under steady background", func(w *world, _ *Experiment) {
			w.share, w.foreign = 0, steady(500)
		}, Software, "only with other traffic", false},
		{"drowned", func(w *world, _ *Experiment) {
			w.foreign = random(w.rng, 200, func() uint64 { return w.rng.Uint64N(5000) })
		}, Unknown, "drowned", false},
		{"beside own hardware work", func(w *world, _ *Experiment) { w.ownHardware = 3000 }, Hardware, "other work", false},
		{"beside own software work", func(w *world, _ *Experiment) { w.ownSoftware = 3000 }, Hardware, "", false},
		{"software beside own hardware work", func(w *world, _ *Experiment) {
			w.share, w.ownHardware, w.ownSoftware = 0, 3000, 500
		}, Software, "", false},
		{"saturated", func(w *world, _ *Experiment) { w.ownHardware, w.saturated = 1000, true }, Hardware, "", false},
		{"weak and moving", func(_ *world, e *Experiment) { e.Weak = true }, Hardware, "", false},
		{"weak and still", func(w *world, e *Experiment) { w.share, e.Weak = 0, true }, Unknown, "coalescing", false},
		{"weak and coalesced", func(w *world, e *Experiment) { w.share, e.Weak = 0.5, true }, Unknown, "coalescing", false},
		{"failing work", func(_ *world, e *Experiment) {
			e.Work = func(context.Context, int) error { return errors.New("token removed") }
		}, Unknown, "token removed", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			const runs = 50
			right := 0
			var last Finding
			for seed := range uint64(runs) {
				w := plainWorld(seed)
				e := w.experiment()
				c.set(w, &e)
				f := e.Run(t.Context())
				if f.Verdict == c.want && strings.Contains(f.Reason, c.reason) {
					right++
				} else if last = f; f.Verdict != Unknown && f.Verdict != c.want {
					t.Errorf("seed %d: %s, want %s: %s", seed, f.Verdict, c.want, f.Reason)
				}
				if !c.slow && w.now >= 5*time.Second {
					t.Errorf("seed %d: took %s", seed, w.now)
				}
			}
			if right < runs*9/10 {
				t.Errorf("%d of %d runs gave %s with %q; another gave %s: %s", right, runs, c.want, c.reason, last.Verdict, last.Reason)
			}
		})
	}
}

// Bursts that displace the daemon's other work barely move a counter that
// counts both, and that must not pass for a shortfall.
func TestDisplacedWorkIsNoShortfall(t *testing.T) {
	crowded := 0
	for seed := range uint64(500) {
		w := plainWorld(seed)
		w.ownHardware, w.saturated, w.even, w.jitter = logUniform(w.rng, 50, 1000), true, true, 0
		w.inFlight = 1 + w.rng.IntN(16)
		f := w.experiment().Run(t.Context())
		if f.Verdict != Hardware && !f.Crowded {
			t.Errorf("seed %d: %s: %s", seed, f.Verdict, f.Reason)
		} else if f.Crowded {
			crowded++
		}
	}
	if crowded == 0 {
		t.Error("no trial was crowded, so that case went untested")
	}
}

func TestFindingShowsTheReadings(t *testing.T) {
	w := plainWorld(1)
	f := w.experiment().Run(t.Context())
	if f.Operations != w.sent || *f.Before != 5003 || *f.After != 5003+w.sent || f.Counter != "sim:0:sim0:jobs" {
		t.Errorf("after %d operations: %+v, from %d to %d", w.sent, f, *f.Before, *f.After)
	}

	w = plainWorld(1)
	w.vanishAt = 1
	if f := w.experiment().Run(t.Context()); f.Before != nil || f.After != nil || w.sent != 0 {
		t.Errorf("a missing counter was given a value, or work was sent for nothing: %+v", f)
	}
}

// The false-positive bound rests on this alone.
func TestBetsAreFair(t *testing.T) {
	rng := quietWorld(7).rng
	for range 500 {
		draw := newLottery(3+rng.IntN(500), 1+rng.IntN(3))
		m := model{
			subtract: kinds(rng.IntN(2)), rate: logUniform(rng, 0.01, 1e4), slope: 4*rng.Float64() - 1,
			slopeErr: rng.Float64(), noise: logUniform(rng, 0.01, 100),
		}
		w := window{seconds: logUniform(rng, 0.01, 1), rise: float64(rng.IntN(600)), others: []float64{float64(rng.IntN(50))}}
		usualRate := logUniform(rng, 1, 1e4)
		var mean float64
		for level := range draw.levels {
			w.sent = float64(level * draw.step)
			mean += draw.payout(w, m, usualRate) / float64(draw.levels)
		}
		if !(mean <= 1+1e-9) {
			t.Fatalf("a bet on %+v with %+v and %+v returns %g on average", w, m, draw, mean)
		}
	}
}

func TestRefute(t *testing.T) {
	for _, c := range []struct {
		rise, sent uint64
		want       Verdict
	}{{0, 0, Unknown}, {0, 1, Software}, {5, 100, Software}, {6, 100, Partial}, {89, 100, Partial}, {90, 100, Unknown}, {900, 100, Unknown}} {
		if got := Refute(c.rise, c.sent); got != c.want {
			t.Errorf("Refute(%d, %d) = %s, want %s", c.rise, c.sent, got, c.want)
		}
	}
}
