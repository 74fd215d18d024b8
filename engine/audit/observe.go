package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/kstat"
)

const (
	// glanceTime is how long Begin watches for work that is not the command's.
	glanceTime = 250 * time.Millisecond
	pollTime   = 50 * time.Millisecond
)

// A Baseline is how things stood before someone else's command ran. The caller
// keeps it, so it is not trusted: it shapes that caller's results and no verdict.
type Baseline struct {
	At        time.Time                   `json:"at"`
	Providers map[string]providerBaseline `json:"providers"`
}

type providerBaseline struct {
	// Counts and Rates are by [Work.id]. A rate is the operations a second that the daemon was already doing.
	Counts map[string]uint64  `json:"counts"`
	Rates  map[string]float64 `json:"rates"`
	// Samples and Problems are by the name of the counter.
	Samples  map[string]kstat.Sample `json:"samples"`
	Problems map[string]string       `json:"problems"`
}

// id tells the work from any other without naming its key.
func (w Work) id() string { return fmt.Sprintf("%s/%d", w.Kind, w.Key.Serial) }

// Begin takes the Baseline for [Auditor.Since].
func (a *Auditor) Begin(ctx context.Context) (Baseline, error) {
	watches, began := *a.watches.Load(), time.Now()
	early := make([]map[Work]uint64, len(watches))
	for i, w := range watches {
		early[i] = w.tallied()
	}
	if err := sleep(ctx, glanceTime); err != nil {
		return Baseline{}, err
	}
	snaps := readAll(ctx, watches)
	b := Baseline{At: time.Now(), Providers: map[string]providerBaseline{}}
	for i, w := range watches {
		p := providerBaseline{Counts: map[string]uint64{}, Rates: map[string]float64{}, Samples: map[string]kstat.Sample{}, Problems: map[string]string{}}
		for work, n := range w.tallied() {
			if p.Counts[work.id()] = n; n > early[i][work] {
				p.Rates[work.id()] = float64(n-early[i][work]) / time.Since(began).Seconds()
			}
		}
		for _, g := range w.gauges {
			var err error
			if p.Samples[g.Name], err = g.In(snaps[i]); err != nil {
				p.Problems[g.Name] = err.Error()
			}
		}
		b.Providers[w.name] = p
	}
	return b, nil
}

// Since reports on the work within a scope that reached the daemon after the
// baseline. It names, and probes with, only the keys that the principal may use.
func (a *Auditor) Since(ctx context.Context, who keyring.Principal, b Baseline, scope Scope) ([]Result, error) {
	var wanted []Kind
	for _, name := range scope.Algorithms {
		kinds, err := parseKinds(name)
		if err != nil {
			return nil, err
		}
		wanted = append(wanted, kinds...)
	}
	observed := map[*watch]*observation{}
	watches := *a.watches.Load()
	for _, w := range watches {
		observed[w] = observe(w, b, who)
	}
	watches = slices.DeleteFunc(slices.Clone(watches), func(w *watch) bool {
		return scope.Provider != "" && scope.Provider != w.name || len(observed[w].sent) == 0
	})
	// Every reading comes before any probe, which would move the counters.
	for _, w := range watches {
		observed[w].readCounters(ctx, observed)
	}
	for _, w := range watches {
		observed[w].witness(ctx)
	}
	var results []Result
	for _, w := range watches {
		o, listed := observed[w], a.listingOf(ctx, w)
		k, _ := w.key(who, scope.Key) // without it, no work of this provider's is that key's
		for _, work := range sortWork(maps.Keys(o.sent)) {
			isKeys := keyWork(k, work.Kind).Key.Name == work.Key.Name && k.Name != "" && slices.Contains(kindsOf(k), work.Kind)
			if (wanted == nil || slices.Contains(wanted, work.Kind)) && (scope.Key == "" || isKeys) {
				results = append(results, o.result(work, listed))
			}
		}
	}
	return results, ctx.Err()
}

// An observation is what one provider did while a command ran.
type observation struct {
	watch         *watch
	baseline      providerBaseline
	user          keyring.Account
	usable        map[string]bool // the keys that the caller may use
	before, after map[Work]uint64
	sent          map[Work]uint64
	usual         map[Work]float64 // what would have been sent without the command
	findings      map[Work]kstat.Finding
	groups        map[*gauge]*group
}

// A group is the work that shares a counter, which rose by rise.
type group struct {
	works []Work // this provider's
	all   map[*observation][]Work
	rise  uint64
	err   error
}

func observe(w *watch, b Baseline, who keyring.Principal) *observation {
	o := &observation{
		watch: w, baseline: b.Providers[w.name], user: who.Account(), usable: w.usable(who), before: map[Work]uint64{}, after: w.tallied(),
		sent: map[Work]uint64{}, usual: map[Work]float64{}, findings: map[Work]kstat.Finding{}, groups: map[*gauge]*group{},
	}
	for work, n := range o.after {
		id := work.id()
		if o.before[work] = o.baseline.Counts[id]; n <= o.before[work] {
			continue
		}
		n -= o.before[work]
		if w.gauges[work.stat()] == nil && !o.usable[work.Key.Name] {
			work.Key = keyring.Ref{} // there is nothing to say of it but what goes for any key
		}
		o.sent[work] += n
		o.usual[work] += o.baseline.Rates[id] * time.Since(b.At).Seconds()
	}
	return o
}

