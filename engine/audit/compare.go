package audit

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/p11accel/p11accel/kstat"
)

// compareLoop is the continuous audit. Requests never wait for it: all that it
// takes from the engine is a copy of the tallies.
func (w *watch) compareLoop(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var marks []*mark
	for wait := time.Duration(0); ; wait = min(w.longestLag(), interval/2) {
		m := w.mark(ctx, wait)
		if ctx.Err() != nil {
			return
		}
		for len(marks) > 2 && marks[len(marks)-1].settles(marks[1], w.longestLag()) {
			marks = slices.Delete(marks, 0, 1)
		}
		marks = append(marks, m)
		w.compare(marks, w.family.Load().members())
		select {
		case <-ticker.C:
		case <-w.secondLook(m):
		case <-w.probed: // what comes after a probe is judged apart from it
		case <-ctx.Done():
			return
		}
	}
}

func (w *watch) compare(marks []*mark, members []member) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.noticeRecovery()
	w.forgetGoneKeys()
	now, last := marks[len(marks)-1], &mark{}
	if len(marks) > 1 {
		last = marks[len(marks)-2]
	}
	for e, count := range now.late {
		if e.watch == w && count.Callers > last.late[e].Callers {
			if r := w.recordFor(e.Work, 0, soon); r != nil {
				r.usedAt = now.readAt
			}
		}
		// An operator's probe moves the counter before its work has a record.
		if count.Probes > 0 && count.Callers == 0 && !slices.ContainsFunc(members, func(m member) bool { return m.entry == e }) {
			members = append(members, member{entry: e, verdict: kstat.Unknown, weight: 1, first: true})
		}
	}
	byGauge := map[*gauge][]*record{}
	for _, work := range sortWork(maps.Keys(w.records)) {
		r := w.records[work]
		byGauge[r.gauge] = append(byGauge[r.gauge], r)
	}
	for g, records := range byGauge {
		if c := w.compareCounter(g, records, marks); c != nil {
			counted := slices.DeleteFunc(slices.Clone(members), func(m member) bool { return !g.counts(m.entry) })
			w.judgeTraffic(records, counted, c)
		}
	}
}

// compareCounter deals with a counter that cannot be read or was reset. Otherwise it returns the latest interval.
func (w *watch) compareCounter(g *gauge, records []*record, marks []*mark) *comparison {
	now := marks[len(marks)-1]
	sample, unreadable := g.In(now.snap)
	for _, r := range records {
		switch {
		case unreadable != nil && r.refuted: // a missing reading takes nothing back
		case unreadable != nil:
			w.judge(r, kstat.Finding{Verdict: kstat.Unknown, Reason: unreadable.Error(), Counter: g.Name})
			r.blind = true
		case r.blind:
			r.blind = false
			w.schedule(r, soon)
		}
	}
	c := &comparison{gauge: g, counter: sample.Name, now: now, settled: settledBy(marks, g.lag), slack: uint64(g.Slack())}
	broken := unreadable != nil || len(marks) < 2
	if !broken {
		var reset error
		c.last = marks[len(marks)-2]
		if c.rise, reset = riseBetween(g.Counter, c.last, now); reset != nil { // perhaps the driver was reloaded
			broken = true
			for _, r := range records {
				w.reconsider(r, now.readAt)
			}
		}
	}
	if broken {
		g.joint = jointLedger{}
		for _, r := range records {
			r.ledger = newLedger(now, entry{w, r.work})
		}
		return nil
	}
	if earlier := settledBy(marks[:len(marks)-1], g.lag); earlier.early != nil {
		w.noteForeign(g, g.foreignRate(earlier, c.last, now))
	}
	if g.lag < w.devices.Patience() { // or it has had all the time there is
		c.lasting = w.lasting()
	}
	return c
}

// lasting is how long a shortfall must go on to be believed without a probe, since one reading may be late.
func (w *watch) lasting() time.Duration {
	return min(w.devices.Patience(), max(w.settings.Interval/2, 900*time.Millisecond))
}

// secondLook fires when a shortfall that was still new at m can be believed. It is nil if there is none.
func (w *watch) secondLook(m *mark) <-chan time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.records {
		for _, shortAt := range []time.Time{r.ledger.shortAt, r.gauge.joint.shortAt} {
			if wait := w.lasting() - m.readAt.Sub(shortAt); r.finding.Verdict == kstat.Hardware && !shortAt.IsZero() && wait > 0 {
				return time.After(wait)
			}
		}
	}
	return nil
}

// settledBy returns the latest mark whose early tallies the last reading had to show. Without one, no work is due.
func settledBy(marks []*mark, lag time.Duration) *mark {
	for _, m := range slices.Backward(marks) {
		if marks[len(marks)-1].settles(m, lag) {
			return m
		}
	}
	return &mark{}
}

// judgeTraffic compares a counter with the work that it should count, whatever the verdicts on that are.
func (w *watch) judgeTraffic(records []*record, members []member, c *comparison) {
	if !c.gauge.Weak {
		w.auditJointly(members, c)
		for _, r := range records {
			w.audit(r, c)
		}
	}
	sent := func(e entry) uint64 { return since(c.last.late[e].Callers, c.now.late[e].Callers) }
	var proved, probes, blamed uint64
	for _, m := range members {
		if probes += balanceOf(c.last.late[m.entry], c.now.late[m.entry]).probes; m.verdict == kstat.Hardware {
			proved += sent(m.entry)
		} else if m.bulk() && m.verdict == kstat.Partial {
			blamed += sent(m.entry)
		}
	}
	for _, r := range records {
		switch n := sent(entry{w, r.work}); {
		case n == 0 || r.due != notDue:
		case r.finding.Verdict == kstat.Hardware:
			w.recheck(r, c.now.readAt)
		case r.finding.Verdict == kstat.Unknown:
			w.reconsider(r, c.now.readAt)
		default:
			// If the counter now has room for this work too, it may be the device's again.
			// No probe can tell apart bulk work that was blamed together, so that needs room for all of it.
			if r.work.bulk() {
				n = max(n, blamed)
			}
			if r.covered = kstat.Refute(since(proved+probes, c.rise), n) == kstat.Unknown; r.covered {
				w.reconsider(r, c.now.readAt)
			}
		}
	}
}
