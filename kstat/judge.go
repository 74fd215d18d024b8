package kstat

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// judge returns a verdict as soon as the readings warrant one.
func (t *trial) judge() (Verdict, string) {
	if verdict := t.refute(); verdict != Unknown {
		return verdict, ShortfallReason(t.first.Name, t.rise, t.sent)
	}
	m := t.models[0]
	low, high := m.slope-3*m.slopeErr, m.slope+3*m.slopeErr
	if t.purse*falsePositiveBound >= 1 && t.countsAll(m) {
		return Hardware, t.hardwareReason(m)
	}
	if !t.shortfallIsReal(m) {
		return Unknown, ""
	}
	switch {
	case high < 0.25 && low <= 0:
		return Software, fmt.Sprintf("%s rose only with other traffic, and ignored %d operations sent in %d bursts: %s",
			t.first.Name, t.sent, len(t.bursts), softwareAdvice)
	case high < fullShare && low > noShare && t.purse >= 100:
		return Partial, fmt.Sprintf("%s followed only about %.0f%% of %d operations: %s",
			t.first.Name, 100*m.slope, t.sent, partialAdvice)
	}
	return Unknown, ""
}

// countsAll reports whether the counter, which follows the work, follows all of it.
func (t *trial) countsAll(m model) bool {
	const clearlyMost = 0.8
	if m.slope < fullShare || float64(t.rise)-t.heldBack() < fullShare*float64(t.sent) {
		return false
	}
	precise := m.slope-3*m.slopeErr >= clearlyMost
	if !t.slow() {
		return precise
	}
	// Small bursts are often shown whole by a device that does only most of the work, which fools medians.
	slope, err := m.meanSlope(t.bursts)
	exact := !slices.ContainsFunc(t.bursts, func(w window) bool { return w.rise != w.sent })
	return exact && t.sent >= uint64(exactUnits*t.unit) || precise && slope >= fullShare && slope-3*err >= clearlyMost
}

// exactUnits is how much work, every unit of it shown in its own window, settles the share.
const exactUnits = 20

// refute needs no statistics: the counter has just been given all the time it
// could want, and its whole rise is still short of the work.
func (t *trial) refute() Verdict {
	if t.gaveUpAt != t.sent {
		return Unknown
	}
	likely, _ := t.slacks()
	verdict := likely.Refute(t.rise, t.sent)
	// A little of someone else's traffic would make Software look like Partial.
	if verdict == Partial && (t.idleRise > 0 || t.lag > patience(t.Lag)*3/4) {
		return Unknown
	}
	return verdict
}

// shortfallIsReal rules out the ways in which hardware can seem to ignore
// bursts: its counter is late or coarse, or they only displaced the daemon's other work.
func (t *trial) shortfallIsReal(m model) bool {
	if len(t.bursts) < 2*minBursts || t.probed.seconds < patience(t.Lag).Seconds() || t.crowded() || t.tooFine() {
		return false
	}
	// The idle rate was measured briefly, and its error grows with the probe.
	idleErr := m.noise / math.Sqrt(listenTime.Seconds()) * t.probed.seconds / t.probed.sent
	if math.Abs(t.longRunShare(m)-m.slope)+idleErr > 0.35 {
		return false
	}
	// Medians pass over a counter that shows everything in rare jumps.
	if t.probed.net(m.subtract) > m.rate*t.probed.seconds+(m.slope+0.35)*t.probed.sent {
		return false
	}
	return !slices.ContainsFunc(t.models[1:], func(rival model) bool {
		couldBeAll := rival.subtract&m.subtract == m.subtract && rival.slope+3*rival.slopeErr >= fullShare &&
			t.probed.net(rival.subtract) >= t.probed.sent/2
		return couldBeAll || rival.slope > m.slope+0.3 && rival.noise <= 2*m.noise+1
	})
}

// tooFine reports whether the bursts are small beside what the counter may be holding back.
func (t *trial) tooFine() bool {
	var sent float64
	for _, w := range t.bursts {
		sent += w.sent
	}
	likely, _ := t.slacks()
	if t.Step <= 1 {
		likely *= 4 // nothing has fitted the bursts, or the noise expected, to its steps
	}
	return sent < float64(likely)*float64(len(t.bursts))
}

