package engine_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

func (f *fixture) signer(uid uint32) func() error {
	s := f.session(uid)
	handle := must(s.LoadKey(f.Context(), material(rsaKeys()[0])))
	return func() error { return f.sign(s, handle, rsaKeys()[0]) }
}

// stall holds every task in d until the returned function is called.
func (f *fixture) stall(d *device) (release func()) {
	gate := make(chan struct{})
	d.onRun(func(*provider.Task) error { <-gate; return nil })
	release = sync.OnceFunc(func() { close(gate) })
	f.Cleanup(release)
	return release
}

func (f *fixture) inBackground(wg *sync.WaitGroup, n int, call func() error) {
	before := f.usage().Queued
	for range n {
		wg.Go(func() {
			if err := call(); err != nil {
				f.Error(err)
			}
		})
	}
	f.eventually("the requests are queued", func() bool {
		waiting := 0
		for _, p := range f.Status() {
			waiting += p.Queued + p.Running
		}
		return waiting == before+n
	})
}

func TestOrderedPassesOverThoseThatCannot(t *testing.T) {
	small, down := newDevice(), newDevice()
	small.change(func(s *provider.State) { s.Algorithms = map[op.Algorithm]provider.Capability{op.RSA: {MaxBits: 512}} })
	down.change(func(s *provider.State) { s.Down = errors.New("wrong PIN") })
	f := start(t, small, down, host(), newDevice())
	sign := f.signer(1)
	f.ok(sign())
	f.ok(f.Disable(t.Context(), "c"))
	f.ok(sign())
	if f.completed(2) != 1 || f.completed(3) != 1 {
		t.Errorf("the work went elsewhere: %+v", f.Status())
	}
	f.ok(f.Disable(t.Context(), "d"))
	f.fails(sign(), op.ErrUnavailable, "a: does not take keys of this size; b: wrong PIN; c: disabled")
	f.fails(f.Enable("z"), op.ErrInvalid, "a, b, c, d")
}

func TestRequestsWaitForTheOnlyProviderToRecover(t *testing.T) {
	d := newDevice()
	f := start(t, d)
	sign := f.signer(1)
	var crashed atomic.Bool
	d.onRun(func(*provider.Task) error {
		if crashed.Swap(true) {
			return nil
		}
		d.change(func(s *provider.State) { s.Down = errors.New("crashed") })
		time.AfterFunc(50*time.Millisecond, func() { d.change(func(s *provider.State) { s.Down = nil; s.Restarts++ }) })
		return op.ErrUnavailable
	})
	f.ok(sign())
	if s := f.Status()[0]; f.completed(0) != 1 || s.Errors != 1 {
		t.Errorf("%+v", s)
	}

	d.onRun(func(*provider.Task) error { return op.ErrUnavailable.Errorf("it crashed again") })
	f.fails(sign(), op.ErrUnavailable, "it crashed again")
	f.fails(f.Status()[0].Failing, op.ErrUnavailable, "it crashed again")
	d.before.Store(nil)
	f.ok(errors.Join(sign(), f.Status()[0].Failing))
}

func TestBalancedUsesEveryProvider(t *testing.T) {
	slow := newDevice()
	f := start(t, slow, newDevice())
	f.config.Policy = engine.Balanced
	f.apply()
	sign := f.signer(1)
	f.eventually("both have worked", func() bool { f.ok(sign()); return f.completed(0) > 2 && f.completed(1) > 2 })

	release := f.stall(slow)
	var wg sync.WaitGroup
	f.eventually("one request is stuck", func() bool {
		if f.usage().Queued == 0 {
			wg.Go(func() { _ = sign() })
		}
		return f.Status()[0].Running == 1
	})
	for range 10 {
		f.ok(sign()) // it would hang on the stuck one
	}
	release()
	wg.Wait()
}

func TestFastestFollowsMeasurement(t *testing.T) {
	slow := newDevice()
	slow.onRun(func(*provider.Task) error { time.Sleep(100 * time.Millisecond); return nil })
	f := start(t, slow, host())
	f.config.Policy = engine.Fastest
	f.apply()
	sign := f.signer(1)
	for range 40 {
		f.ok(sign())
	}
	status := f.Status()
	if f.completed(0) > 10 || len(status[0].Speeds) != 1 || status[0].Speeds[0].Time < 100*time.Millisecond {
		t.Errorf("the slow provider did %d of 40: %+v", f.completed(0), status[0].Speeds)
	}
}

type gate func(string) error

func (g gate) Admit(provider string, _ engine.Work, _ keyring.Account) error { return g(provider) }

func TestGateBindsCallersButNotProbes(t *testing.T) {
	f := start(t, host())
	f.config.Gate = gate(func(string) error { return op.ErrNotHardware.Errorf("it is software") })
	f.apply()
	f.fails(f.signer(1)(), op.ErrNotHardware, "a: it is software")

	probe := must(f.NewProbe("a", true))
	defer probe.Close()
	handle, _, err := probe.Key(t.Context(), provider.KeySource{Generate: &provider.KeySpec{Type: op.KeyRSA, Bits: 1024}})
	f.ok(err)
	must(f.do(probe.Session, handle, signRequest()))
}

