package audit

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/kstat"
)

// maxOdd bounds the records of key sizes that callers can make up. Other work always has room.
const maxOdd = 256

// A record is what is known about one Work. watch.mu guards all but its atomics.
type record struct {
	work  Work
	gauge *gauge
	user  keyring.Account // who first asked the gate for it

	finding     kstat.Finding
	since       time.Time // of the verdict; zero before the first
	proved      time.Time // when a probe last found hardware
	wasHardware bool
	// lapsed is when hardware turned to unknown, while its grace period lasts.
	lapsed time.Time
	// pending is set while the verdict is unknown only until a probe ends.
	pending bool
	// blind is set while the verdict is unknown only for want of a reading.
	blind bool

	// What real traffic has shown.
	usedAt time.Time // when it was made, or last had work
	ledger ledger
	// doubted is set from a shortfall that may be this work's until a probe has settled it.
	doubted bool
	// refuted is set while the verdict rests on real traffic alone, so that another key's probe cannot change it.
	refuted bool
	// covered is set if the counter has had room for the work since then.
	covered bool
	// relapses counts the refutations that followed a probe's lifting of one.
	relapses int

	plan

	// refusal is the gate's answer, and nil while it is open.
	refusal atomic.Pointer[error]
	// asked is set by the gate, for any request since the last probe.
	asked atomic.Bool
}

// recordFor returns work's record, making one whose probe is due if need be.
// It returns nil if the work has no counter. w.mu is held.
func (w *watch) recordFor(work Work, user keyring.Account, when urgency) *record {
	if r := w.records[work]; r != nil {
		return r
	}
	g := w.gauges[work.stat()]
	if g == nil || !work.valid() {
		return nil
	}
	if work.odd() {
		w.makeRoom()
	}
	r := &record{work: work, gauge: g, user: user, usedAt: time.Now(), finding: unknown(errors.New("its first probe is under way")), pending: true}
	r.refusal.Store(&errPending)
	w.index.Lock()
	w.records[work] = r
	w.index.Unlock()
	w.schedule(r, when)
	return r
}

// makeRoom forgets an odd key size if there are too many. The user who has the
// most loses one: an unproved one if there is any, and the one idle for longest.
func (w *watch) makeRoom() {
	var odd []*record
	held := map[keyring.Account]int{}
	for work, r := range w.records {
		if work.odd() {
			odd, held[r.user] = append(odd, r), held[r.user]+1
		}
	}
	if len(odd) < maxOdd {
		return
	}
	victim := odd[0]
	for _, r := range odd[1:] {
		switch {
		case held[r.user] != held[victim.user]:
			if held[r.user] > held[victim.user] {
				victim = r
			}
		case r.wasHardware != victim.wasHardware:
			if victim.wasHardware {
				victim = r
			}
		case r.usedAt.Before(victim.usedAt):
			victim = r
		}
	}
	w.forget(victim)
}

func (w *watch) forget(r *record) {
	w.answer(r, errPending)
	w.index.Lock()
	defer w.index.Unlock()
	delete(w.records, r.work)
}

// forgetGoneKeys drops the records of keys that were removed or replaced. w.mu is held.
func (w *watch) forgetGoneKeys() {
	for work, r := range w.records {
		if work.stored() && w.provider.Presence(work.Key) == keyring.Gone {
			w.forget(r)
		}
	}
}

// judge sets a verdict, and logs it if it is a change. w.mu is held.
func (w *watch) judge(r *record, f kstat.Finding) {
	was := r.finding.Verdict
	first := r.since.IsZero()
	r.finding, r.blind, r.pending = f, false, false
	switch {
	case f.Verdict != kstat.Unknown:
		r.lapsed = time.Time{}
	case was == kstat.Hardware:
		r.lapsed = time.Now()
	}
	if first || was != f.Verdict {
		r.since, r.tries = time.Now(), 0
		level, fields := hclog.Info, append(r.logFields(), "verdict", string(f.Verdict))
		if f.Verdict != kstat.Hardware {
			level = hclog.Warn
		}
		if !first {
			fields = append(fields, "was", string(was))
		}
		w.log.Log(level, "verdict changed", append(fields, "reason", w.labelled(f.Reason))...)
	}
	r.wasHardware = r.wasHardware || f.Verdict == kstat.Hardware
	w.publish(r)
}

func (r *record) logFields() []any {
	fields := []any{"algorithm", r.work.Kind.String()}
	if r.work.stored() {
		fields = append(fields, "key", r.work.Key.Name)
	}
	return fields
}

// An outcome is a probe's finding, and how much it says about real traffic.
type outcome struct {
	kstat.Finding
	// own is set if the probe was like the real work: with its keys, and not of a length of its own choosing.
	own    bool
	asked  bool // by an operator
	took   time.Duration
	afresh int // the plan's, when it began
}

// remember weighs a probe's outcome against the standing verdict, and returns the verdict that then stands.
func (w *watch) remember(work Work, user keyring.Account, o outcome) kstat.Finding {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.recordFor(work, user, soon)
	if r == nil {
		return o.Finding
	}
	if o.Verdict == kstat.Hardware {
		r.gauge.lag, r.gauge.prompt, r.gauge.jobs = max(o.Lag, leastLag), o.Lag == 0, max(r.gauge.jobs, o.Share)
		if o.afresh != r.afresh { // its evidence is from before a shortfall or a recovery
			w.schedule(r, soon)
			return r.finding
		}
	}
	if o.Drowned && !o.Crowded && o.Background >= 1 { // a coarse counter makes our own work look like background
		w.noteForeign(r.gauge, o.Background)
	}
	stands := w.stands(r, o)
	switch {
	case stands:
	case o.Verdict == kstat.Hardware:
		if r.refuted {
			r.relapses++
		} else if r.finding.Verdict == kstat.Hardware && time.Since(r.since) >= w.settings.Recheck {
			r.relapses = 0
		}
		if r.finding.Verdict != kstat.Hardware && !r.since.IsZero() {
			r.ledger = ledger{} // what it owed is what the last verdict was for
		}
		r.refuted, r.proved = false, time.Now()
		w.judge(r, o.Finding)
	default:
		// Once a throwaway key misses the device too, one that reaches it again is news.
		r.refuted = o.own && !work.stored() && o.Verdict != kstat.Unknown
		w.judge(r, o.Finding)
	}
	r.doubted, r.covered = r.doubted && r.finding.Verdict == kstat.Unknown, false
	r.asked.Store(false)
	w.planNext(r, o, stands)
	for _, sibling := range w.family.Load().watches {
		signal(sibling.probed)
	}
	return r.finding
}

// stands reports whether the standing verdict knows better than a probe.
func (w *watch) stands(r *record, o outcome) bool {
	switch {
	case o.Verdict == kstat.Unknown && r.finding.Verdict == kstat.Hardware:
		// A device must not lose its verdict for being at full load, or for being shared as the operator said.
		watched := w.settings.Continuous && !r.gauge.Weak && !r.ledger.short() && !r.gauge.joint.short()
		return o.Crowded && !r.doubted || o.Drowned && r.gauge.Shared && watched
	case !r.refuted:
		return false
	case o.Verdict == kstat.Hardware:
		// Bulk work that the gate refuses can never show that it has changed, so there the operator decides.
		lifted := o.own || r.covered && o.Background < 1 || o.asked && r.work.bulk() && w.settings.RequireHardware
		return !lifted
	}
	return o.Verdict == kstat.Unknown
}
