package engine

// A request passes through these stages, which follow in this order:
//
//	start    the keyring grants its key, the limits admit it, and its scheme accepts it
//	route    it joins a provider's queue, or waits for one (route.go)
//	run      its scheme prepares a task, the provider runs a batch of them, and
//	         the scheme collects the result; bulk work goes round again (run.go)
//	finish   the caller gets the result

import (
	"context"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/sched"
	"github.com/p11accel/p11accel/engine/scheme"
)

// maxTimeout bounds the time that a caller may ask for.
const maxTimeout = 10 * time.Minute

// A Call is an operation, or the next piece of a stream.
type Call struct {
	Key     uint32 // a handle, or zero
	Update  bool   // feed Stream, with Request.Input alone
	Stream  uint32
	Final   bool
	Timeout time.Duration // zero for the default
	Request op.Request
	// Room and Shared are as in [scheme.Operation].
	Room   []byte
	Shared bool
	// Gate, if set, holds this call as [Config.Gate] holds all.
	Gate Gate

	Reply Reply
}

// A Reply takes a call's result.
type Reply interface {
	// Finish is called once, and must not block. The result's bytes are then the reply's, to wipe.
	Finish(op.Result, error)
	// Abandoned reports that nobody waits for the result any more.
	Abandoned() bool
}

// A job is a Call inside the engine. One goroutine has it at a time.
type job struct {
	scheme.Operation
	session  *Session
	reply    Reply
	gate     Gate
	version  *keyring.Version // held; nil if there is no key
	piece    piece
	use      Use  // as it was asked for, since its scheme may change the request
	prehash  bool // its verb was op.Prehash
	started  time.Time
	deadline time.Time

	attempts
	// While it is in a provider:
	target *target
	placed *keyring.Placement // held
	ticket sched.Ticket
	busy   time.Duration // the provider's time on it so far
}

// Ticket implements [sched.Job].
func (j *job) Ticket() *sched.Ticket { return &j.ticket }

var jobs = sync.Pool{New: func() any { return new(job) }}

// Start begins a call, and returns without waiting for it. It must be called
// from [sched.Intake.Poll]; anything else uses [Session.Go] or [Session.Do].
func (s *Session) Start(call Call) { s.start(&call, true) }

// Go is [Session.Start] for any other goroutine.
func (s *Session) Go(call Call) { s.start(&call, false) }

// Do runs a call and waits for it. It sets the call's Reply, and its Timeout if ctx has a deadline.
func (s *Session) Do(ctx context.Context, call Call) (op.Result, error) {
	w := &waiter{ctx: ctx, done: make(chan struct{})}
	if deadline, ok := ctx.Deadline(); ok {
		call.Timeout = max(time.Until(deadline), 1)
	}
	call.Reply = w
	s.start(&call, false)
	<-w.done
	return w.result, w.err
}

type waiter struct {
	ctx    context.Context
	done   chan struct{}
	result op.Result
	err    error
}

func (w *waiter) Abandoned() bool { return w.ctx.Err() != nil }

func (w *waiter) Finish(result op.Result, err error) {
	w.result, w.err = result, err
	close(w.done)
}

func (s *Session) start(call *Call, polling bool) {
	e, j := s.engine, jobs.Get().(*job)
	c := e.config.Load()
	j.Request, j.Room, j.Shared, j.HostSecret = call.Request, call.Room, call.Shared, c.Secret
	j.Remote = s.caller.Remote()
	j.session, j.reply, j.gate, j.started = s, call.Reply, call.Gate, time.Now()
	j.use = Use{Algorithm: call.Request.Algorithm, Verb: call.Request.Verb}
	if call.Timeout <= 0 {
		call.Timeout = c.Timeout
	}
	j.deadline = j.started.Add(min(call.Timeout, maxTimeout))

	full := e.users.queued.add(s.caller.Principal, &s.user.queued, c.Limits.Queue, "requests queued", "queue")
	done, err := j.accept(call, c)
	if err == nil {
		err = full
	}
	if err == nil {
		err = j.spend(c)
	}
	if done || err != nil {
		j.finish(err)
		return
	}
	j.route(polling)
}

func (j *job) accept(call *Call, c *config) (done bool, err error) {
	if call.Update {
		err = j.joinStream(call.Stream, call.Final)
	} else {
		j.notePrehash()
		j.version, err = j.session.key(call.Key)
	}
	if err == nil {
		err = j.authorise()
	}
	if err == nil {
		err = c.offers(j.Request.Algorithm)
	}
	if err != nil {
		return false, err
	}
	return j.Accept()
}

// authorise asks the keyring whether the caller may use the job's key now.
func (j *job) authorise() (err error) {
	if j.version != nil {
		j.Grant, err = j.version.Grant(j.session.caller.Principal)
	}
	return err
}

// expired reports why the job is no longer worth doing.
func (j *job) expired(now time.Time) error {
	if now.After(j.deadline) || j.reply.Abandoned() {
		return j.timedOut(now)
	}
	return nil
}

func (j *job) timedOut(now time.Time) error {
	took := now.Sub(j.started).Round(time.Millisecond)
	if j.waitingFor != nil {
		return op.ErrDeadline.Errorf("%s timed out after %s: %w", j.Work, took, j.waitingFor)
	}
	return op.ErrDeadline.Errorf("%s timed out after %s", j.Work, took)
}

func (j *job) finish(err error) {
	s := j.session
	if err != nil {
		j.Result = op.Result{}
		s.NoteFailure(err)
	}
	j.Leave()
	j.leaveStream(err)
	j.account(err)
	if j.report(err); j.version != nil {
		j.version.Release()
	}
	s.engine.users.queued.remove(&s.user.queued)
	j.reply.Finish(j.Result, err)
	j.Reset()
	*j = job{Operation: j.Operation}
	jobs.Put(j)
}

// report keeps a key or a provider that fails its requests from looking sound.
func (j *job) report(err error) {
	// A success that needed no provider, or no private half, proves nothing. Nor does a probe, which tries forms that may be refused.
	if j.version != nil && !j.session.probe && (err != nil || j.target != nil && !j.Work.Public) {
		j.version.Report(err)
	}
	// One interruption is an outage, which the provider's state shows. A second means that recovering does not help.
	if err != nil && j.target != nil && !j.session.probe && (op.CodeOf(err) == op.ErrFailed || j.interruptions > 1) {
		j.target.failure.Store(&failure{err, time.Now()})
	}
}
