package kstat

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// An experiment has these stages, and the functions below follow them:
//
//  1. listen reads the idle counter, to learn its background rate and noise.
//  2. pilot sends a little work, to learn the provider's speed, and outrun
//     more if the counter may be published in steps (see coarse.go).
//  3. chase waits for a counter that is behind, to learn its lag. One that
//     never catches up settles the matter, as Software or Partial.
//  4. burst sends work of random size at a random time and bets on the
//     counter (see evidence.go), until judge is sure or time is up.
const (
	listenTime   = 200 * time.Millisecond
	listenReads  = 8
	pilotTime    = 350 * time.Millisecond
	pilotLargest = 64
	// basePatience is the longest lag that is found without being configured.
	basePatience = 2 * time.Second
	// baseBudget is the time that an experiment may take, unless its counter or
	// provider is so slow that the bursts need more.
	baseBudget = 4 * time.Second
	// burstTime is about the longest that a burst keeps the provider busy.
	burstTime = 150 * time.Millisecond
	// slack absorbs the scheduler's delays.
	slack        = 15 * time.Millisecond
	maxBursts    = 60
	usualLargest = 40
	// slowPace is the time per operation beyond which baseBudget may not do.
	slowPace = 16 * time.Millisecond
	// strays is how many jobs loading a key may add to a counter that lags.
	strays = 4
	// clearance is how many times the noise the largest burst should be.
	clearance = 24
	// A slow proof goes on while it is getting somewhere, up to longestProof,
	// or for a coarse counter under [Experiment.Brief] up to briefProof.
	briefProof, longestProof = 40 * time.Second, 10 * time.Minute
	// freeBursts are played on a slow provider whatever they win. After that the last lookBack must have won.
	freeBursts, lookBack = 12, 6
)

// Progress is how far an experiment has got.
type Progress struct {
	Operations uint64 `json:"operations"`
	// Evidence runs from 0 to the 1 that Hardware needs.
	Evidence float64 `json:"evidence"`
	// Slow is set once the experiment is known to need more than the usual few seconds.
	Slow bool `json:"slow"`
}

func (p Progress) String() string {
	return fmt.Sprintf("%d operations, %.0f%% of the evidence", p.Operations, 100*p.Evidence)
}

// An Experiment finds out whether known work moves a counter.
type Experiment struct {
	// Read reads the counter.
	Read func(ctx context.Context) (Sample, error)
	// Work does n operations, and returns when all are done.
	Work func(ctx context.Context, n int) error
	// Others, if set, returns running totals of the daemon's other work that the
	// counter may count, one for each kind. A kind keeps its place in the list.
	Others func() []uint64
	// These are the [Counter]'s.
	Weak, Exact bool
	Lag         time.Duration
	Step        uint64
	// Brief gives up on a coarse counter that would keep someone waiting for minutes.
	Brief bool
	// Report, if set, hears of the progress after each batch of work.
	Report func(Progress)

	// Clock and Rand replace the real ones in tests.
	Clock Clock
	Rand  *rand.Rand
}

