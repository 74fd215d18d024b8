// Package audit finds out, and keeps checking, whether each provider's work is
// really done by its device. Start at [Auditor].
//
// Only a probe (probe.go, verify.go) can give the verdict hardware. The
// continuous audit (compare.go) watches real traffic: it can take that verdict
// away, and it asks for probes (schedule.go). The gate (gate.go) serves the
// verdicts to the engine.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/kstat"
)

// A Provider is what the audit needs of one of the engine's providers.
type Provider interface {
	State() *provider.State
	// Offers says why the provider cannot do this work now, if it cannot.
	Offers(kind Kind) error
	// Work returns how many operations of each kind have completed.
	Work() map[Kind]uint64
	// Probe loads a throwaway key, if source is not nil, for work that goes to
	// this provider alone and passes the gate. Only tallied work shows in Work.
	Probe(ctx context.Context, source *provider.KeySource, tallied bool) (Prober, error)
}

// A Prober does a probe's work, with its key. Do is safe for concurrent use.
type Prober interface {
	Public() op.Key
	Do(ctx context.Context, request op.Request) (op.Result, error)
	Close()
}

// A Subject is a provider and its counters.
type Subject struct {
	Name string
	// Provider is compared with ==, to tell after a reload whether it is the same.
	Provider Provider
	Counters []kstat.Spec // valid ones
}

// Settings pace the audit.
type Settings struct {
	// Continuous compares work sent with counters risen, every Interval.
	Continuous bool
	Interval   time.Duration
	// Recheck is how old a probe of work that is still being sent may get.
	Recheck time.Duration
	// RequireHardware says that the gate is in use.
	RequireHardware bool
	// Grace is how long the gate stays open after hardware turns to unknown.
	Grace time.Duration
}

// An Auditor holds the verdicts. It is safe for concurrent use.
type Auditor struct {
	log hclog.Logger

	mu    sync.Mutex       // serialises Configure and Close
	turns map[string]*turn // by counters, which several providers may share

	watches atomic.Pointer[[]*watch]
}

// New returns an Auditor of no providers.
func New(log hclog.Logger) *Auditor {
	a := &Auditor{log: log, turns: map[string]*turn{}}
	a.watches.Store(&[]*watch{})
	return a
}

// Configure sets what is audited. A provider that is still the same, with the
// same counters, keeps its verdicts.
func (a *Auditor) Configure(settings Settings, subjects []Subject) {
	a.mu.Lock()
	defer a.mu.Unlock()
	watches, turns := make([]*watch, len(subjects)), map[string]*turn{}
	for i, s := range subjects {
		counters := fmt.Sprint(s.Counters)
		turns[counters] = cmp.Or(turns[counters], a.turns[counters], newTurn())
		if w, err := a.find(s.Name); err == nil && w.provider == s.Provider && reflect.DeepEqual(w.specs, s.Counters) {
			watches[i] = w
		} else {
			watches[i] = newWatch(s, turns[counters], a.log)
		}
	}
	a.turns = turns
	for _, w := range *a.watches.Swap(&watches) {
		w.stop()
	}
	for _, w := range watches {
		w.start(settings)
	}
}

// Expect probes for work that the gate is likely to be asked about. It does
// nothing unless hardware is required.
func (a *Auditor) Expect(provider string, kind Kind) {
	w, err := a.find(provider)
	if err != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.settings.RequireHardware {
		w.recordFor(kind)
	}
}

// Close stops the audit and waits for its probes to remove their keys.
func (a *Auditor) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range *a.watches.Load() {
		w.stop()
	}
}

func (a *Auditor) find(provider string) (*watch, error) {
	watches := *a.watches.Load()
	for _, w := range watches {
		if w.name == provider {
			return w, nil
		}
	}
	names := make([]string, len(watches))
	for i, w := range watches {
		names[i] = w.name
	}
	return nil, op.ErrInvalid.Errorf("there is no provider %q: choose from %s", provider, strings.Join(names, ", "))
}

// A Status is the standing verdict on one kind of work.
type Status struct {
	Algorithm string        `json:"algorithm"`
	Verdict   kstat.Verdict `json:"verdict"`
	Reason    string        `json:"reason"`
	Counter   string        `json:"counter,omitempty"`
	// Since is when the verdict last changed. It is zero if it never can.
	Since time.Time `json:"since,omitzero"`
	// Lost is set if the verdict once was hardware and now is not.
	Lost      bool `json:"lost,omitempty"`
	Simulated bool `json:"simulated,omitempty"`
}

// Verdicts lists the work that a provider has done or been probed for.
func (a *Auditor) Verdicts(provider string) []Status {
	w, err := a.find(provider)
	if err != nil {
		return nil
	}
	var statuses []Status
	for _, kind := range w.seen() {
		statuses = append(statuses, w.status(kind))
	}
	return statuses
}

// seen lists the work that the provider has done or been probed for.
func (w *watch) seen() []Kind {
	w.mu.Lock()
	kinds := slices.Collect(maps.Keys(w.records))
	w.mu.Unlock()
	for kind, n := range w.provider.Work() {
		if n > 0 {
			kinds = append(kinds, kind)
		}
	}
	return sortKinds(kinds)
}

func readAll(ctx context.Context, watches []*watch) []kstat.Snapshot {
	snaps := make([]kstat.Snapshot, len(watches))
	var wg sync.WaitGroup
	for i, w := range watches {
		wg.Go(func() { snaps[i] = w.devices.Read(ctx) })
	}
	wg.Wait()
	return snaps
}