func TestQueueIsBoundedAndDropsExpiredWork(t *testing.T) {
	d := newDevice()
	f := start(t, d)
	f.config.Limits = engine.Limits{Queue: keyring.Limit{Total: 5, PerUser: 3}}
	f.apply()
	one, two := f.signer(1), f.session(2)
	handle := must(two.LoadKey(t.Context(), material(rsaKeys()[0])))
	release := f.stall(d)
	var wg sync.WaitGroup
	f.inBackground(&wg, 3, one)
	f.fails(one(), op.ErrOverloaded, "limits.queue_per_user")
	f.eventually("both dispatchers are stuck", func() bool { return f.Status()[0].Running == 2 })

	ctx, leave := context.WithCancel(t.Context())
	f.inBackground(&wg, 2, func() error {
		if _, err := two.Do(ctx, engine.Call{Key: handle, Request: signRequest()}); !errors.Is(err, op.ErrDeadline) {
			return errors.Join(errors.New("abandoned work was done"), err)
		}
		return nil
	})
	f.fails(f.sign(two, handle, nil), op.ErrOverloaded, "raise limits.queue")
	leave()
	release()
	wg.Wait()
	if s := f.Status()[0]; f.completed(0) != 3 || s.Expired != 2 || f.usage().Queued != 0 {
		t.Errorf("%+v", s)
	}
}

func TestFloodAndBulkWorkTakeTurnsWithOthers(t *testing.T) {
	d := newDevice()
	d.change(func(s *provider.State) { s.Concurrency = 1 })
	f := start(t, d)
	flood, bulk, other := f.signer(1), f.session(2), f.session(3)
	handle := must(other.LoadKey(t.Context(), material(rsaKeys()[2])))

	var order []int
	gate := make(chan struct{})
	d.onRun(func(t *provider.Task) error { <-gate; order = append(order, len(t.Input)); return nil })
	var wg sync.WaitGroup
	f.inBackground(&wg, 20, flood)
	f.inBackground(&wg, 1, func() error {
		_, err := f.do(bulk, 0, op.Request{Algorithm: op.SHA1, Verb: op.Digest, Input: make([]byte, 2<<20)})
		return err
	})
	f.inBackground(&wg, 1, func() error { return f.sign(other, handle, rsaKeys()[2]) })
	close(gate)
	wg.Wait()
	if turn := slices.Index(order, rsaKeys()[2].Size()); turn > 4 {
		t.Errorf("the lone signature waited for %v", order[:turn])
	}
}

func TestReloadLetsARemovedProviderFinish(t *testing.T) {
	d := newDevice()
	f := start(t, d)
	sign := f.signer(1)
	release := f.stall(d)
	var wg sync.WaitGroup
	f.inBackground(&wg, 5, sign)
	f.eventually("two are running", func() bool { return f.Status()[0].Running == 2 })

	f.config.Providers = []*provider.Instance{provider.NewInstance("a", host(), true)}
	f.apply()
	f.ok(sign())
	if d.closed.Load() {
		t.Error("the provider was closed with work in it")
	}
	release()
	wg.Wait()
	f.eventually("it is closed", d.closed.Load)
	if f.completed(0) != 6 {
		t.Errorf("counted %d operations", f.completed(0))
	}
}

func TestBatchesHoldOneSize(t *testing.T) {
	d := &batching{device: newDevice(), gate: make(chan struct{})}
	d.change(func(s *provider.State) {
		s.Concurrency, s.Algorithms = 1, map[op.Algorithm]provider.Capability{op.RSA: {Batch: 4}}
	})
	f := start(t, d)
	var wg sync.WaitGroup
	for i := range 17 {
		s, key := f.session(1), rsaKeys()[i%2*2]
		handle := must(s.LoadKey(t.Context(), material(key)))
		f.inBackground(&wg, 1, func() error { return f.sign(s, handle, key) })
		f.eventually("the first is running", func() bool { return f.Status()[0].Running == 1 })
	}
	close(d.gate)
	wg.Wait()
	if s := f.Status()[0]; !slices.Equal(d.sizes, []int{1, 4, 4, 4, 4}) || s.Lanes != 20 || s.LanesFilled != 17 {
		t.Errorf("batches of %v, %d of %d lanes", d.sizes, s.LanesFilled, s.Lanes)
	}
}

type batching struct {
	*device
	gate  chan struct{}
	sizes []int
}

func (b *batching) Run(batch []*provider.Task) {
	<-b.gate
	b.sizes = append(b.sizes, len(batch))
	for _, t := range batch {
		if b.device.Run([]*provider.Task{t}); len(t.Input) != len(batch[0].Input) {
			t.Err = op.ErrInvalid.Errorf("mixed sizes in one batch")
		}
	}
}

func TestHugeKeysDoNotHoldTheWorkers(t *testing.T) {
	d := newDevice()
	d.onHost = true
	entered, release := make(chan struct{}), make(chan struct{})
	d.onRun(func(task *provider.Task) error {
		if len(task.Input) > 512 {
			entered <- struct{}{}
			<-release
		}
		return nil
	})
	f := start(t, d)
	s := f.session(1)
	huge := must(s.LoadKey(t.Context(), rsaFrom(65537, mersenne(2281), mersenne(2203))))
	results := make(chan error)
	for range 2 { // as many as there are workers
		go func() {
			_, err := f.do(s, huge, signRequest())
			results <- err
		}()
		<-entered
	}
	other := f.session(2)
	f.ok(f.sign(other, must(other.LoadKey(t.Context(), material(rsaKeys()[0]))), rsaKeys()[0]))
	close(release)
	f.ok(errors.Join(<-results, <-results))
}
