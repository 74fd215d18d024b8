package kstat

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sort"
	"time"
)

// A world is a device, its provider and a clock, all make-believe.
type world struct {
	rng *rand.Rand
	now time.Duration

	// The provider.
	latency, pace time.Duration
	units         int     // if set, each operation takes latency, and so many run at once
	jitter        float64 // how much longer than usual a burst may take
	share         float64 // of the probe's operations that the device does
	jobs          uint64  // counted for each of those

	// The counter.
	initial  uint64
	wraps32  bool
	delay    time.Duration // shows work this late
	refresh  time.Duration // changes only this often
	step     uint64        // shows only multiples of this
	readTime time.Duration
	resetAt  time.Duration
	vanishAt time.Duration

	foreign traffic
	// The daemon's other work, which the probe displaces if the provider is saturated.
	ownHardware, ownSoftware float64 // a second
	saturated                bool
	even                     bool // it comes at a constant rate
	inFlight                 int  // how far its tally may trail the counter

	events  []event // running totals of what the device did for the daemon
	own     [2]float64
	tallied float64 // of own[0]
	sent    uint64
	disturb bool // a reset or vanishing was in view of a reading
}

type event struct {
	at    time.Duration
	total uint64
}

// traffic returns someone else's running total. Times never go backwards.
type traffic func(at time.Duration) uint64

func (w *world) Now() time.Time { return time.Unix(1e9, 0).Add(w.now) }

func (w *world) Sleep(_ context.Context, d time.Duration) error {
	w.pass(max(0, d)+time.Duration(w.rng.Int64N(int64(time.Millisecond))), true)
	return nil
}

func (w *world) pass(d time.Duration, ownRuns bool) {
	w.now += d
	if !ownRuns || w.ownHardware+w.ownSoftware == 0 {
		return
	}
	before := uint64(w.own[0])
	for i, rate := range []float64{w.ownHardware, w.ownSoftware} {
		if !w.even {
			rate *= 0.7 + 0.6*w.rng.Float64()
		}
		w.own[i] += rate * d.Seconds()
	}
	w.count(uint64(w.own[0]) - before)
}

func (w *world) count(n uint64) {
	if len(w.events) > 0 {
		n += w.events[len(w.events)-1].total
	}
	w.events = append(w.events, event{w.now, n})
}

func (w *world) work(_ context.Context, n int) error {
	stretch := 1 + w.jitter*w.rng.Float64()
	if w.units > 0 {
		stretch *= math.Ceil(float64(n) / float64(w.units))
	}
	w.pass(time.Duration(stretch*float64(w.latency)), true)
	for left := n; left > 0; {
		slice := min(left, 1+n/4)
		left -= slice
		w.pass(time.Duration(stretch*float64(w.pace)*float64(slice)), !w.saturated)
		// A module that shares its work out does so evenly.
		before := uint64(w.share * float64(w.sent))
		w.sent += uint64(slice)
		w.count(w.jobs * (uint64(w.share*float64(w.sent)) - before))
	}
	return nil
}

func (w *world) read(context.Context) (Sample, error) {
	early := time.Duration((0.3 + 0.4*w.rng.Float64()) * float64(w.readTime))
	w.pass(early, true)
	defer w.pass(w.readTime-early, true)
	if w.vanishAt > 0 && w.now >= w.vanishAt {
		w.disturb = true
		return Sample{}, errors.New("no such file")
	}
	shown := w.now - w.delay
	if w.refresh > 0 {
		shown -= (shown + time.Duration(w.initial%1000)*w.refresh/1000 + 100*w.refresh) % w.refresh
	}
	value := w.initial
	if w.resetAt > 0 && w.now >= w.resetAt {
		w.disturb, value = true, 0
	}
	if i := sort.Search(len(w.events), func(i int) bool { return w.events[i].at > shown }); i > 0 {
		value += w.events[i-1].total
	}
	if w.foreign != nil {
		value += w.foreign(shown + time.Minute)
	}
	value -= value % max(1, w.step)
	if w.wraps32 {
		value = uint64(uint32(value))
	}
	return Sample{Name: "sim:0:sim0:jobs", Parts: []Part{{Value: value}}}, nil
}

