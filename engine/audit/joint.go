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

// A member is a record of any provider of the family, as another's audit sees it.
type member struct {
	entry
	verdict kstat.Verdict
	weight  float64 // how much of its work the counter should show
	busy    bool    // a probe of it is due
	held    bool    // it was hardware until just now, and waits for that probe
	first   bool    // it waits for its first
	sent    uint64  // in the joint ledger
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

// sum adds up the members' work, and returns those that had some, the busiest first.
func (l *jointLedger) sum(members []member, c *comparison) (all, due balance, active []member) {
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
		own := balanceOf(from, c.now.late[m.entry])
		if m.weight == 0 || own.callers == 0 && m.verdict != kstat.Hardware {
			continue
		}
		add(&all, own, m.weight)
		own = balanceOf(from, c.settled.early[m.entry])
		if add(&due, own, m.weight); own != (balance{}) {
			m.sent = own.callers + own.probes
			active = append(active, m)
		}
	}
	slices.SortFunc(active, func(a, b member) int {
		return cmp.Or(cmp.Compare(b.sent, a.sent), cmp.Compare(a.watch.name, b.watch.name), a.compare(b.Work))
	})
	return all, due, active
}

// auditJointly enters the interval in a counter's joint ledger, and acts on
// this provider's part in a shortfall. Its siblings do the same. w.mu is held.
func (w *watch) auditJointly(members []member, c *comparison) {
	l := &c.gauge.joint
	if !l.open {
		*l = newJointLedger(c.last)
	}
	all, due, suspects := l.sum(members, c)
	if due = c.firm(&l.account, all, due); c.enter(&l.account, all, due) {
		if all.callers > 0 || !l.again {
			*l = newJointLedger(c.now)
		}
		return
	}
	if !l.short() || len(suspects) < 2 { // one alone is for its own ledger
		return
	}
	deficit := due.callers + due.probes - l.rise
	likely := likeliest(suspects, deficit)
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
			c.counter, l.rise, due.callers+due.probes))
	case slices.ContainsFunc(suspects, func(m member) bool { return m.busy && m.watch != w }):
	case !l.again: // perhaps it has passed
		probed := l.probed
		*l = newJointLedger(c.now)
		l.probed, l.again = probed, true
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
// never proved, or else bulk work, whose small buffers no probe is like.
func likeliest(suspects []member, deficit uint64) []member {
	for _, likely := range []func(member) bool{
		func(m member) bool { return m.verdict != kstat.Hardware && !m.held },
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