// Run gives a verdict. Whatever goes wrong makes it Unknown, with the cause.
func (e Experiment) Run(ctx context.Context) Finding {
	if e.Clock == nil {
		e.Clock = realClock{}
	}
	if e.Rand == nil {
		// The bound holds only if nobody else can predict the bursts.
		var seed [32]byte
		_, _ = cryptorand.Read(seed[:]) // never fails
		e.Rand = rand.New(rand.NewChaCha8(seed))
	}
	t := &trial{Experiment: e, start: e.Clock.Now(), lag: e.Lag, trustedLag: e.Lag, purse: 1, guess: 1, margin: 1.5, unit: 1}
	verdict, reason, err := t.run(ctx)
	if err != nil {
		verdict, reason = Unknown, err.Error()
	}
	if e.Weak && (verdict == Software || verdict == Partial) {
		verdict, reason = Unknown, fmt.Sprintf(weakReason, t.first.Name)
	}
	if verdict == Software && !e.Exact {
		reason += t.grain.caveat(e.Step, t.sent)
	}
	f := Finding{Verdict: verdict, Reason: reason, Operations: t.sent, Counter: t.first.Name}
	switch likely, _ := t.slacks(); {
	case verdict == Hardware:
		f.Share, f.Lag = t.models[0].slope, t.wait()
	case verdict == Partial:
		f.Share = min(float64(t.rise)/float64(t.sent), t.models[0].slope)
	case verdict == Unknown && err == nil:
		f.Crowded, f.Drowned = t.crowded(), Refute(t.rise+uint64(likely), t.sent) == Unknown
	default:
		f.Crowded = errors.Is(err, errTooCoarse)
	}
	if len(t.first.Parts) > 0 {
		f.Before = new(t.first.Total())
	}
	if len(t.latest.sample.Parts) > 0 {
		f.After = new(t.latest.sample.Total())
	}
	if len(t.models) > 0 {
		f.Background = t.idleRate(t.models[0].subtract)
	}
	return f
}

// A trial is one run of an Experiment.
type trial struct {
	Experiment
	start time.Time

	first  Sample
	latest point
	grain  grain
	sent   uint64
	rise   uint64
	// idleRise is the part of rise that came before any work was sent.
	idleRise uint64

	idle, bursts []window
	// probed is everything since the first operation, as one window.
	probed window
	models []model // best first
	purse  float64
	purses []float64 // before each burst
	guess  float64   // the pilot's rise per operation

	readTime      time.Duration
	latency, pace time.Duration // a burst of n takes latency + n*pace
	largest       int           // the largest burst so far
	unit          int           // every burst is a multiple of it
	extra         time.Duration // granted to a slow provider or a coarse counter
	margin        float64       // how much longer than its burst a window is
	lag           time.Duration // configured or seen
	trustedLag    time.Duration // lag that is worth extra time
	padding       time.Duration // added to lag when bursts tell us nothing
	lost          time.Duration // spent on bursts that overran their windows
	// gaveUpAt is the work sent when the counter failed to catch up, if it has.
	gaveUpAt uint64
}

func (t *trial) run(ctx context.Context) (Verdict, string, error) {
	if err := t.listen(ctx); err != nil {
		return Unknown, "", err
	}
	if err := t.pilot(ctx); err != nil {
		return Unknown, "", err
	}
	for played, checkpoint := 0, t.purse; ; played++ {
		if verdict, reason := t.judge(); verdict != Unknown {
			return verdict, reason, nil
		}
		// Work that shows in the long run but not in its own window is either
		// late or drowned, and a longer window helps with both.
		if played > 0 && played%minBursts == 0 {
			if m := t.models[0]; t.purse < 2*checkpoint && t.longRunShare(m) > max(0.6, m.slope+0.3) {
				t.padding = max(2*t.padding, 4*slack)
			}
			checkpoint = t.purse
		}
		if played == 0 {
			if err := t.affordable(); err != nil {
				return Unknown, "", err
			}
		}
		draw, length := t.plan()
		if t.promising(played) && t.elapsed()+length < t.limit() {
			t.extra += length + t.readTime
		}
		if played == maxBursts || t.elapsed()+length+t.readTime > t.budget() {
			return Unknown, t.doubt(), nil
		}
		if err := t.burst(ctx, draw, length); err != nil {
			return Unknown, "", err
		}
	}
}

func (t *trial) listen(ctx context.Context) error {
	if _, err := t.observe(ctx); err != nil {
		return err
	}
	for len(t.idle) < listenReads && (len(t.idle) < 2 || t.elapsed() < 2*listenTime) {
		if err := t.Clock.Sleep(ctx, t.between(listenTime/listenReads/2, listenTime/listenReads*3/2)); err != nil {
			return err
		}
		w, err := t.observe(ctx)
		if err != nil {
			return err
		}
		t.idle = append(t.idle, w)
	}
	t.probed, t.idleRise = window{}, t.rise
	return nil
}

