package worker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/ipc/control"
)

// A Spec describes a provider's workers. Providers whose Name, Variant, User and
// Env are equal share their first worker, their second, and so on.
type Spec struct {
	Name        string // what it runs, for logs
	Variant     string // anything else that two providers cannot differ in; not logged
	User        string
	Env         []string
	HangTimeout time.Duration // how long a call may be stuck; a shared worker uses the longest
	Workers     int           // how many processes attach the device; zero means one

	number int // which of them this is
}

func (s Spec) identity() string {
	return fmt.Sprintf("%q %q %q %q %d", s.Name, s.Variant, s.User, s.Env, s.number)
}

// A Pool starts workers when providers need them, and ends them when none does.
type Pool struct {
	log         hclog.Logger
	answerLimit time.Duration // see process.call

	mu     sync.Mutex
	shared map[string]*sharedProcess
}

// NewPool returns a pool with no workers.
func NewPool(log hclog.Logger) *Pool {
	return &Pool{log: log, answerLimit: baseAnswerLimit, shared: map[string]*sharedProcess{}}
}

// A sharedProcess is a process and the providers that hold it.
type sharedProcess struct {
	*process
	started      chan struct{} // closed when process or err is set
	err          error
	hangTimeouts []time.Duration // one for each provider
}

// acquire returns a running worker: the shared one, or if alone a new one that stays private.
func (p *Pool) acquire(spec Spec, alone bool) (*sharedProcess, error) {
	p.mu.Lock()
	t := p.shared[spec.identity()]
	fresh := alone || t == nil || t.spent()
	if fresh {
		t = &sharedProcess{started: make(chan struct{})}
		if !alone {
			p.shared[spec.identity()] = t
		}
	}
	t.hangTimeouts = append(t.hangTimeouts, spec.HangTimeout)
	p.mu.Unlock()
	if fresh {
		t.process, t.err = start(context.Background(), spec, p.answerLimit, p.log.With("module", spec.Name))
		close(t.started)
	}
	<-t.started
	if t.err != nil {
		p.release(spec, t)
		return nil, t.err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	t.hangTimeout.Store(int64(slices.Max(t.hangTimeouts)))
	return t, nil
}

// spent reports whether a new worker should take its place.
func (t *sharedProcess) spent() bool {
	select {
	case <-t.started:
		return t.err != nil || !t.alive() || t.outdated.Load()
	default:
		return false
	}
}

// release ends the worker if nobody else holds it, and reports whether somebody does.
func (p *Pool) release(spec Spec, t *sharedProcess) (held bool) {
	p.mu.Lock()
	i := slices.Index(t.hangTimeouts, spec.HangTimeout)
	t.hangTimeouts = slices.Delete(t.hangTimeouts, i, i+1)
	held = len(t.hangTimeouts) > 0
	if !held && p.shared[spec.identity()] == t {
		delete(p.shared, spec.identity())
	}
	if held && t.process != nil {
		t.hangTimeout.Store(int64(slices.Max(t.hangTimeouts)))
	}
	p.mu.Unlock()
	if !held && t.process != nil {
		t.stop()
	}
	return held
}

// Once runs job against a worker of its own, which then ends.
func (p *Pool) Once(spec Spec, job func(control.Transport) error) error {
	t, err := p.acquire(spec, true)
	if err != nil {
		return err
	}
	defer p.release(spec, t)
	return job(t.process)
}
