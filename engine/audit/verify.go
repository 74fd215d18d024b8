package audit

import (
	"context"
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/kstat"
)

// softwareOps shows that a provider known to be software does the work at all.
const softwareOps = 16

// A Check is one kind of work on one provider.
type Check struct {
	Provider string `json:"provider"`
	Kind     Kind   `json:"kind"`
	// Bytes, if set, replaces the usual length of a cipher's or digest's input.
	// What is found then holds for that length only, and is not remembered.
	Bytes int `json:"bytes,omitempty"`
}

// A Result is a row of `p11accel verify`.
type Result struct {
	Provider  string `json:"provider"`
	Algorithm string `json:"algorithm"`
	kstat.Finding
	Simulated bool `json:"simulated"`
}

// A purpose is why a probe is made. Only work that someone asked for by name is
// tallied, so that the tallies remain what the daemon's callers sent.
type purpose int

const (
	inBackground purpose = iota // for the audit; it gives way to the others
	asWitness                   // to back up what a command seemed to do
	onRequest                   // for `p11accel verify`
)

// usualKinds are what a TLS server asks for, and the size that cards most often
// leave to software.
var usualKinds = []Kind{
	{Algorithm: op.RSA, Bits: 2048}, {Algorithm: op.RSA, Bits: 4096}, {Algorithm: op.ECDSA, Bits: 256},
	{Algorithm: op.AES128CBC}, {Algorithm: op.SHA256},
}

// Plan lists the checks of the named algorithms, on one provider or on all.
// A name for one kind of work yields a check on every provider; a name for
// several, or no name, yields those that the provider offers.
func (a *Auditor) Plan(provider string, names []string) ([]Check, error) {
	watches := *a.watches.Load()
	if provider != "" {
		w, err := a.find(provider)
		if err != nil {
			return nil, err
		}
		watches = []*watch{w}
	}
	var checks []Check
	for _, w := range watches {
		var kinds []Kind
		if len(names) == 0 {
			kinds = w.offered(w.usual())
		}
		for _, name := range names {
			more, err := parseKinds(name)
			if err != nil {
				return nil, err
			}
			kinds = append(kinds, w.offered(more)...)
		}
		for _, kind := range kinds {
			if check := (Check{Provider: w.name, Kind: kind}); !slices.Contains(checks, check) {
				checks = append(checks, check)
			}
		}
	}
	return checks, nil
}

// usual is RSA-2048, the other usual work that has a counter, and whatever the
// provider has been doing.
func (w *watch) usual() []Kind {
	kinds := append(w.seen(), usualKinds[0])
	for _, kind := range usualKinds[1:] {
		if f, fixed := w.fixed(kind); !fixed || f.Verdict != kstat.Unknown {
			kinds = append(kinds, kind)
		}
	}
	return sortKinds(kinds)
}

// offered keeps the kinds that the provider offers, or else the first, whose
// result will say why it does not.
func (w *watch) offered(kinds []Kind) []Kind {
	first := kinds[0]
	if kinds = slices.DeleteFunc(kinds, func(k Kind) bool { return w.provider.Offers(k) != nil }); len(kinds) == 0 {
		return []Kind{first}
	}
	return kinds
}

// Verify probes now, and makes what it finds the standing verdict.
func (a *Auditor) Verify(ctx context.Context, check Check) (Result, error) {
	w, err := a.find(check.Provider)
	if err != nil {
		return Result{}, err
	}
	if !check.Kind.valid() {
		return Result{}, op.ErrInvalid.Errorf("%s is not an algorithm that can be verified", check.Kind)
	}
	if check.Bytes < 0 || check.Bytes > maxBytes {
		return Result{}, op.ErrInvalid.Errorf("cannot verify with inputs of %d bytes: the most is %d", check.Bytes, maxBytes)
	}
	// Beside the probe, so that another provider's slow counters add nothing to its time.
	listed := make(chan listing, 1)
	go func() { listed <- a.listingOf(ctx, w) }()
	f := w.verify(ctx, check.Kind, check.Bytes, onRequest)
	return w.result(check.Kind, (<-listed).rename(check.Kind, f)), ctx.Err()
}

