package audit

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/kstat"
)

// Counters reads every provider's devices, and says why any could not be read.
// Providers that share a device show it once.
func (a *Auditor) Counters(ctx context.Context) (rows []kstat.Row, problems []string) {
	watches := a.listed()
	for i, snap := range readAll(ctx, watches) {
		more, err := snap.Rows()
		if err != nil {
			for line := range strings.Lines(err.Error()) {
				problems = append(problems, "provider "+watches[i].name+": "+strings.TrimSpace(line))
			}
		}
		if watches[i].provider.State().Simulated {
			more = kstat.MarkSimulated(more)
		}
		rows = kstat.Merge(rows, more)
	}
	return rows, problems
}

// listed returns the first watch of each set of counters.
func (a *Auditor) listed() (watches []*watch) {
	for _, w := range *a.watches.Load() {
		if !slices.ContainsFunc(watches, w.sharesCounters) {
			watches = append(watches, w)
		}
	}
	return watches
}

func (w *watch) sharesCounters(other *watch) bool {
	return reflect.DeepEqual(sources(w.specs), sources(other.specs))
}

// A listing is where one provider's devices come among the rows of
// [Auditor.Counters], which moves up instances that clash.
type listing struct {
	watch   *watch
	earlier []kstat.Row
	own     kstat.Snapshot // empty if nothing can have moved
}

func (a *Auditor) listingOf(ctx context.Context, w *watch) listing {
	l, watches := listing{watch: w}, a.listed()
	watches = watches[:max(0, slices.IndexFunc(watches, w.sharesCounters))]
	watches = slices.DeleteFunc(watches, func(other *watch) bool { return other.devices.Empty() })
	if w.devices.Empty() || len(watches) == 0 && len(w.specs) == 1 {
		return l
	}
	snaps := readAll(ctx, append(watches, w))
	for _, snap := range snaps[:len(watches)] {
		rows, _ := snap.Rows() // what cannot be read is not listed either
		l.earlier = kstat.Merge(l.earlier, rows)
	}
	l.own = snaps[len(watches)]
	return l
}

// rename has a finding name its counter as `p11accel kstat` does.
func (l listing) rename(kind Kind, f kstat.Finding) kstat.Finding {
	if c, err := l.watch.devices.Counter(kind.stat()); err == nil {
		name := l.own.ListedAs(c, f.Counter, l.earlier)
		f.Counter, f.Reason = name, strings.ReplaceAll(f.Reason, f.Counter, name)
	}
	return f
}

// sources leaves out of specs what does not change their rows.
func sources(specs []kstat.Spec) []kstat.Spec {
	specs = slices.Clone(specs)
	for i := range specs {
		s := &specs[i]
		s.Timeout, s.Lag, s.Step, s.Shared = 0, 0, 0, false
	}
	return specs
}