func (t *trial) pilot(ctx context.Context) error {
	var spent time.Duration
	for n := 1; n > t.largest && n <= pilotLargest; {
		took, err := t.work(ctx, n)
		if err != nil {
			return err
		}
		if n == 1 || took < t.latency {
			t.latency = took
		}
		t.pace = (took - t.latency) / time.Duration(max(1, n-1))
		spent += took
		switch {
		case n == 1:
			// It takes a second batch to tell latency from pace.
			n = min(4, 2+int(pilotTime/(2*took+1)))
		case t.latency > burstTime/4 && took < t.latency*3/2:
			n *= 4 // it works in parallel, and its pace shows only beyond that
		default:
			n = min(4*n, int((pilotTime-spent)/(t.pace+1)))
		}
	}
	if t.latency > burstTime {
		t.margin = 1.25 // the scheduler's delays are small beside such an operation
	}
	if err := t.settle(ctx); err != nil {
		return err
	}
	if t.chooseUnit(); t.quiet() {
		t.guess = max(1, math.Round((t.probed.rise-strays/2-t.heldBack())/t.probed.sent))
	}
	t.models = fitAll(t.idle, nil, t.guess, t.unit)
	return nil
}

// settle gives the counter every chance to show the pilot's work.
func (t *trial) settle(ctx context.Context) error {
	done := t.Clock.Now()
	w, err := t.observe(ctx)
	// What a late counter shows after the first round can raise a new doubt about its step.
	for round := 0; err == nil && round < 2; round++ {
		sent := t.sent
		if w, err = t.outrun(ctx, w); err != nil || round > 0 && t.sent == sent {
			break
		}
		if t.sent > sent {
			done, t.gaveUpAt = t.latest.at, 0
		}
		t.chooseUnit()
		rise := t.rise
		if w, err = t.chase(ctx, w, done); t.rise == rise {
			break
		}
	}
	return err
}

// chase reads the counter until the rise in w, the latest window, covers its
// work and has stopped, or until patience runs out. That work ended at done.
// It returns w with the late rise added.
func (t *trial) chase(ctx context.Context, w window, done time.Time) (window, error) {
	for moving := false; w.rise+t.heldBack() < fullShare*w.sent || moving && t.quiet(); {
		waited := t.latest.at.Sub(done)
		if waited >= patience(t.Lag) {
			t.gaveUpAt = t.sent
			break
		}
		if t.elapsed()+t.readTime > t.budget() {
			break
		}
		pause := slack + waited/8
		if moving {
			pause += burstTime / 2
		}
		if err := t.Clock.Sleep(ctx, min(pause, patience(t.Lag)-waited)); err != nil {
			return w, err
		}
		more, err := t.observe(ctx)
		if err != nil {
			return w, err
		}
		// Enough to cover the work many times over is someone else's.
		if moving = more.rise > 0 && w.rise < 8*w.sent; moving && t.quiet() {
			t.lag = max(t.lag, t.latest.at.Sub(done))
		}
		w.add(more)
	}
	// Someone else's traffic also comes late, but seldom adds up exactly.
	t.trustedLag = t.Lag
	if t.addsUp() {
		t.trustedLag = t.lag
	}
	return w, nil
}

// plan sizes the next burst to stand clear of the noise, and fixes the length
// of its window before the size is drawn.
func (t *trial) plan() (lottery, time.Duration) {
	busy := max(burstTime, t.wait()/2, t.latency)
	affordable := int(min(busy/(t.pace+1), time.Duration(4*max(t.largest, usualLargest*t.unit))))
	span := func(n int) time.Duration {
		return time.Duration(t.margin*float64(t.latency+time.Duration(n-1)*t.pace)) + slack + t.wait()
	}
	largest := usualLargest * t.unit
	for largest < affordable && float64(largest) < clearance*t.models[0].spread((span(largest)+t.readTime).Seconds()) {
		largest += largest / 4
	}
	// Where even the smallest bursts are slow, other work can still call for larger ones.
	least := 3 * t.unit
	if t.slow() && len(t.models) > 1 && t.unit > 1 {
		least = 11 * t.unit
	}
	largest = max(least, min(largest, affordable))
	length := span(largest)
	return newLottery(largest, t.unit), length + t.between(0, min(length/8, burstTime))
}

