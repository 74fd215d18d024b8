package audit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/kstat"
)

// softwareOps shows that a provider known to be software does the work at all.
const softwareOps = 16

// A purpose is why a probe is made. Only work that someone asked for by name is
// tallied, so that the tallies remain what the daemon's callers sent.
type purpose int

const (
	inBackground purpose = iota // for the audit; it gives way to the others
	asWitness                   // to back up what a command seemed to do
	onRequest                   // for `p11accel verify`
)

// An errand is a probe to make.
type errand struct {
	work Work
	// key is the work's if that is stored. Otherwise it may be a named key, in place of a throwaway one.
	key   keyring.Ref
	bytes int // see [Check.Bytes]
	why   purpose
	user  keyring.Account
}

// verify probes, and weighs what it finds against the standing verdict. The
// error, if any, kept it from having a key, and is in the finding too.
func (w *watch) verify(ctx context.Context, e errand) (kstat.Finding, error) {
	if f, fixed := w.fixed(e.work.Kind); fixed {
		if err := w.provider.Offers(e.work.Kind); err != nil {
			return unknown(err), nil
		}
		if f.Verdict == kstat.Software {
			return w.exercise(ctx, e, f)
		}
		return f, nil
	}
	ctx, release := w.family.Load().turn.take(ctx, e.why != inBackground)
	defer release()
	if err := ctx.Err(); err != nil {
		return unknown(err), nil
	}
	began, afresh := time.Now(), w.afresh(e.work)
	var keyErr error
	f, unchanged := w.glance(ctx, e)
	if !unchanged {
		f, keyErr = w.experiment(ctx, e, ProbeWith{Named: e.key})
	}
	o := outcome{Finding: f, own: e.work.stored() && !e.work.bulk(), asked: e.why == onRequest, afresh: afresh}
	standIn := !e.work.stored() && !e.work.bulk()
	suspect := standIn && w.suspect(e.work)
	if e.bytes != 0 && e.work.bulk() || suspect && e.key != (keyring.Ref{}) {
		return f, keyErr
	}
	// A throwaway key that reaches the device does not speak for keys whose work did not.
	if suspect && f.Verdict == kstat.Hardware {
		if again, err := w.experiment(ctx, e, ProbeWith{Recent: e.work.Kind}); err == nil {
			again.Reason = "with the keys that callers have been using, " + again.Reason
			o.Finding, o.own = again, true
		}
	}
	if o.took = time.Since(began); ctx.Err() != nil {
		return o.Finding, keyErr
	}
	switch standing := w.remember(e.work, e.user, o); {
	case standing.Verdict == o.Verdict:
	case o.Verdict == kstat.Hardware && w.afresh(e.work) != afresh:
		o.Verdict, o.Reason = standing.Verdict, "the probe reached the device, but things changed while it ran: "+standing.Reason
	case standIn && o.Verdict == kstat.Hardware:
		o.Verdict, o.Reason = standing.Verdict, "a throwaway key reached the device, but real traffic did not: "+standing.Reason
	default:
		o.Reason += fmt.Sprintf("; the standing verdict remains %s", standing.Verdict)
	}
	return o.Finding, keyErr
}

func (w *watch) afresh(work Work) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r := w.records[work]; r != nil {
		return r.afresh
	}
	return 0
}

// suspect reports whether real traffic has cast doubt on some work.
func (w *watch) suspect(work Work) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := w.records[work]
	return r != nil && (r.refuted || r.doubted)
}

func (w *watch) experiment(ctx context.Context, e errand, key ProbeWith) (_ kstat.Finding, keyErr error) {
	if err := w.provider.Offers(e.work.Kind); err != nil {
		return unknown(err), nil
	}
	p, err := openProbe(ctx, w.provider, e, key)
	if err != nil {
		return unknown(err), err
	}
	defer p.prober.Close()
	g := w.gauges[e.work.stat()]
	if g.Weak {
		p.lanes = 1 // operations that overlap can share an interrupt
	}
	defer w.report(e.work, nil)
	f := kstat.Experiment{
		Read: g.Read, Weak: g.Weak, Exact: g.Exact(), Lag: g.Lag, Step: g.Step, Brief: e.why != inBackground,
		Work: p.work, Others: newOtherWork(w.family.Load(), g, entry{w, e.work}).totals, Rand: w.draws(),
		Report: func(p kstat.Progress) { w.report(e.work, &p) },
	}.Run(ctx)
	if f.Counter == "" {
		f.Counter = g.Name
	}
	return f, nil
}

