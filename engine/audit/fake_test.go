package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/kstat"
)

var (
	rsa2048 = Kind{Algorithm: op.RSA, Bits: 2048}
	rsa4096 = Kind{Algorithm: op.RSA, Bits: 4096}
	aes128  = Kind{Algorithm: op.AES128CBC}
)

// A fakeCard is a provider that only pretends to compute, behind a real counter
// file. With synctest's clock, minutes of its audit take milliseconds.
type fakeCard struct {
	t    *testing.T
	file *os.File

	mu       sync.Mutex
	state    provider.State
	maxBits  int // larger keys run in software
	minBytes int // as do shorter inputs
	noImport bool
	counted  map[string]uint64
	tallies  map[Kind]uint64
	probes   int
	keys     int
	log      bytes.Buffer
}

func newFakeCard(t *testing.T) *fakeCard {
	file, err := os.Create(filepath.Join(t.TempDir(), "kstat"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	c := &fakeCard{t: t, file: file, maxBits: 2048, minBytes: 512, counted: map[string]uint64{}, tallies: map[Kind]uint64{}}
	c.state.Concurrency = maxLanes
	c.set(func() {})
	return c
}

// set changes the card, and publishes its counters.
func (c *fakeCard) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	text := fmt.Sprintf("ncp:0:ncp0:rsaprivate\t%020d\nn2cp:0:n2cp0:aes\t%020d\n", c.counted["rsaprivate"], c.counted["aes"])
	if _, err := c.file.WriteAt([]byte(text), 0); err != nil {
		c.t.Error(err)
	}
}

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

func (c *fakeCard) do(kind Kind, size int, n uint64, tallied bool) {
	c.set(func() {
		if kind.Bits <= c.maxBits && (kind.Bits != 0 || size >= c.minBytes) {
			c.counted[kind.stat()] += n
		}
		if tallied {
			c.tallies[kind] += n
		}
	})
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
	if kind.Algorithm != op.RSA && kind != aes128 {
		return errors.New("not offered")
	}
	return c.State().Down
}

func (c *fakeCard) Work() map[Kind]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.tallies)
}

func (c *fakeCard) Probe(_ context.Context, source *provider.KeySource, tallied bool) (Prober, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := fakeProber{card: c, tallied: tallied}
	switch {
	case source.Generate != nil:
		s.bits = source.Generate.Bits
	case c.noImport:
		return nil, op.ErrUnsupported.Errorf("no import")
	default:
		s.bits = source.Material.Bits
	}
	c.probes++
	c.keys++
	return s, nil
}

type fakeProber struct {
	card    *fakeCard
	bits    int
	tallied bool
}

func (s fakeProber) Public() op.Key { return op.Key{} }

func (s fakeProber) Do(_ context.Context, r op.Request) (op.Result, error) {
	time.Sleep(4 * time.Millisecond)
	kind := Kind{Algorithm: r.Algorithm}
	if r.Algorithm == op.RSA {
		kind.Bits = s.bits
	}
	s.card.do(kind, len(r.Input), 1, s.tallied)
	return op.Result{}, nil
}

func (s fakeProber) Close() { s.card.set(func() { s.card.keys-- }) }

// Write takes the audit's log.
func (c *fakeCard) Write(p []byte) (int, error) {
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
	return Subject{
		Name: "card", Provider: c,
		Counters: []kstat.Spec{{Profile: "ncp", Path: c.file.Name()}, {Profile: "n2cp", Path: c.file.Name()}},
	}
}

var (
	watching  = Settings{Continuous: true, Interval: 5 * time.Second, Recheck: 10 * time.Minute}
	requiring = Settings{Continuous: true, Interval: 5 * time.Second, Recheck: 10 * time.Minute, RequireHardware: true, Grace: time.Minute}
)

// audited starts an audit, and at the end checks that it left no key behind.
func (c *fakeCard) audited(settings Settings) *Auditor {
	a := New(hclog.New(&hclog.LoggerOptions{Output: c}))
	a.Configure(settings, []Subject{c.subject()})
	a.Expect("card", rsa2048)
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
	for _, s := range a.Verdicts("card") {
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
