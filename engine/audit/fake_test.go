package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/kstat"
)

var (
	rsa2048 = Kind{Algorithm: op.RSA, Bits: 2048}
	rsa4096 = Kind{Algorithm: op.RSA, Bits: 4096}
	aes128  = Kind{Algorithm: op.AES128CBC}
)

// A fakeCounter is a real counter file, which several cards may share.
type fakeCounter struct {
	t        *testing.T
	file     *os.File
	inMemory bool // it has no file, and counts only RSA

	mu      sync.Mutex // also guards its cards
	counted map[string]uint64
	step    uint64
	shown   [2]uint64
	spec    kstat.Spec // what the configuration says of it
	quieten func()
	log     bytes.Buffer
}

// A fakeCard is a provider that only pretends to compute. With synctest's
// clock, minutes of its audit take milliseconds.
type fakeCard struct {
	*fakeCounter
	name string

	state     provider.State
	took      time.Duration // by each operation
	maxBits   int           // larger keys run in software
	minBytes  int           // as do shorter inputs
	share     float64       // of the rest, what the device does
	owed      float64
	down      map[int]bool // key sizes that it does not offer
	noImport  bool
	noSession bool
	stored    map[string]*fakeKey
	callers   *fakeKey // the key that callers hand over, if they still have it
	tallies   map[Work]engine.Count
	probes    int
	keys      int
}

// A fakeKey is an RSA-2048 key.
type fakeKey struct {
	ref      keyring.Ref
	software bool
	private  bool // only administrators may use it
	presence keyring.Presence
}

func newFakeCard(t *testing.T) *fakeCard { return newFakeCounter(t).card("card") }

func newFakeCounter(t *testing.T) *fakeCounter {
	file, err := os.Create(filepath.Join(t.TempDir(), "kstat"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	c := &fakeCounter{t: t, file: file, counted: map[string]uint64{}, step: 1, shown: [2]uint64{1, 1}}
	c.set(func() {})
	return c
}

func (c *fakeCounter) card(name string) *fakeCard {
	return &fakeCard{
		fakeCounter: c, name: name, state: provider.State{Concurrency: maxLanes}, took: 4 * time.Millisecond,
		maxBits: 2048, minBytes: 512, share: 1, stored: map[string]*fakeKey{}, tallies: map[Work]engine.Count{},
	}
}

// set changes the counter or a card, and publishes the counters.
func (c *fakeCounter) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	shown := [2]uint64{c.counted["rsaprivate"] / c.step * c.step, c.counted["aes"] / c.step * c.step}
	same := shown == c.shown
	if c.shown = shown; same || c.inMemory {
		return
	}
	if _, err := c.file.WriteAt(fmt.Appendf(nil, "ncp:0:ncp0:rsaprivate\t%020d\nn2cp:0:n2cp0:aes\t%020d\n", shown[0], shown[1]), 0); err != nil {
		c.t.Error(err)
	}
}

// foreign is someone else's work on the device, in clumps, until the test ends or quieten is called.
func (c *fakeCounter) foreign(seed uint64, rate float64, every time.Duration) {
	ctx, stop := context.WithCancel(c.t.Context())
	rng := rand.New(rand.NewPCG(seed, 1))
	var wg sync.WaitGroup
	wg.Go(func() {
		for sleep(ctx, time.Duration(rng.ExpFloat64()*float64(every))) == nil {
			c.set(func() { c.counted["rsaprivate"] += uint64(0.5 + rng.ExpFloat64()*rate*every.Seconds()) })
		}
	})
	c.t.Cleanup(wg.Wait)
	c.quieten = stop
}

// store puts a key on the card, in place of any of that name.
func (c *fakeCard) store(name string, software bool) Work {
	k := &fakeKey{ref: keyring.Ref{Name: name, Serial: serials.Add(1)}, software: software, presence: keyring.Current}
	c.set(func() { c.stored[name] = k })
	return Work{rsa2048, k.ref}
}

var serials atomic.Uint64

// hide makes the counter file vanish until the returned function is called.
func (c *fakeCard) hide() (restore func()) {
	move := func(from, to string) {
		if err := os.Rename(from, to); err != nil {
			c.t.Error(err)
		}
	}
	name := c.file.Name()
	move(name, name+".away")
	return func() { move(name+".away", name) }
}

// do does callers' work, or if it is not tallied someone else's.
func (c *fakeCard) do(kind Kind, size int, n uint64, tallied bool) {
	if tallied {
		c.call(Work{Kind: kind}, size, n)
	} else {
		c.set(func() { c.compute(kind, nil, size, n) })
	}
}

func (c *fakeCard) call(work Work, size int, n uint64) {
	c.set(func() {
		key := c.callers
		if work.stored() {
			key = c.stored[work.Key.Name]
		}
		c.compute(work.Kind, key, size, n)
		count := c.tallies[work]
		count.Callers += n
		c.tallies[work] = count
	})
}

func (c *fakeCard) compute(kind Kind, key *fakeKey, size int, n uint64) {
	if kind.Bits <= c.maxBits && (kind.Bits != 0 || size >= c.minBytes) && (key == nil || !key.software) {
		c.owed += c.share * float64(n)
		c.counted[kind.stat()] += uint64(c.owed)
		c.owed -= math.Floor(c.owed)
	}
}

// visit is serve for work that passes the gate, if there is one. It returns how many operations did.
func (c *fakeCard) visit(a *Auditor, d time.Duration, works ...Work) (served int) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		for _, work := range works {
			if a == nil || c.admit(a, work) == nil {
				c.call(work, 0, 10)
				served += 10
			}
		}
	}
	return served
}

