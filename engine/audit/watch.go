package audit

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/kstat"
)

// A watch is the audit of one provider.
type watch struct {
	name     string
	provider Provider
	specs    []kstat.Spec
	devices  *kstat.Devices
	gauges   map[string]*gauge // by statistic; those with one counter share one
	family   atomic.Pointer[family]
	log      hclog.Logger

	wake   chan struct{} // a probe has become due
	probed chan struct{} // a probe has ended

	// Configure alone touches these.
	cancel context.CancelFunc
	loops  sync.WaitGroup

	// index lets requests read these two while mu is busy. Changing them takes both.
	index    sync.RWMutex
	records  map[Work]*record
	admitted map[Kind]int         // how many records the gate is open for
	refusals map[refusalKey]error // guarded by index alone

	mu       sync.Mutex
	settings Settings
	seeded   *rand.Rand // nil outside tests
	queue    queue
	restarts int
	workers  int // that are up
	down     bool
	foreign  Foreign
}

// A gauge is a counter, and what the audit has learnt of it. watch.mu guards the latter.
type gauge struct {
	*kstat.Counter
	// lag is how long a probe found it to take, or until then how long it may.
	lag time.Duration
	// prompt is set if that probe never had to wait for it.
	prompt bool
	// leak is the share of the work that it was found to miss with every probe in order.
	leak float64
	// jobs is its rise for each operation, or zero until a probe has shown it.
	jobs  float64
	joint jointLedger
}

func newWatch(s Subject, log hclog.Logger) *watch {
	state := s.Provider.State()
	w := &watch{
		name: s.Name, provider: s.Provider, specs: s.Counters, devices: kstat.Open(s.Counters), gauges: map[string]*gauge{},
		log: log.With("provider", s.Name), records: map[Work]*record{}, admitted: map[Kind]int{}, refusals: map[refusalKey]error{},
		wake: make(chan struct{}, 1), probed: make(chan struct{}, 1),
		restarts: state.Restarts, workers: state.WorkersUp, down: state.Down != nil,
		queue: queue{served: map[keyring.Account]time.Time{}, progress: map[Work]kstat.Progress{}},
	}
	byName := map[string]*gauge{}
	for _, stat := range statistics {
		if c, err := w.devices.Counter(stat); err == nil {
			if byName[c.Name] == nil {
				byName[c.Name] = &gauge{Counter: c, lag: w.devices.Patience()}
			}
			w.gauges[stat] = byName[c.Name]
		}
	}
	return w
}

var statistics = kstat.Statistics()

func (w *watch) start(settings Settings) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.settings = settings
	if w.devices.Empty() {
		return
	}
	var ctx context.Context
	ctx, w.cancel = context.WithCancel(context.Background())
	w.loops.Go(func() { w.probeLoop(ctx) })
	if settings.RequireHardware {
		w.loops.Go(func() { w.gateLoop(ctx) })
	}
	if settings.Continuous {
		w.loops.Go(func() { w.compareLoop(ctx, settings.Interval) })
	}
}

func (w *watch) stop() {
	if w.cancel != nil {
		w.cancel()
	}
	w.loops.Wait()
}

// fixed returns the verdict on work that no reading could change.
func (w *watch) fixed(kind Kind) (kstat.Finding, bool) {
	if w.gauges[kind.stat()] != nil {
		return kstat.Finding{}, false
	}
	if w.devices.Empty() && w.provider.State().Software {
		return kstat.Finding{Verdict: kstat.Software, Reason: "the provider is known to compute on this host's processor"}, true
	}
	_, err := w.devices.Counter(kind.stat())
	return unknown(err), true
}

func unknown(cause error) kstat.Finding {
	return kstat.Finding{Verdict: kstat.Unknown, Reason: cause.Error()}
}

// labelled keeps a simulated figure from passing for a device's.
func (w *watch) labelled(reason string) string {
	if w.provider.State().Simulated {
		return "simulated card: " + reason
	}
	return reason
}

// jitter returns between least times d and d, so that daemons which started together drift apart. w.mu is held.
func (w *watch) jitter(d time.Duration, least float64) time.Duration {
	draw := rand.Float64
	if w.seeded != nil {
		draw = w.seeded.Float64
	}
	return time.Duration(float64(d) * (least + (1-least)*draw()))
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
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