func (o *observation) readCounters(ctx context.Context, observed map[*watch]*observation) {
	for _, work := range sortWork(maps.Keys(o.sent)) {
		if g := o.watch.gauges[work.stat()]; g != nil {
			o.groups[g] = cmp.Or(o.groups[g], &group{all: map[*observation][]Work{}})
			o.groups[g].works = append(o.groups[g].works, work)
		} else if f, _ := o.watch.fixed(work.Kind); f.Verdict == kstat.Software {
			o.findings[work] = o.watch.withTally(f, work.Kind, o.before, o.after)
		} else {
			o.findings[work] = f
		}
	}
	deadline := time.Now().Add(o.watch.devices.Patience())
	for g, group := range o.groups {
		var sent uint64
		for _, other := range observed {
			for work, n := range other.sent {
				if g.counts(entry{other.watch, work}) {
					group.all[other], sent = append(group.all[other], work), sent+n
				}
			}
		}
		var f kstat.Finding
		if f, group.rise, group.err = o.awaitRise(ctx, g.Counter, sent, deadline); group.err != nil {
			f.Verdict, f.Reason = kstat.Unknown, group.err.Error()
		}
		for _, work := range group.works {
			o.findings[work] = f
		}
	}
}

// awaitRise gives a lagging counter until the deadline to cover the work.
func (o *observation) awaitRise(ctx context.Context, c *kstat.Counter, sent uint64, deadline time.Time) (f kstat.Finding, rise uint64, err error) {
	f.Counter = c.Name
	if problem, ok := o.baseline.Problems[c.Name]; ok {
		return f, 0, errors.New(problem)
	}
	before := o.baseline.Samples[c.Name]
	if len(before.Parts) == 0 {
		return f, 0, errors.New("the provider's counters were reconfigured while the command ran: run it again")
	}
	f.Counter, f.Before = before.Name, new(before.Total())
	for {
		after, err := c.Read(ctx)
		if err != nil {
			return f, 0, err
		}
		if rise, err = after.RiseSince(before); err != nil || rise >= sent || time.Now().After(deadline) {
			f.After = new(after.Total())
			return f, rise, err
		}
		if err := sleep(ctx, pollTime); err != nil {
			return f, 0, err
		}
	}
}

// witness judges each work by itself. A rise that covers it could be anyone's,
// so it takes a probe as well, with the same stored key, to call it hardware.
func (o *observation) witness(ctx context.Context) {
	works := sortWork(maps.Keys(o.sent))
	slices.SortStableFunc(works, func(a, b Work) int { return cmp.Compare(o.sent[b], o.sent[a]) })
	keysLeft := mostKeys
	for _, work := range works {
		g := o.watch.gauges[work.stat()]
		if g == nil || o.groups[g].err != nil {
			continue
		}
		f, rise := o.findings[work], o.groups[g].rise
		stoodStill := func() bool { return !g.Weak && g.Slack().Refute(rise, o.sent[work]) == kstat.Software }
		switch {
		case stoodStill():
		case work.stored() && (!o.usable[work.Key.Name] || keysLeft == 0):
			standing := o.watch.statuses([]Work{work})[work]
			f.Verdict, f.Reason = standing.Verdict, fmt.Sprintf("the counter rose by %d while the command ran; this key was not probed, and its standing verdict is: %s", rise, standing.Reason)
		default:
			if work.stored() {
				keysLeft--
			}
			probe, _ := o.watch.verify(ctx, errand{work: work, key: work.Key, why: asWitness, user: o.user})
			f.Verdict, f.Background = probe.Verdict, probe.Background
			f.Reason = fmt.Sprintf("the counter rose by %d while the command ran; in a probe afterwards, %s", rise, probe.Reason)
		}
		// A probe may have shown that the counter is not coarse after all.
		if stoodStill() || f.Verdict == kstat.Software && rise == 0 {
			f.Verdict, f.Reason = kstat.Software, kstat.ShortfallReason(f.Counter, rise, o.sent[work])+smallBuffers(work.Kind)+g.Caveat(o.sent[work])
		}
		o.findings[work] = f
	}
}

// onDevice sums the group's work that is thought to be a device's, on any provider.
func (g *group) onDevice() (sent uint64) {
	for o, works := range g.all {
		standing := o.watch.statuses(works)
		for _, work := range works {
			if cmp.Or(o.findings[work].Verdict, standing[work].Verdict) == kstat.Hardware {
				sent += o.sent[work]
			}
		}
	}
	return sent
}

func (o *observation) result(work Work, listed listing) Result {
	f, g := o.findings[work], o.watch.gauges[work.stat()]
	if f.Verdict == kstat.Hardware {
		rise, onDevice := o.groups[g].rise, o.groups[g].onDevice()
		switch {
		case g.Weak && kstat.Refute(rise, onDevice) != kstat.Unknown:
			f.Verdict = kstat.Unknown
		case g.Slack().Refute(rise, onDevice) != kstat.Unknown:
			f.Verdict, f.Reason = kstat.Partial, kstat.ShortfallReason(f.Counter, rise, onDevice)+smallBuffers(work.Kind)
		}
	}
	f.Operations = o.sent[work]
	usual := o.usual[work]
	others := float64(f.Operations) < 2*usual
	if others {
		f.Reason = fmt.Sprintf("the daemon's other callers account for about %.0f of these operations, so the command may have sent none; %s", usual, f.Reason)
		if f.Verdict == kstat.Hardware {
			f.Verdict = kstat.Unknown
		}
	}
	if !o.usable[work.Key.Name] {
		work.Key.Name = ""
	}
	result := o.watch.result(work.Kind, work.Key.Name, listed.rename(work.Kind, f))
	result.Others = others
	return result
}
