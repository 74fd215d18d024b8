package engine

import (
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/sched"
)

// maxWorkerBits is the largest key for the host's workers. One operation with
// a larger key can take seconds, for which a worker would read no requests,
// so those run beside the workers, as a device's work does.
const maxWorkerBits = 4096

// A target is a provider with the engine's queue and accounts for it.
type target struct {
	*provider.Instance
	engine  *Engine
	pool    *sched.Pool[*job]
	tallies *tallies
	speeds  speeds

	queued, running atomic.Int64
	failure         atomic.Pointer[failure] // until it next completes a request
}

// A failure is a request that a provider failed, and that no retry mended.
type failure struct {
	err error
	at  time.Time
}

func (t *target) failing() error {
	if f := t.failure.Load(); f != nil && time.Since(f.at) < keyring.FaultMemory {
		return f.err
	}
	return nil
}

func newTarget(e *Engine, p *provider.Instance, t *tallies) *target {
	return &target{Instance: p, engine: e, tallies: t, pool: sched.NewPool(func() sched.Runner[*job] { return new(runner).run })}
}

// enqueue queues j, which has entered the provider.
func (t *target) enqueue(j *job, polling bool) {
	t.queued.Add(1)
	switch {
	case !t.OnHost:
		t.pool.Push(j, t.State().Concurrency)
	case j.Work.Bits > maxWorkerBits:
		t.pool.Push(j, t.engine.options.Workers)
	default:
		t.engine.host.Push(j, polling)
	}
}

func (t *target) retire() {
	t.Retire()
	t.pool.Close()
	t.engine.Keys.Evict(t.Instance)
	if err := t.Close(); err != nil {
		t.engine.options.Log.Warn("closing a provider failed", "provider", t.Name, "error", err)
	}
}