func (c *fakeCard) admit(a *Auditor, work Work) error {
	return a.Admit(c.name, engine.Work{Workload: provider.Workload(work.Kind), Key: work.Key}, 0)
}

// serve sends callers' traffic for a while: ten operations of each kind, ten
// times a second.
func (c *fakeCard) serve(d time.Duration, size int, kinds ...Kind) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		for _, kind := range kinds {
			c.do(kind, size, 10, true)
		}
	}
}

func (c *fakeCard) State() *provider.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return new(c.state)
}

func (c *fakeCard) Offers(kind Kind) error {
	c.mu.Lock()
	down := c.down[kind.Bits]
	c.mu.Unlock()
	if down || kind.Algorithm != op.RSA && kind.stat() != "aes" {
		return errors.New("not offered")
	}
	return c.State().Down
}

func (c *fakeCard) Work() (map[Work]engine.Count, int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.tallies), 0
}

func (c *fakeCard) tally(kind Kind) uint64 {
	work, _ := c.Work()
	return work[Work{Kind: kind}].Callers + work[Work{Kind: kind}].Probes
}

func (c *fakeCard) Keys(who keyring.Principal) (list []keyring.Named) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.stored)) {
		if k := c.stored[name]; !k.private || who.Admin() {
			list = append(list, keyring.Named{Ref: k.ref, Public: op.Key{Type: op.KeyRSA, Bits: 2048}, Stored: true})
		}
	}
	return list
}

func (c *fakeCard) Presence(ref keyring.Ref) keyring.Presence {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.stored[ref.Name]; k != nil && k.ref == ref {
		return k.presence
	}
	return keyring.Gone
}

func (c *fakeCard) Probe(_ context.Context, with ProbeWith, tallied bool) (Prober, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := fakeProber{card: c, bits: 2048, tallied: tallied}
	switch source := with.Throwaway; {
	case with.Named.Name != "":
		s.key = c.stored[with.Named.Name]
	case source == nil && c.callers == nil:
		return nil, op.ErrUnknownKey.Errorf("no recent key")
	case source == nil:
		s.key = c.callers
	case c.noSession, c.noImport && source.Generate == nil:
		return nil, op.ErrUnsupported.Errorf("no such session key")
	case source.Generate != nil:
		s.bits = source.Generate.Bits
	default:
		s.bits = source.Material.Bits
	}
	c.probes++
	c.keys++
	return s, nil
}

type fakeProber struct {
	card    *fakeCard
	key     *fakeKey
	bits    int
	tallied bool
}

func (s fakeProber) Keys() []engine.ProbeKey { return []engine.ProbeKey{{Uses: op.UseSign}} }

