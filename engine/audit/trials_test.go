package audit

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/p11accel/p11accel/kstat"
)

// A trial is a seeded story on a simulated clock: some keys on some providers
// with one counter do their work, and then one key's work leaves the device.
type trial struct {
	*testing.T
	rng      *rand.Rand
	settings Settings
	counter  *fakeCounter
	auditor  *Auditor
	streams  []*stream
	foreign  float64 // a second
	period   time.Duration
}

// A stream is one Work's traffic on one card.
type stream struct {
	card   *fakeCard
	work   Work
	key    *fakeKey
	rate   float64 // a second
	owed   float64
	faulty bool
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func newTrial(t *testing.T, seed uint64) *trial {
	rng := rand.New(rand.NewPCG(seed, 0x6175646974))
	r := &trial{T: t, rng: rng, counter: &fakeCounter{t: t, inMemory: true, counted: map[string]uint64{}, step: 1}}
	r.settings = Settings{Continuous: true, Interval: pick(rng, 2*time.Second, 5*time.Second), Recheck: 10 * time.Minute, Grace: time.Minute}
	r.settings.RequireHardware, r.period = rng.IntN(2) == 0, 100*time.Millisecond
	switch rng.IntN(6) {
	case 0:
		r.counter.step = pick[uint64](rng, 5, 8)
		r.counter.spec.Step = int(r.counter.step)
	case 1:
		r.counter.spec.Shared, r.settings.Recheck = true, 20*time.Second
		r.foreign = pick(rng, 5.0, 100, 3000)
	}
	for _, name := range []string{"a", "b"}[:1+rng.IntN(2)] {
		card := r.counter.card(name)
		card.took = 8 * time.Millisecond
		r.add(card, rng.IntN(2) == 0)
		if len(r.streams) == 1 && rng.IntN(2) == 0 {
			r.add(card, true)
		}
	}
	return r
}

func (r *trial) add(card *fakeCard, stored bool) {
	s := &stream{card: card, work: handedOver, key: &fakeKey{}, rate: 40 + 40*r.rng.Float64()}
	if stored {
		s.work = card.store(fmt.Sprint("key", len(r.streams)), false)
		s.key = card.stored[s.work.Key.Name]
	} else {
		card.callers = s.key
	}
	r.streams = append(r.streams, s)
}

// serve sends traffic until done says so or the time is up, and reports which.
func (r *trial) serve(d time.Duration, done func() bool) bool {
	for end := time.Now().Add(d); time.Now().Before(end); {
		time.Sleep(time.Duration((0.5 + r.rng.Float64()) * float64(r.period)))
		for _, s := range r.streams {
			s.owed += s.rate * r.period.Seconds()
			n := uint64(s.owed)
			if s.owed -= float64(n); !r.settings.RequireHardware || s.card.admit(r.auditor, s.work) == nil {
				s.card.call(s.work, 0, n)
			}
		}
		if done() {
			return true
		}
	}
	return false
}

func (r *trial) all(faulty bool, test func(kstat.Verdict) bool) bool {
	for _, s := range r.streams {
		if s.faulty == faulty && !test(s.card.verdict(r.auditor, s.work).Verdict) {
			return false
		}
	}
	return true
}

func isHardware(v kstat.Verdict) bool  { return v == kstat.Hardware }
func notHardware(v kstat.Verdict) bool { return v != kstat.Hardware }
func isShort(v kstat.Verdict) bool     { return v == kstat.Software || v == kstat.Partial }

// fail takes one key's work off the device, or most of one card's. It returns how much work a second that is.
func (r *trial) fail() (missed float64) {
	victim, share := pick(r.rng, r.streams...), pick(r.rng, 0, 0, 0.2, 0.4)
	wholeCard := share > 0 || r.rng.IntN(2) == 0
	r.counter.set(func() {
		if victim.key.software = !wholeCard; wholeCard {
			victim.card.share = share
		}
	})
	for _, s := range r.streams {
		if s.faulty = s == victim || wholeCard && s.card == victim.card; s.faulty {
			missed += s.rate * (1 - share)
		}
	}
	return missed
}

func (r *trial) run(seed uint64) {
	// A key that callers hand over is known only by its traffic, so it is not one that starts in software.
	fromStart := r.rng.IntN(4) == 0 && r.streams[0].work.stored()
	if fromStart {
		r.streams[0].faulty, r.streams[0].key.software = true, true
	}
	afterHours := seed%200 == 0 && r.foreign == 0 && !fromStart
	if afterHours {
		r.settings.RequireHardware, r.settings.Interval = false, 30*time.Second
		r.period = time.Second
	}
	first, siblings := r.streams[0].card, []*fakeCard{}
	if last := r.streams[len(r.streams)-1].card; last != first {
		siblings = append(siblings, last)
	}
	r.auditor = first.auditedFrom(seed, r.settings, siblings...)
	if fromStart {
		if r.foreign > 0 {
			r.counter.foreign(seed, r.foreign, r.period)
		}
		if r.serve(4*r.settings.Interval, func() bool { return !r.all(true, notHardware) }) {
			r.Errorf("seed %d: a key that never reached the device was called hardware", seed)
		}
		return
	}
	if !r.serve(10*time.Minute, func() bool { return r.all(false, isHardware) }) {
		r.Fatalf("seed %d: a healthy device never qualified", seed)
	}
	if r.foreign > 0 {
		r.counter.foreign(seed, r.foreign, r.period)
	}
	healthy := time.Duration(r.rng.Float64() * float64(2*r.settings.Interval))
	if afterHours {
		healthy += 3 * time.Hour
	}
	if r.serve(healthy, func() bool { return !r.all(false, func(v kstat.Verdict) bool { return !isShort(v) }) }) {
		r.Fatalf("seed %d: a healthy device was found short", seed)
	}
	r.awaitNotice(seed, r.fail())
}

func (r *trial) awaitNotice(seed uint64, missed float64) {
	noticed := func() bool { return r.all(true, notHardware) }
	// Other people's traffic that covers for ours hides a stop until it pauses, or a recheck gets through.
	if r.foreign > missed/8 {
		r.serve(r.settings.Interval, noticed)
		r.counter.quieten()
	}
	// The tolerance is for the test's own steps, and for the time that a reading is given.
	limit := 3*r.settings.Interval + 4*r.period
	if !r.serve(limit, noticed) {
		r.Fatalf("seed %d: %s after a stop, its work was still called hardware", seed, limit)
	}
	if r.serve(2*r.settings.Interval, func() bool { return !noticed() }) {
		r.Errorf("seed %d: work that had left the device was called hardware again", seed)
	}
}

func TestTrials(t *testing.T) {
	for seed := range uint64(trials) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { newTrial(t, seed).run(seed) })
		})
	}
}
