package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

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
	Work []workBaseline `json:"work"`
	// Samples and Problems are by the name of the counter.
	Samples  map[string]kstat.Sample `json:"samples"`
	Problems map[string]string       `json:"problems"`
}

type workBaseline struct {
	Kind  Kind   `json:"kind"`
	Count uint64 `json:"count"`
	// Rate is the operations a second that the daemon was already doing.
	Rate float64 `json:"rate"`
}

// Begin takes the Baseline for [Auditor.Since].
func (a *Auditor) Begin(ctx context.Context) (Baseline, error) {
	watches, began := *a.watches.Load(), time.Now()
	early := make([]map[Kind]uint64, len(watches))
	for i, w := range watches {
		early[i] = w.provider.Work()
	}
	if err := sleep(ctx, glanceTime); err != nil {
		return Baseline{}, err
	}
	snaps := readAll(ctx, watches)
	b := Baseline{At: time.Now(), Providers: map[string]providerBaseline{}}
	for i, w := range watches {
		p := providerBaseline{Samples: map[string]kstat.Sample{}, Problems: map[string]string{}}
		for kind, n := range w.provider.Work() {
			p.Work = append(p.Work, workBaseline{kind, n, float64(n-early[i][kind]) / time.Since(began).Seconds()})
		}
		for _, stat := range kstat.Statistics() {
			c, err := w.devices.Counter(stat)
			if err != nil {
				continue
			}
			if p.Samples[c.Name], err = c.In(snaps[i]); err != nil {
				p.Problems[c.Name] = err.Error()
			}
		}
		b.Providers[w.name] = p
	}
	return b, nil
}

// Since reports on each kind of work that reached the daemon after the baseline,
// on one provider or on all, and for the named algorithms or for all.
func (a *Auditor) Since(ctx context.Context, b Baseline, provider string, names []string) ([]Result, error) {
	var wanted []string
	for _, name := range names {
		kinds, err := parseKinds(name)
		if err != nil {
			return nil, err
		}
		for _, kind := range kinds {
			wanted = append(wanted, kind.String())
		}
	}
	var observed []*observation
	for _, w := range *a.watches.Load() {
		if provider == "" || provider == w.name {
			observed = append(observed, observe(w, b))
		}
	}
	// Every reading comes before any probe, which would move the counters.
	for _, o := range observed {
		o.readCounters(ctx)
	}
	var results []Result
	for _, o := range observed {
		if len(o.sent) > 0 {
			results = append(results, o.results(ctx, a.listingOf(ctx, o.watch))...)
		}
	}
	return slices.DeleteFunc(results, func(r Result) bool { return wanted != nil && !slices.Contains(wanted, r.Algorithm) }), ctx.Err()
}

// An observation is what one provider did while a command ran.
type observation struct {
	watch         *watch
	baseline      providerBaseline
	before, after map[Kind]uint64
	sent          map[Kind]uint64
	usual         map[Kind]float64 // what would have been sent without the command
	findings      map[Kind]kstat.Finding
	groups        []group
}

// A group is the work that shares a counter, which rose by rise.
type group struct {
	kinds []Kind
	rise  uint64
	weak  bool
}

func observe(w *watch, b Baseline) *observation {
	o := &observation{
		watch: w, baseline: b.Providers[w.name], before: map[Kind]uint64{}, after: w.provider.Work(),
		sent: map[Kind]uint64{}, usual: map[Kind]float64{}, findings: map[Kind]kstat.Finding{},
	}
	for _, work := range o.baseline.Work {
		o.before[work.Kind], o.usual[work.Kind] = work.Count, work.Rate*time.Since(b.At).Seconds()
	}
	for kind, n := range o.after {
		if n > o.before[kind] {
			o.sent[kind] = n - o.before[kind]
		}
	}
	return o
}

func (o *observation) kinds() []Kind { return sortKinds(slices.Collect(maps.Keys(o.sent))) }