func (s fakeProber) Do(_ context.Context, _ uint32, r op.Request) (op.Result, error) {
	c := s.card
	time.Sleep(c.took)
	work := Work{Kind: Kind{Algorithm: r.Algorithm}}
	if r.Algorithm == op.RSA {
		work.Bits = s.bits
	}
	if s.key != nil {
		work.Key = s.key.ref
	}
	c.set(func() {
		c.compute(work.Kind, s.key, len(r.Input), 1)
		count := c.tallies[work]
		if s.tallied {
			count.Probes++
		} else {
			count.Audited++
		}
		c.tallies[work] = count
	})
	return op.Result{}, nil
}

func (s fakeProber) Close() { s.card.set(func() { s.card.keys-- }) }

// Write takes the audit's log.
func (c *fakeCounter) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.Write(p)
}

func (c *fakeCard) logged(text string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.Count(c.log.String(), text)
}

func (c *fakeCard) probeCount() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.probes
}

func (c *fakeCard) subject() Subject {
	ncp, n2cp := c.spec, c.spec
	if c.inMemory {
		ncp.Profile = "ncp"
		return Subject{Name: c.name, Provider: c, Counters: []kstat.Spec{ncp}}
	}
	ncp.Profile, ncp.Path, n2cp.Profile, n2cp.Path = "ncp", c.file.Name(), "n2cp", c.file.Name()
	return Subject{Name: c.name, Provider: c, Counters: []kstat.Spec{ncp, n2cp}}
}

var (
	watching  = Settings{Continuous: true, Interval: 5 * time.Second, Recheck: 10 * time.Minute}
	requiring = Settings{Continuous: true, Interval: 5 * time.Second, Recheck: 10 * time.Minute, RequireHardware: true, Grace: time.Minute}
)

// audited starts an audit, and at the end checks that it left no key behind.
func (c *fakeCard) audited(settings Settings, siblings ...*fakeCard) *Auditor {
	return c.auditedFrom(1, settings, siblings...)
}

func (c *fakeCard) auditedFrom(seed uint64, settings Settings, siblings ...*fakeCard) *Auditor {
	a, rng := New(hclog.New(&hclog.LoggerOptions{Output: c})), rand.New(rand.NewPCG(seed, 2))
	a.prepare = func(w *watch) {
		if w.seeded = rand.New(rand.NewPCG(rng.Uint64(), 3)); c.inMemory {
			w.devices.Simulate(func() string {
				c.mu.Lock()
				defer c.mu.Unlock()
				return fmt.Sprintf("ncp:0:ncp0:rsaprivate\t%d\n", c.shown[0])
			})
		}
	}
	subjects := []Subject{c.subject()}
	for _, sibling := range siblings {
		subjects = append(subjects, sibling.subject())
	}
	a.Configure(settings, subjects)
	a.Expect()
	c.t.Cleanup(func() {
		if a.Close(); c.keys != 0 {
			c.t.Errorf("%d probe keys were left behind", c.keys)
		}
		if c.t.Failed() {
			c.t.Log(&c.log)
		}
	})
	return a
}

func wantVerdict(t *testing.T, a *Auditor, kind Kind, want kstat.Verdict, reason string) Status {
	t.Helper()
	kinds, _ := a.Verdicts("card", keyring.Daemon())
	for _, s := range kinds {
		if s.Algorithm == kind.String() {
			if s.Verdict != want || !strings.Contains(s.Reason, reason) {
				t.Errorf("%s is %s (%s); want %s (%s)", kind, s.Verdict, s.Reason, want, reason)
			}
			return s
		}
	}
	t.Errorf("no verdict for %s", kind)
	return Status{}
}

// verdict returns the standing verdict on exactly this work.
func (c *fakeCard) verdict(a *Auditor, work Work) Status {
	w, err := a.find(c.name)
	if err != nil {
		c.t.Fatal(err)
	}
	return w.statuses([]Work{work})[work]
}

func (c *fakeCard) want(a *Auditor, work Work, want ...kstat.Verdict) {
	c.t.Helper()
	if s := c.verdict(a, work); !slices.Contains(want, s.Verdict) {
		c.t.Errorf("%s on %s is %s (%s); want %s", work, c.name, s.Verdict, s.Reason, want)
	}
}
