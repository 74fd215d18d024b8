package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc/control"
)

// The test binary is its own worker: a fake device, or a faulty worker.
// Package hsm tests recovery, with the simulated card.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == Command {
		if fault := os.Getenv(faultVariable); fault != "" {
			serveFaulty(fault)
		} else {
			fmt.Println(Serve(fakeService{}))
		}
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

const attachFake control.Command[control.None, uint32] = "attach"

type fakeService struct{}

func (fakeService) Stalled() time.Duration { return 0 }
func (fakeService) Close()                 {}

func (fakeService) Register(m control.Mux[*Child]) {
	control.Handle(m, attachFake, func(_ context.Context, c *Child, _ control.None) (uint32, error) {
		return c.Add(&fakeDevice{loads: map[string]int{}}), nil
	})
}

// A fakeDevice answers each task with its key, its input, and the Run that it was in.
type fakeDevice struct {
	runs   atomic.Int32
	queued atomic.Int32   // loads that wait for their callers to go
	loads  map[string]int // the tests load one key at a time
}

// A fakeKey behaves as its locator says.
type fakeKey struct {
	locator string
	load    int
	maxAge  time.Duration
}

func (k fakeKey) Close() {}

func (k fakeKey) Facts() provider.KeyFacts {
	if k.locator == "replaced" {
		return provider.KeyFacts{Mark: []byte{byte(k.load)}}
	}
	return provider.KeyFacts{}
}

func (*fakeDevice) State() *provider.State      { return &provider.State{Concurrency: 1} }
func (*fakeDevice) Probe(context.Context) error { return nil }
func (*fakeDevice) Close() error                { return nil }

func (*fakeDevice) OpenStream(context.Context, provider.Key, op.Request) (provider.Stream, error) {
	return nil, op.ErrUnsupported
}

func (d *fakeDevice) Load(ctx context.Context, source provider.KeySource) (provider.Key, error) {
	if source.Locator == "queued" {
		d.queued.Add(1)
		defer d.queued.Add(-1)
		<-ctx.Done()
		return nil, ctx.Err()
	}
	d.loads[source.Locator]++
	return fakeKey{source.Locator, d.loads[source.Locator], source.MaxAge}, nil
}

func (d *fakeDevice) Run(batch []*provider.Task) {
	run := d.runs.Add(1)
	for _, task := range batch {
		switch k := task.Key.(fakeKey); {
		case k.locator == "always lost", k.load == 1 && (k.locator == "lost once" || k.locator == "replaced"):
			task.Err = op.ErrUnknownKey
		case string(task.Input) == "bad":
			task.Err = op.ErrDecrypt.Errorf("bad padding")
		case string(task.Input) == "waiting?":
			task.Result.Output = fmt.Append(task.Result.Output, d.queued.Load())
		case string(task.Input) == "max age?":
			task.Result.Output = fmt.Append(task.Result.Output, k.maxAge)
		case string(task.Input) == "timed?":
			task.Result.Output = fmt.Append(task.Result.Output, !task.Deadline.IsZero())
		default:
			task.Result.Output = fmt.Appendf(task.Result.Output, "%s %s, run %d of %d tasks", k.locator, task.Input, run, len(batch))
		}
	}
}

type fakeDriver struct{}

func (fakeDriver) Ready() error       { return nil }
func (fakeDriver) Lost(error)         {}
func (fakeDriver) Warnings() []string { return nil }

func (fakeDriver) Attach(ctx context.Context, worker control.Transport) (uint32, error) {
	return attachFake.Call(ctx, worker, control.None{})
}

// openFake returns a provider whose first attempt is over.
func openFake(t *testing.T, pool *Pool, spec Spec) *Provider {
	t.Helper()
	p := pool.Open(spec, fakeDriver{}, hclog.NewNullLogger())
	t.Cleanup(func() { p.Close() })
	await(t, "the first attempt", func() bool {
		down := p.State().Down
		return down == nil || !strings.Contains(down.Error(), "still starting")
	})
	return p
}

func newPool() *Pool { return NewPool(hclog.NewNullLogger()) }

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func loadKey(t *testing.T, p *Provider, locator string) provider.Key {
	t.Helper()
	k, err := p.Load(t.Context(), provider.KeySource{Locator: locator})
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func newTask(k provider.Key, input string) *provider.Task {
	return &provider.Task{Key: k, Request: op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Input: []byte(input)}}
}

func wantOutput(t *testing.T, task *provider.Task, want string) {
	t.Helper()
	if task.Err != nil || string(task.Result.Output) != want {
		t.Errorf("got %.80q, %v; want %q", task.Result.Output, task.Err, want)
	}
}

func wantError(t *testing.T, err error, code op.Code, words string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %.200q (%v); want %v with %q", err, op.CodeOf(err), code, words)
	}
}