// wait is the time that a window leaves for the counter to catch up.
func (t *trial) wait() time.Duration { return t.lag*3/2 + t.padding }

// heldBack is the work that the counter is known to be able to hide.
func (t *trial) heldBack() float64 { return float64(t.unit - 1) }

func (t *trial) burst(ctx context.Context, draw lottery, length time.Duration) error {
	end := t.Clock.Now().Add(length)
	if err := t.Clock.Sleep(ctx, t.between(0, min(length/10, 2*slack))); err != nil {
		return err
	}
	n := t.Rand.IntN(draw.levels) * draw.step
	took, err := t.work(ctx, n)
	if err != nil {
		return err
	}
	if n > 2 {
		t.pace += (max(0, took-t.latency)/time.Duration(n-1) - t.pace) / 4
	}
	spare := end.Sub(t.Clock.Now())
	if err := t.Clock.Sleep(ctx, spare); err != nil {
		return err
	}
	w, err := t.observe(ctx)
	if err != nil {
		return err
	}

	// A burst that overran made its window longer, and a longer window holds more
	// of other people's traffic: that bet was not fair, and is forfeit.
	payout := 0.0
	if spare >= 0 {
		payout = draw.payout(w, t.models[0], t.usualRate())
	} else {
		t.margin = min(t.margin*1.4, 6)
		t.lost = min(t.lost+length-spare, baseBudget)
	}
	t.purses = append(t.purses, t.purse)
	t.purse *= 1 - stake + stake*payout
	t.report()

	if t.quiet() && t.gaveUpAt == 0 {
		if w, err = t.chase(ctx, w, end.Add(-spare)); err != nil {
			return err
		}
	}
	t.bursts = append(t.bursts, w)
	t.models = fitAll(t.idle, t.bursts, t.guess, t.unit)
	return nil
}

func (t *trial) work(ctx context.Context, n int) (time.Duration, error) {
	if n == 0 {
		return 0, nil
	}
	began := t.Clock.Now()
	if err := t.Work(ctx, n); err != nil {
		return 0, fmt.Errorf("the probe's work failed: %w", err)
	}
	t.sent += uint64(n)
	t.largest = max(t.largest, n)
	took := t.Clock.Now().Sub(began)
	t.report()
	return took, nil
}

func (t *trial) report() {
	if t.Report != nil {
		evidence := math.Log(t.purse) / -math.Log(falsePositiveBound)
		t.Report(Progress{Operations: t.sent, Evidence: min(max(0, evidence), 1), Slow: t.slow() || t.trustedLag > burstTime})
	}
}

func (t *trial) elapsed() time.Duration { return t.Clock.Now().Sub(t.start) }

func patience(lag time.Duration) time.Duration { return max(basePatience, lag*3/2) }

// budget allows for enough bursts, however slow each has to be.
func (t *trial) budget() time.Duration {
	overhead := t.readTime + (t.trustedLag+t.latency)*3/2
	return baseBudget + t.lost + t.extra + 16*max(0, overhead-burstTime)
}

// slow reports whether bursts have to be so small or so long that each proves little.
func (t *trial) slow() bool {
	return time.Duration(max(uint64(t.unit), t.Step))*t.pace > slowPace || t.latency > burstTime
}

// promising reports whether a slow experiment has earned the time for another burst.
func (t *trial) promising(played int) bool {
	return t.slow() && t.gaveUpAt == 0 && (played < freeBursts || t.purse > 2*t.purses[played-lookBack])
}

func (t *trial) limit() time.Duration {
	if t.Brief && t.Step > 1 {
		return briefProof
	}
	return longestProof
}

func (t *trial) between(low, high time.Duration) time.Duration {
	return low + time.Duration(t.Rand.Int64N(int64(high-low)+1))
}
