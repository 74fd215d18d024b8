package audit

import (
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/kstat"
)

// minSample is the least traffic that can change a verdict without a probe.
const minSample = 16

// promptLag is the most lag in a counter that is taken to show a probe's work as it is done.
const promptLag = 500 * time.Millisecond

// An account is a counter's rise since it last covered some work. It starts
// afresh whenever the counter has caught up, so healthy hours earn no credit,
// while a shortfall adds up until it is larger than any lag or step.
type account struct {
	open     bool
	rise     uint64
	inFlight uint64    // at its start
	shortAt  time.Time // since when it has certainly been short
	// tolerance, if set, is the share of callers' work that may be missed, in place of the usual tenth.
	tolerance float64
}

// missed is [balance.missed] with the account's tolerance, which counts only a deficit of at least least.
func (a *account) missed(b balance, slack, least uint64) bool {
	deficit := since(a.rise+slack, b.total())
	return b.missed(a.rise, slack) || a.tolerance > 0 && deficit >= least && float64(deficit) > a.tolerance*float64(b.callers)
}

func (a *account) short() bool { return !a.shortAt.IsZero() }

// A balance is the work that an account's rise has to cover. Probes are apart
// from callers' work, so that they cannot dilute its shortfall.
type balance struct{ callers, probes uint64 }

func balanceOf(from, to engine.Count) balance {
	return balance{since(from.Callers, to.Callers), since(from.Probes+from.Audited, to.Probes+to.Audited)}
}

func (b balance) total() uint64 { return b.callers + b.probes }

// missed reports whether a rise is short of the work, whatever slack hides.
func (b balance) missed(rise, slack uint64) bool {
	return kstat.Refute(since(b.probes, rise+slack), b.callers) != kstat.Unknown
}

// finding words a rise that missed the work.
func (b balance) finding(counter string, rise uint64) kstat.Finding {
	// Nobody knows how many of the probes meanwhile reached the device, so they count like the rest.
	b.callers += b.probes
	f := kstat.Finding{Verdict: kstat.Partial, Counter: counter, Reason: kstat.ShortfallReason(counter, rise, b.callers), Share: float64(rise) / float64(b.callers)}
	if kstat.Refute(rise, b.callers) == kstat.Software {
		f.Verdict = kstat.Software
	}
	return f
}

// A comparison is the latest interval, as one counter saw it.
type comparison struct {
	gauge     *gauge
	counter   string // as the reading names it
	last, now *mark
	settled   *mark // the counter has had time to show its early tallies
	rise      uint64
	slack     uint64
	lasting   time.Duration // see [watch.lasting]
}

// due returns the work that the reading had to show. A probe's burst can outweigh
// seconds of real traffic, so a prompt counter is given no time for that.
func (c *comparison) due(e entry) engine.Count {
	count := c.settled.early[e]
	if eve := c.now.eve[e]; c.gauge.prompt {
		count.Probes, count.Audited = eve.Probes, eve.Audited
	}
	return count
}

// firm keeps the probes that a shortfall has started from covering for it. Their
// latest operations are not due yet, but the counter may already show them.
func (c *comparison) firm(a *account, all, due balance) balance {
	if a.short() && !c.gauge.prompt && c.gauge.lag <= promptLag {
		due.probes = all.probes
	}
	return due
}

// enter adds the interval to an account, whose work is all at the end of the
// interval and due of it when the counter had to show it. It reports whether to start afresh.
func (c *comparison) enter(a *account, all, due balance) (caughtUp bool) {
	a.rise += c.rise
	switch {
	case !a.missed(due, c.slack+a.inFlight, minSample):
		a.shortAt = time.Time{}
		return !a.missed(all, 0, 1)
	case !a.short():
		a.shortAt = c.now.readAt
	}
	return false
}

func (c *comparison) confirms(a *account, due balance) bool {
	return a.short() && due.callers >= minSample+a.inFlight && c.now.readAt.Sub(a.shortAt) >= c.lasting
}

// A ledger is the account of one record's own work. Other traffic can only add
// to the rise, so a shortfall here is certainly that work's.
type ledger struct {
	account
	from engine.Count
	// These two are from when it became short, which leaves out an interval that began well.
	shortFrom engine.Count
	shortRise uint64
}

func newLedger(m *mark, e entry) ledger {
	return ledger{account: account{open: true, inFlight: m.running}, from: m.late[e]}
}

// audit enters the interval in r's ledger, and acts on a shortfall. w.mu is held.
func (w *watch) audit(r *record, c *comparison) {
	l, e := &r.ledger, entry{w, r.work}
	if !l.open {
		if *l = newLedger(c.last, e); !r.since.IsZero() { // the interval is partly from before its verdict
			*l = newLedger(c.now, e)
			return
		}
	}
	wasShort, all := l.short(), balanceOf(l.from, c.now.late[e])
	due := c.firm(&l.account, all, balanceOf(l.from, c.due(e)))
	if c.enter(&l.account, all, due) {
		*l = newLedger(c.now, e)
		return
	}
	if l.short() && !wasShort {
		l.shortFrom, l.shortRise = c.now.late[e], l.rise
		w.doubt(r)
	}
	if !c.confirms(&l.account, due) {
		return
	}
	f := due.finding(c.counter, l.rise)
	if lately, rise := balanceOf(l.shortFrom, c.settled.early[e]), l.rise-l.shortRise; lately.callers >= minSample && lately.missed(rise, c.slack) {
		f = lately.finding(c.counter, rise)
	}
	f.Reason += c.gauge.Caveat(due.total())
	*l = newLedger(c.now, e)
	if r.finding.Verdict != kstat.Software || due.probes == 0 { // or the rise could be the probes' alone
		w.overrule(r, f)
	}
}

// doubt has hardware probed at once, however well its earlier probes went.
func (w *watch) doubt(r *record) {
	if r.finding.Verdict == kstat.Hardware || r.pending {
		r.doubted = true
		w.startAfresh(r, urgent)
	}
}

// overrule sets the verdict that real traffic has proved.
func (w *watch) overrule(r *record, f kstat.Finding) {
	f.Reason += smallBuffers(r.work.Kind)
	switch was := r.finding.Verdict; {
	case was == kstat.Hardware || was == kstat.Unknown:
		r.refuted = true
		w.judge(r, f)
		// A probe shows whether the fault has passed, or is the device's and not some key's.
		if r.retryAt = time.Now().Add(doubled(2*w.settings.Interval, r.relapses, w.settings.Recheck)); r.relapses == 0 {
			w.schedule(r, soon)
		}
	case f.Verdict == kstat.Software && was == kstat.Partial, f.Verdict == kstat.Partial && (r.refuted || was == kstat.Partial):
		w.judge(r, f)
	}
	r.covered = false
}

// smallBuffers explains how real traffic can miss a device that a probe reaches.
func smallBuffers(kind Kind) string {
	if kind.Bits != 0 {
		return ""
	}
	return " (some drivers keep buffers under 512 bytes in software)"
}
