// Package audit finds out, and keeps checking, whether each provider's work is
// really done by its device. Start at [Auditor].
//
// A verdict covers one [Work] on one provider. Only a probe (probe.go,
// experiment.go) can give the verdict hardware. The continuous audit
// (compare.go, ledger.go) watches real traffic: it can take that verdict away,
// and it asks for probes (schedule.go). The gate (gate.go) serves the verdicts
// to the engine.
//
// The lock order is Auditor.mu, watch.mu, watch.index. Nobody holds the locks of two watches.
package audit

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/kstat"
)

// A Provider is what the audit needs of one of the engine's providers.
type Provider interface {
	State() *provider.State
	// Offers says why the provider cannot do this work now, if it cannot.
	Offers(kind Kind) error
	// Work returns how many operations have completed, and how many are inside the provider.
	Work() (done map[Work]engine.Count, running int)
	// Keys lists the named keys that the provider may hold and a principal may use.
	Keys(who keyring.Principal) []keyring.Named
	Presence(key keyring.Ref) keyring.Presence
	// Probe opens keys for work that goes to this provider alone and passes the gate.
	Probe(ctx context.Context, key ProbeWith, tallied bool) (Prober, error)
}

// ProbeWith chooses a probe's key. At most one field is set.
type ProbeWith struct {
	Throwaway *provider.KeySource
	Named     keyring.Ref
	// Recent stands for the keys that callers last sent such work with, other than stored ones.
	Recent Kind
}

// A Prober does a probe's work. Do is safe for concurrent use.
type Prober interface {
	// Keys returns at least one, which is zero for work that needs none.
	Keys() []engine.ProbeKey
	Do(ctx context.Context, key uint32, request op.Request) (op.Result, error)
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
	// prepare, if set, lets a test seed a new watch and stand in for its counters.
	prepare func(*watch)

	mu      sync.Mutex // serialises Configure and Close
	watches atomic.Pointer[[]*watch]
}

// New returns an Auditor of no providers.
func New(log hclog.Logger) *Auditor {
	a := &Auditor{log: log}
	a.watches.Store(&[]*watch{})
	return a
}

// Configure sets what is audited. A provider that is still the same, with the
// same counters, keeps its verdicts.
func (a *Auditor) Configure(settings Settings, subjects []Subject) {
	a.mu.Lock()
	defer a.mu.Unlock()
	watches := make([]*watch, len(subjects))
	for i, s := range subjects {
		if w, err := a.find(s.Name); err == nil && w.provider == s.Provider && reflect.DeepEqual(w.specs, s.Counters) {
			watches[i] = w
		} else if watches[i] = newWatch(s, a.log); a.prepare != nil {
			a.prepare(watches[i])
		}
	}
	formFamilies(watches)
	for _, w := range *a.watches.Swap(&watches) {
		w.stop()
	}
	for _, w := range watches {
		w.start(settings)
	}
}

// A family is the providers that read any of the same counters.
type family struct {
	watches []*watch
	turn    *turn
}

func formFamilies(watches []*watch) {
	taken := map[*turn]bool{}
	for rest := slices.Clone(watches); len(rest) > 0; {
		f := &family{watches: []*watch{rest[0]}, turn: newTurn()}
		rest = rest[1:]
		for i := 0; i < len(f.watches); i++ {
			rest = slices.DeleteFunc(rest, func(w *watch) bool {
				related := w.devices.Overlaps(f.watches[i].devices)
				if related {
					f.watches = append(f.watches, w)
				}
				return related
			})
		}
		// An operator's probe goes on through a reload, and keeps its turn.
		for _, w := range f.watches {
			if old := w.family.Load(); old != nil && !taken[old.turn] {
				f.turn = old.turn
			}
		}
		taken[f.turn] = true
		for _, w := range f.watches {
			w.family.Store(f)
		}
	}
}

// mostExpected bounds the stored keys that are probed before anyone asks for them.
const mostExpected = 32

// Expect probes for the work that the gate is likely to be asked about: that of
// the named key pairs, and RSA-2048. It does nothing unless hardware is required.
func (a *Auditor) Expect() {
	for _, w := range *a.watches.Load() {
		if w.devices.Empty() {
			continue
		}
		keys, stored := w.provider.Keys(keyring.Daemon()), 0
		w.mu.Lock()
		for _, k := range keys {
			if k.Stored {
				stored++
			}
			if w.settings.RequireHardware && !k.Public.Type.Secret() && (!k.Stored || stored <= mostExpected) {
				w.recordFor(keyWork(k, kindsOf(k)[0]), 0, soon)
			}
		}
		if w.settings.RequireHardware {
			w.recordFor(Work{Kind: usualKinds[0]}, 0, soon)
		}
		w.mu.Unlock()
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

func readAll(ctx context.Context, watches []*watch) []kstat.Snapshot {
	snaps := make([]kstat.Snapshot, len(watches))
	var wg sync.WaitGroup
	for i, w := range watches {
		wg.Go(func() { snaps[i] = w.devices.Read(ctx) })
	}
	wg.Wait()
	return snaps
}