// longRunShare is the rise per operation since the first one, beyond the idle
// rate. Lag does not hide work from it, but a change in the background fools it.
func (t *trial) longRunShare(m model) float64 {
	return (t.probed.net(m.subtract) - t.idleRate(m.subtract)*t.probed.seconds) / t.probed.sent
}

// idleRate is the counter's rise per second before any work was sent.
func (t *trial) idleRate(subtract kinds) float64 {
	var all window
	for _, w := range t.idle {
		all.add(w)
	}
	return max(0, all.net(subtract)/all.seconds)
}

// quiet reports whether the counter stood still before any work was sent, but
// for what a provider does to try out the probe's key.
func (t *trial) quiet() bool {
	// A coarse counter can stand still that long under the daemon's other work.
	return t.idleRise <= strays && (t.Step <= 1 || t.probed.active() == 0)
}

// addsUp reports whether the whole rise is a multiple of the work sent.
func (t *trial) addsUp() bool {
	held := uint64(t.heldBack())
	return t.sent > 0 && t.rise+held >= t.sent && (t.rise+held)%t.sent <= strays+2*held
}

// usualRate is the counter's recent rise per second, whatever caused it.
func (t *trial) usualRate() float64 {
	recent := t.idle
	if len(t.bursts) >= minBursts {
		recent = t.bursts[len(t.bursts)-minBursts:]
	}
	var usual model
	usual.fitRate(recent)
	return usual.rate
}

func (t *trial) hardwareReason(m model) string {
	reason := fmt.Sprintf("%s rose by %d for %d operations, in step with %d bursts of random size",
		t.first.Name, t.rise, t.sent, len(t.bursts))
	if m.slope >= 1.5 {
		reason += fmt.Sprintf(", at about %.0f jobs an operation", m.slope)
	}
	if m.subtract != 0 {
		reason += ", beside the daemon's other work"
	}
	if m.rate >= 1 {
		reason += fmt.Sprintf(", above a background of %.0f a second", m.rate)
	}
	if t.latest.sample.Total() < t.first.Total() {
		reason += " (it wrapped)"
	}
	return reason
}

// crowded reports whether the daemon's other work and the probe together account
// for the counter's whole rise, as on a saturated device that nobody else uses.
func (t *trial) crowded() bool {
	return slices.ContainsFunc(t.models, func(m model) bool {
		return m.subtract != 0 && math.Abs(t.probed.net(m.subtract)-t.probed.sent) <= min(t.probed.rise/20, t.probed.sent/2)
	})
}

// doubt explains why time ran out without a verdict.
func (t *trial) doubt() string {
	name, m := t.first.Name, t.models[0]
	unexplained := t.probed.net(m.subtract) - max(0, m.slope)*t.probed.sent
	step, _ := t.grain.steps()
	switch {
	case t.Step == 0 && !t.Exact && step > strays && t.quiet():
		return fmt.Sprintf("%s has shown only multiples of %d, so it may be holding work back: set counters.step to the number of operations that move it, or to 1 if each does",
			name, step)
	case t.lost > baseBudget/2:
		return fmt.Sprintf("the provider's speed varied too much to time bursts against %s: verify again when the machine is less busy", name)
	case t.quiet() && t.addsUp() && t.lag == t.Lag:
		return fmt.Sprintf("%s kept up with the work, but only %d bursts fitted in the time, too few to rule out chance: verify again when the machine is less busy",
			name, len(t.bursts))
	case t.quiet() && t.lag > t.Lag:
		return fmt.Sprintf("%s moved up to %s after the work, through lag or other traffic: set counters.lag if it is slow to update, or verify again when the device is quieter",
			name, t.lag.Round(10*time.Millisecond))
	case t.crowded():
		return fmt.Sprintf("%s rose by all the work that the daemon sent, but that work left no room for bursts to rule out chance: verify again when the provider is less busy", name)
	case len(t.models) > 1 && unexplained < t.probed.sent/4:
		return fmt.Sprintf("the daemon's other work drowned the probe on %s: verify again when the provider is less busy", name)
	case t.Weak:
		return fmt.Sprintf(weakReason, name)
	}
	return fmt.Sprintf("%s is drowned by other traffic, about %.0f a second against the probe's %.0f: verify again when the device is quieter, and set counters.lag if it is slow to update",
		name, max(t.idleRate(m.subtract), unexplained/t.probed.seconds), t.probed.sent/t.probed.seconds)
}