func (o *observation) readCounters(ctx context.Context) {
	counters, groups := map[string]*kstat.Counter{}, map[string][]Kind{}
	for _, kind := range o.kinds() {
		if c, err := o.watch.devices.Counter(kind.stat()); err == nil {
			counters[c.Name], groups[c.Name] = c, append(groups[c.Name], kind)
		} else if f, _ := o.watch.fixed(kind); f.Verdict == kstat.Software {
			o.findings[kind] = o.watch.withTally(f, kind, o.before, o.after)
		} else {
			o.findings[kind] = f
		}
	}
	deadline := time.Now().Add(o.watch.devices.Patience())
	for name, kinds := range groups {
		f, rise, err := o.awaitRise(ctx, counters[name], kinds, deadline)
		if err != nil {
			f.Verdict, f.Reason = kstat.Unknown, err.Error()
		} else {
			o.groups = append(o.groups, group{kinds, rise, counters[name].Weak})
		}
		for _, kind := range kinds {
			o.findings[kind] = f
		}
	}
}

// awaitRise gives a lagging counter until the deadline to cover the work.
func (o *observation) awaitRise(ctx context.Context, c *kstat.Counter, kinds []Kind, deadline time.Time) (f kstat.Finding, rise uint64, err error) {
	f.Counter = c.Name
	if problem, ok := o.baseline.Problems[c.Name]; ok {
		return f, 0, errors.New(problem)
	}
	before := o.baseline.Samples[c.Name]
	if len(before.Parts) == 0 {
		return f, 0, errors.New("the provider's counters were reconfigured while the command ran: run it again")
	}
	f.Counter, f.Before = before.Name, new(before.Total())
	var sent uint64
	for _, kind := range kinds {
		sent += o.sent[kind]
	}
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

func (o *observation) results(ctx context.Context, listed listing) []Result {
	for _, g := range o.groups {
		o.judge(ctx, g)
	}
	var results []Result
	for _, kind := range o.kinds() {
		f := o.findings[kind]
		f.Operations = o.sent[kind]
		if usual := o.usual[kind]; float64(f.Operations) < 2*usual {
			f.Reason = fmt.Sprintf("the daemon's other callers account for about %.0f of these operations, so the command may have sent none; %s", usual, f.Reason)
			if f.Verdict == kstat.Hardware {
				f.Verdict = kstat.Unknown
			}
		}
		results = append(results, o.watch.result(kind, listed.rename(kind, f)))
	}
	return results
}

// judge shares a counter's rise out. A rise that covers the command's work could
// be anyone's, so it takes a probe as well to call that work hardware.
func (o *observation) judge(ctx context.Context, g group) {
	var onDevice uint64
	for _, kind := range g.kinds {
		f := o.findings[kind]
		if !g.weak && kstat.Refute(g.rise, o.sent[kind]) == kstat.Software {
			f.Verdict, f.Reason = kstat.Software, kstat.ShortfallReason(f.Counter, g.rise, o.sent[kind])+smallBuffers(kind)
		} else {
			probe := o.watch.verify(ctx, kind, 0, asWitness)
			f.Verdict, f.Background = probe.Verdict, probe.Background
			f.Reason = fmt.Sprintf("the counter rose by %d while the command ran; in a probe afterwards, %s", g.rise, probe.Reason)
		}
		if o.findings[kind] = f; f.Verdict == kstat.Hardware {
			onDevice += o.sent[kind]
		}
	}
	if kstat.Refute(g.rise, onDevice) == kstat.Unknown {
		return
	}
	for _, kind := range g.kinds {
		if f := o.findings[kind]; f.Verdict == kstat.Hardware && g.weak {
			f.Verdict = kstat.Unknown
			o.findings[kind] = f
		} else if f.Verdict == kstat.Hardware {
			f.Verdict, f.Reason = kstat.Partial, kstat.ShortfallReason(f.Counter, g.rise, onDevice)+smallBuffers(kind)
			o.findings[kind] = f
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
