package audit

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/p11accel/p11accel/kstat"
)

// mostSuspects is how many of a shortfall's possible causes are probed at a time.
const mostSuspects = 8

// leastTolerance is the share of a sum that may always be missed, however small the least of its parts.
const leastTolerance = 0.01

// A member is a record of any provider of the family, as another's audit sees it.
type member struct {
	entry
	verdict kstat.Verdict
	weight  float64 // how much of its work the counter should show
	busy    bool    // a probe of it is due
	held    bool    // it was hardware until just now, and waits for that probe
	first   bool    // it waits for its first
	// sent is its work in the joint ledger, and callers their part of that.
	sent, callers uint64
}

func (f *family) members() (members []member) {
	for _, w := range f.watches {
		w.mu.Lock()
		for work, r := range w.records {
			m := member{entry: entry{w, work}, verdict: r.finding.Verdict, weight: 1, busy: r.due > routine}
			m.held, m.first = r.pending && r.wasHardware, r.since.IsZero()
			switch m.verdict {
			case kstat.Software:
				m.weight = 0
			case kstat.Partial:
				m.weight = min(max(0, r.finding.Share), 1)
			case kstat.Hardware, kstat.Unknown:
			}
			members = append(members, m)
		}
		w.mu.Unlock()
	}
	return members
}

// A jointLedger is the account of all the work that should move a counter, so
// that no key, size or provider covers for another. It takes probes to say whose a shortfall is.
type jointLedger struct {
	account
	from    *mark
	weights map[entry]float64 // the least that each has had since then
	probed  map[Work]bool     // for this shortfall
	// again is set if the probes found nothing, and the account started afresh.
	again bool
}

func newJointLedger(m *mark) jointLedger {
	return jointLedger{account: account{open: true, inFlight: m.running}, from: m, weights: map[entry]float64{}, probed: map[Work]bool{}}
}

// A sum is the work in a joint ledger, at the end of an interval and when the counter had to show it.
type sum struct{ all, due balance }

// sum adds up the members' work, and returns those that had some, the busiest first.
// Probes of work that has neither a verdict nor callers may rightly miss the device, and are apart.
func (l *jointLedger) sum(members []member, c *comparison) (owed, unproved sum, active []member) {
	add := func(total *balance, b balance, weight float64) {
		total.callers += uint64(weight * float64(b.callers))
		if weight == 1 {
			total.probes += b.probes
		}
	}
	for _, m := range members {
		if least, ok := l.weights[m.entry]; ok {
			m.weight = min(m.weight, least)
		}
		l.weights[m.entry] = m.weight
		from := l.from.late[m.entry]
		all, due := balanceOf(from, c.now.late[m.entry]), balanceOf(from, c.due(m.entry))
		if all.callers == 0 && m.verdict != kstat.Hardware {
			add(&unproved.all, all, m.weight)
			add(&unproved.due, due, m.weight)
			continue
		}
		add(&owed.all, all, m.weight)
		if add(&owed.due, due, m.weight); m.weight > 0 && due != (balance{}) {
			m.sent, m.callers = due.total(), due.callers
			active = append(active, m)
		}
	}
	slices.SortFunc(active, func(a, b member) int {
		return cmp.Or(cmp.Compare(b.sent, a.sent), cmp.Compare(a.watch.name, b.watch.name), a.compare(b.Work))
	})
	return owed, unproved, active
}

// toleranceFor lets a sum miss a tenth of its least part, since a tenth of the
// whole could be all of a quiet key's work. It is zero unless each part should be counted one for one.
func toleranceFor(active []member, due balance, leak float64) float64 {
	least := due.callers
	for _, m := range active {
		if m.bulk() || m.weight < 1 {
			return 0
		}
		if m.callers > 0 {
			least = min(least, m.callers)
		}
	}
	if least == due.callers {
		return 0
	}
	return max(leastTolerance, 2*leak, 0.1*float64(least)/float64(due.callers))
}

// stray is the most that a counter may rise beyond the work, when these probes miss the device.
func (c *comparison) stray(probes uint64) uint64 {
	late := probes / 5 // earlier work that it has only now shown
	if c.gauge.prompt {
		late = probes / 20
	}
	return late + c.slack + housekeeping/2
}

// exclusive reports whether a counter is known to rise once for each of the daemon's operations, and for nothing else.
func (w *watch) exclusive(g *gauge, members []member) bool {
	foreign := g.Shared || !w.foreign.Seen.IsZero() && time.Since(w.foreign.Seen) < foreignMemory
	return !foreign && g.lag <= promptLag && g.jobs < 1.5 && !slices.ContainsFunc(members, func(m member) bool { return m.bulk() })
}

