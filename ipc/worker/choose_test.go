package worker

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc/control"
)

// A lonelyDriver notes whether two workers were ever in Attach at once.
type lonelyDriver struct {
	fakeDriver
	inside, crowded atomic.Bool
}

func (d *lonelyDriver) Attach(ctx context.Context, worker control.Transport) (uint32, error) {
	if d.inside.Swap(true) {
		d.crowded.Store(true)
	}
	defer d.inside.Store(false)
	return d.fakeDriver.Attach(ctx, worker)
}

func openThree(t *testing.T) *Provider {
	driver := &lonelyDriver{}
	p := newPool().Open(Spec{HangTimeout: time.Minute, Workers: 3}, driver, hclog.NewNullLogger())
	t.Cleanup(func() {
		if p.Close(); driver.crowded.Load() {
			t.Error("calls of the driver overlapped")
		}
	})
	await(t, "the workers", func() bool { return p.State().WorkersUp == 3 })
	return p
}

func TestBatchFollowsItsThrowawayKeys(t *testing.T) {
	p := openThree(t)
	var tasks []*provider.Task
	for range 2 {
		k, err := p.Load(t.Context(), provider.KeySource{Generate: &provider.KeySpec{Type: op.KeyRSA}})
		if err != nil {
			t.Fatal(err)
		}
		k.(*key).origin.running.Add(1) // so that the next goes to another worker
		tasks = append(tasks, newTask(k, "input"))
	}
	p.Run(tasks)
	for _, task := range tasks {
		wantOutput(t, task, " input, run 1 of 1 tasks")
	}
}

func TestProbesGoRoundEveryWorker(t *testing.T) {
	p := openThree(t)
	k := loadKey(t, p, "www")
	for _, probe := range []bool{false, true} {
		for range p.workers {
			task := newTask(k, "input")
			task.Probe = probe
			if p.Run([]*provider.Task{task}); task.Err != nil {
				t.Fatal(task.Err)
			}
		}
		for i, s := range p.workers {
			if used := k.(*key).isIn(s.current.Load()); used != (probe || i == 0) {
				t.Errorf("with probe %t, worker %d was used: %t", probe, i, used)
			}
		}
	}
}

func TestStuckWorkerHoldsUpOnlyItsOwnWork(t *testing.T) {
	p := openThree(t)
	k := loadKey(t, p, "www")
	first := p.workers[0].current.Load()
	if err := unix.Kill(first.pid, unix.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	await(t, "it to stop", func() bool {
		return unix.Waitid(unix.P_PID, first.pid, new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil) == nil
	})
	stuck, done := newTask(k, "stuck"), make(chan struct{})
	go func() {
		p.Run([]*provider.Task{stuck})
		close(done)
	}()
	await(t, "the task to be sent", func() bool { return first.running.Load() == 1 })
	other := newTask(k, "other")
	p.Run([]*provider.Task{other})
	wantOutput(t, other, "www other, run 1 of 1 tasks")

	first.kill(op.ErrUnavailable)
	<-done
	wantError(t, stuck.Err, op.ErrUnavailable, "")
	await(t, "its successor", func() bool {
		state := p.State()
		if state.Down != nil {
			t.Fatal(state.Down)
		}
		return state.Restarts == 1 && state.Concurrency == 3
	})
}

func TestProviderOffersWhatEveryWorkerDoes(t *testing.T) {
	both := &provider.State{Algorithms: map[op.Algorithm]provider.Capability{op.RSA: {}, op.SHA256: {}}, Concurrency: 2}
	sum := *both
	addState(&sum, &provider.State{Algorithms: map[op.Algorithm]provider.Capability{op.RSA: {}},
		Omitted: map[op.Algorithm]string{op.SHA256: "it crashed"}, Concurrency: 2})
	if len(sum.Algorithms) != 1 || sum.Omitted[op.SHA256] != "it crashed" || sum.Concurrency != 4 || len(both.Algorithms) != 2 {
		t.Errorf("got %+v from %+v", sum, both)
	}
}