func (w *watch) result(kind Kind, f kstat.Finding) Result {
	f.Reason = w.labelled(f.Reason)
	return Result{Provider: w.name, Algorithm: kind.String(), Finding: f, Simulated: w.provider.State().Simulated}
}

func (w *watch) verify(ctx context.Context, kind Kind, bytes int, why purpose) kstat.Finding {
	if f, fixed := w.fixed(kind); fixed {
		if err := w.provider.Offers(kind); err != nil {
			return unknown(err)
		}
		if f.Verdict == kstat.Software {
			return w.exercise(ctx, kind, f)
		}
		return f
	}
	ctx, release := w.turn.take(ctx, why != inBackground)
	defer release()
	if err := ctx.Err(); err != nil {
		return unknown(err)
	}
	f := w.experiment(ctx, kind, bytes, why == onRequest)
	if ctx.Err() == nil && (bytes == 0 || kind.Bits != 0) {
		w.remember(kind, f)
	}
	return f
}

func (w *watch) experiment(ctx context.Context, kind Kind, bytes int, tallied bool) kstat.Finding {
	if err := w.provider.Offers(kind); err != nil {
		return unknown(err)
	}
	counter, err := w.devices.Counter(kind.stat())
	if err != nil {
		return unknown(err)
	}
	p, err := openProbe(ctx, w.provider, kind, bytes, tallied)
	if err != nil {
		return unknown(err)
	}
	defer p.prober.Close()
	if counter.Weak {
		p.lanes = 1 // operations that overlap can share an interrupt
	}
	others := otherWork{watch: w, counter: counter.Name, probe: kind}
	f := kstat.Experiment{
		Read: counter.Read, Weak: counter.Weak, Lag: counter.Lag, Others: others.totals,
		Work: func(ctx context.Context, n int) error {
			if tallied {
				others.probed += uint64(n)
			}
			return p.work(ctx, n)
		},
	}.Run(ctx)
	if f.Counter == "" {
		f.Counter = counter.Name
	}
	return f
}

// otherWork follows the work that shares a probe's counter.
type otherWork struct {
	watch   *watch
	counter string
	probe   Kind
	probed  uint64 // the probe's own share of its kind's tally
	kinds   []Kind
	shares  map[string]bool // by statistic
}

func (o *otherWork) totals() []uint64 {
	if o.shares == nil {
		o.shares = map[string]bool{}
	}
	work := o.watch.provider.Work()
	work[o.probe] -= min(o.probed, work[o.probe])
	for kind, n := range work {
		shares, known := o.shares[kind.stat()]
		if !known {
			c, err := o.watch.devices.Counter(kind.stat())
			shares = err == nil && c.Name == o.counter
			o.shares[kind.stat()] = shares
		}
		if shares && n > 0 && !slices.Contains(o.kinds, kind) {
			o.kinds = append(o.kinds, kind)
		}
	}
	totals := make([]uint64, len(o.kinds))
	for i, kind := range o.kinds {
		totals[i] = work[kind]
	}
	return totals
}

// exercise does some work on a provider that is known to be software.
func (w *watch) exercise(ctx context.Context, kind Kind, f kstat.Finding) kstat.Finding {
	p, err := openProbe(ctx, w.provider, kind, 0, true)
	if err != nil {
		return unknown(err)
	}
	defer p.prober.Close()
	before := w.provider.Work()
	if err := p.work(ctx, softwareOps); err != nil {
		return unknown(fmt.Errorf("the probe's work failed: %w", err))
	}
	f.Operations = softwareOps
	return w.withTally(f, kind, before, w.provider.Work())
}

// withTally shows the daemon's own tally where there is no device to ask.
func (w *watch) withTally(f kstat.Finding, kind Kind, before, after map[Kind]uint64) kstat.Finding {
	sum := func(work map[Kind]uint64) *uint64 {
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