func (w *world) experiment() Experiment {
	return Experiment{
		Read: w.read, Work: w.work, Clock: w,
		Others: func() []uint64 {
			w.tallied = max(w.tallied, w.own[0]-float64(w.rng.IntN(w.inFlight+1)))
			return []uint64{uint64(w.tallied), uint64(w.own[1])}
		},
		Rand: rand.New(rand.NewPCG(w.rng.Uint64(), w.rng.Uint64())),
	}
}

// logUniform spreads values evenly over orders of magnitude.
func logUniform(rng *rand.Rand, low, high float64) float64 {
	return low * math.Pow(high/low, rng.Float64())
}

func duration(rng *rand.Rand, low, high time.Duration) time.Duration {
	return time.Duration(logUniform(rng, float64(low), float64(high)))
}

func steady(rate float64) traffic {
	return func(at time.Duration) uint64 { return uint64(rate * at.Seconds()) }
}

func periodic(period time.Duration, size uint64) traffic {
	return func(at time.Duration) uint64 { return uint64(at/period) * size }
}

// startingAt keeps traffic out of the time in which the background is measured.
func startingAt(start time.Duration, f traffic) traffic {
	return func(at time.Duration) uint64 { return f(max(0, at-time.Minute-start)) }
}

// random sends clumps of about the given size at random times.
func random(rng *rand.Rand, clumpsPerSecond float64, size func() uint64) traffic {
	var next time.Duration
	var total uint64
	return func(at time.Duration) uint64 {
		if next == 0 {
			next = at + time.Duration(rng.ExpFloat64()/clumpsPerSecond*1e9)
		}
		for ; next <= at; next += time.Duration(rng.ExpFloat64() / clumpsPerSecond * 1e9) {
			total += size()
		}
		return total
	}
}

func poisson(rng *rand.Rand, rate float64) traffic {
	return random(rng, rate, func() uint64 { return 1 })
}

// anyTraffic includes the kinds that fool a simple before and after.
func anyTraffic(rng *rand.Rand, probeRate float64) traffic {
	switch rng.IntN(7) {
	case 0:
		return steady(logUniform(rng, 1, 1e5))
	case 1:
		return poisson(rng, logUniform(rng, 1, 1000))
	case 2:
		return periodic(duration(rng, 10*time.Millisecond, time.Second), uint64(logUniform(rng, 1, 500)))
	case 3:
		largest := logUniform(rng, 2, 2000)
		return random(rng, logUniform(rng, 0.5, 50), func() uint64 { return uint64(logUniform(rng, 1, largest)) })
	case 4:
		return startingAt(listenTime, steady(probeRate))
	case 5:
		return startingAt(duration(rng, listenTime/2, 2*time.Second), steady(logUniform(rng, 10, 1e4)))
	}
	return steady(probeRate)
}

// quietWorld has a provider and a counter of any speed, and no other traffic.
func quietWorld(seed uint64) *world {
	rng := rand.New(rand.NewPCG(seed, 0x6b73746174))
	w := &world{
		rng: rng, jobs: 1, share: 1, jitter: rng.Float64() / 2,
		latency: duration(rng, 20*time.Microsecond, 10*time.Millisecond),
		pace:    duration(rng, 20*time.Microsecond, 10*time.Millisecond),
		initial: 1e6 + rng.Uint64N(1e9), readTime: duration(rng, 50*time.Microsecond, 100*time.Millisecond),
	}
	switch rng.IntN(6) {
	case 0:
		w.wraps32, w.initial = true, 1<<32-rng.Uint64N(200)-1
	case 1:
		w.initial = -rng.Uint64N(200) - 1
	}
	switch rng.IntN(6) {
	case 0:
		w.delay = duration(rng, time.Millisecond, 1500*time.Millisecond)
	case 1:
		w.refresh = duration(rng, time.Millisecond, 1500*time.Millisecond)
	}
	switch rng.IntN(6) {
	case 0, 1:
		w.share = 0
	case 2:
		w.share = 0.2 + 0.5*rng.Float64()
	case 3:
		w.jobs = 2 + rng.Uint64N(3)
	}
	if w.share == 1 {
		w.count(w.jobs) // the provider has just tried out the probe's key
	}
	return w
}

func (w *world) truth() Verdict {
	switch w.share {
	case 0:
		return Software
	case 1:
		return Hardware
	}
	return Partial
}