// draws returns nil outside tests, so that an experiment makes draws that nobody can predict.
func (w *watch) draws() *rand.Rand {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seeded == nil {
		return nil
	}
	return rand.New(rand.NewPCG(w.seeded.Uint64(), 0))
}

// report notes how far a probe has got, or with nil that it has ended.
func (w *watch) report(work Work, p *kstat.Progress) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if delete(w.queue.progress, work); p != nil {
		w.queue.progress[work] = *p
	}
}

// mostGroups bounds the ways of subtracting other work that an experiment weighs.
const mostGroups = 12

// otherWork follows the callers' work that shares a probe's counter, on any
// provider. It sums that in groups whose work is likely to go the same way.
type otherWork struct {
	family   *family
	gauge    *gauge
	probed   entry
	verdicts map[entry]kstat.Verdict
	last     map[entry]engine.Count
	groups   map[entry]int
	sums     []uint64
}

func newOtherWork(f *family, g *gauge, probed entry) *otherWork {
	o := &otherWork{family: f, gauge: g, probed: probed, verdicts: map[entry]kstat.Verdict{}, groups: map[entry]int{}}
	for _, m := range f.members() {
		if !m.busy {
			o.verdicts[m.entry] = m.verdict
		}
	}
	o.last, _ = f.tallies()
	return o
}

func (o *otherWork) totals() []uint64 {
	now, _ := o.family.tallies()
	for e, count := range now {
		n := since(o.last[e].Callers, count.Callers)
		if n == 0 || !o.gauge.counts(e) {
			continue
		}
		if o.verdicts[e] == kstat.Hardware && e != o.probed {
			e.Key = keyring.Ref{Name: string(kstat.Hardware)}
		}
		if _, ok := o.groups[e]; !ok {
			if len(o.sums) < mostGroups {
				o.sums = append(o.sums, 0)
			}
			o.groups[e] = len(o.sums) - 1
		}
		o.sums[o.groups[e]] += n
	}
	o.last = now
	return o.sums
}

// exercise does some work on a provider that is known to be software.
func (w *watch) exercise(ctx context.Context, e errand, f kstat.Finding) (_ kstat.Finding, keyErr error) {
	e.bytes, e.why = 0, onRequest
	p, err := openProbe(ctx, w.provider, e, ProbeWith{Named: e.key})
	if errors.Is(err, errNoThrowaway) { // it is software all the same
		f.Reason += "; no work was tried, since it takes no throwaway key"
		return f, err
	} else if err != nil {
		return unknown(err), err
	}
	defer p.prober.Close()
	before := w.tallied()
	if err := p.work(ctx, softwareOps); err != nil {
		return unknown(fmt.Errorf("the probe's work failed: %w", err)), nil
	}
	f.Operations = softwareOps
	return w.withTally(f, e.work.Kind, before, w.tallied()), nil
}

// tallied returns the work that `p11accel kstat` shows.
func (w *watch) tallied() map[Work]uint64 {
	done, _ := w.provider.Work()
	tallied := make(map[Work]uint64, len(done))
	for work, count := range done {
		tallied[work] = count.Callers + count.Probes
	}
	return tallied
}

// withTally shows the daemon's own tally where there is no device to ask.
func (w *watch) withTally(f kstat.Finding, kind Kind, before, after map[Work]uint64) kstat.Finding {
	sum := func(work map[Work]uint64) *uint64 {
		var total uint64
		for other, n := range work {
			if other.stat() == kind.stat() {
				total += n
			}
		}
		return &total
	}
	f.Counter = kstat.Row{Module: kstat.OwnModule, Name: w.name, Statistic: kind.stat()}.ID()
	f.Before, f.After = sum(before), sum(after)
	f.Reason += "; the counter shown is the daemon's own tally"
	return f
}

var errNoThrowaway = errors.New("the provider would neither import nor generate a key for the probe")