// auditJointly enters the interval in a counter's joint ledger, and acts on
// this provider's part in a shortfall. Its siblings do the same. w.mu is held.
func (w *watch) auditJointly(members []member, c *comparison) {
	l := &c.gauge.joint
	if !l.open {
		*l = newJointLedger(c.last)
	}
	owed, unproved, suspects := l.sum(members, c)
	all, due, exclusive := owed.all, owed.due, w.exclusive(c.gauge, members)
	// A rise well beyond the rest shows that those probes do reach the device. Then they are owed too, or they would cover for a stop.
	probing := exclusive && unproved.all.probes > 0 && l.rise+c.rise > all.total()+c.stray(unproved.all.probes)
	if probing {
		all.probes, due.probes = all.probes+unproved.all.probes, due.probes+unproved.due.probes
	}
	l.tolerance = toleranceFor(suspects, due, c.gauge.leak)
	if due = c.firm(&l.account, all, due); c.enter(&l.account, all, due) {
		if all.callers > 0 || !l.again {
			*l = newJointLedger(c.now)
		}
		return
	}
	if !l.short() || len(suspects) < 2 && !probing { // one alone is for its own ledger
		return
	}
	deficit := due.total() - l.rise
	likely := likeliest(suspects, deficit, exclusive)
	if !slices.ContainsFunc(likely, func(m member) bool { return !m.first || m.odd() }) {
		return // new work explains it, and is about to be probed
	}
	busy := slices.ContainsFunc(suspects, func(m member) bool { return m.busy && m.watch == w && l.probed[m.Work] })
	if !busy && w.probeSuspects(l, suspects, deficit) {
		busy = true
	}
	if !c.confirms(&l.account, due) {
		return
	}
	switch {
	case busy:
		w.hold(l, likely, fmt.Errorf("%s rose by only %d for %d operations that this work was among, and a probe is finding out whose were missed",
			c.counter, l.rise, due.total()))
	case slices.ContainsFunc(suspects, func(m member) bool { return m.busy && m.watch != w }):
	case !l.again: // perhaps it has passed
		probed := l.probed
		*l = newJointLedger(c.now)
		l.probed, l.again = probed, true
	case !owed.due.missed(l.rise, c.slack+l.inFlight): // too little to condemn work whose probes went well
		if !probing {
			c.gauge.leak = max(c.gauge.leak, float64(deficit)/float64(due.callers))
		}
		*l = newJointLedger(c.now)
	default:
		w.blame(likely, deficit, c)
		*l = newJointLedger(c.now)
	}
}

// probeSuspects doubts the busiest of this provider's suspects that have not
// been probed yet, or all if those could not explain the deficit. It reports whether there were any.
func (w *watch) probeSuspects(l *jointLedger, suspects []member, deficit uint64) bool {
	var n int
	var sent uint64
	for _, m := range suspects {
		r := w.records[m.Work]
		if m.watch != w || r == nil || l.probed[m.Work] || r.finding.Verdict != kstat.Hardware && !r.pending {
			continue
		}
		if n >= mostSuspects && sent >= deficit {
			break
		}
		l.probed[m.Work], n, sent = true, n+1, sent+m.sent
		w.doubt(r)
	}
	return n > 0
}

// likeliest returns the suspects that best explain a deficit: work that was
// never proved, or else bulk work, whose small buffers no probe is like. On an
// exclusive counter, work that stays in software would be missed whole, and so explains no smaller deficit.
func likeliest(suspects []member, deficit uint64, exclusive bool) []member {
	for _, likely := range []func(member) bool{
		func(m member) bool {
			return m.verdict != kstat.Hardware && !m.held && (!exclusive || m.weight < 1 || m.sent <= deficit+deficit/2+minSample)
		},
		func(m member) bool { return m.bulk() },
	} {
		chosen := slices.DeleteFunc(slices.Clone(suspects), func(m member) bool { return !likely(m) })
		if kstat.Refute(sentBy(chosen), deficit) == kstat.Unknown {
			return chosen
		}
	}
	return suspects
}

func sentBy(members []member) (sent uint64) {
	for _, m := range members {
		sent += m.sent
	}
	return sent
}

// hold takes hardware from suspects until their probes end, with no grace: some of that work is in software.
func (w *watch) hold(l *jointLedger, suspects []member, why error) {
	for _, m := range suspects {
		if r := w.records[m.Work]; m.watch == w && r != nil && r.doubted && l.probed[m.Work] && r.finding.Verdict == kstat.Hardware {
			w.judge(r, unknown(why))
			r.pending, r.lapsed = true, time.Time{}
			w.publish(r)
		}
	}
}

// blame gives a shortfall that no probe could place to the work that is left.
func (w *watch) blame(suspects []member, deficit uint64, c *comparison) {
	sent := sentBy(suspects)
	f := balance{callers: sent}.finding(c.counter, since(deficit, sent))
	f.Reason = "besides the other work that it counts, " + f.Reason
	for _, m := range suspects {
		if r := w.records[m.Work]; m.watch == w && r != nil {
			w.overrule(r, f)
		}
	}
}
