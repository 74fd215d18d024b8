package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/sched"
)

// A Policy chooses among the providers that can do a request.
type Policy string

// The policies.
const (
	Ordered  Policy = "ordered"  // the first
	Balanced Policy = "balanced" // the one with the least outstanding
	Fastest  Policy = "fastest"  // the one measured fastest for that work
)

const (
	// maxInterruptions stops a request that itself crashes a module from doing so until its deadline.
	maxInterruptions = 10
	// A job with nowhere to go looks again at these intervals.
	firstPause, longestPause = 5 * time.Millisecond, 100 * time.Millisecond
)

// attempts is what a job remembers of the providers that failed it.
type attempts struct {
	setbacks      []setback // since the last pause
	interruptions int
	retriedFault  bool
	pause         time.Duration
	waitingFor    error
}

type setback struct {
	target *target
	err    error
	outage time.Time // see provider.Task
}

// interrupted reports whether a failure is worth waiting out. Another host's limit is its answer, as one of this host's would be.
func (t *target) interrupted(code op.Code) bool {
	return code == op.ErrUnavailable || code == op.ErrOverloaded && !t.State().Remote
}

// failed records a provider's failure, and reports whether to try again.
func (j *job) failed(err error) (retry bool) {
	t, code, outage := j.target, op.CodeOf(err), j.Task.Outage
	if j.Task.Outage = (time.Time{}); !outage.IsZero() { // as if the whole provider were down
		j.setbacks = append(j.setbacks, setback{t, err, outage})
		return j.Rewind()
	}
	if code != op.ErrUnsupported && code != op.ErrInvalid {
		t.tallies.errors.Add(1)
	}
	switch code {
	case op.ErrUnavailable, op.ErrOverloaded:
		if t.interrupted(code) {
			j.interruptions++
		}
	case op.ErrUnsupported, op.ErrKeyChanged, op.ErrUnknownKey, op.ErrFailed, op.ErrNotHardware:
	default:
		return false
	}
	j.setbacks = append(j.setbacks, setback{target: t, err: err})
	return j.Rewind()
}

// route queues j on a provider, arranges for it to come back here, or ends it.
func (j *job) route(polling bool) {
	for {
		if j.Grant.Stale() {
			if err := j.authorise(); err != nil {
				j.finish(err)
				return
			}
		}
		if j.Bound() {
			j.resumeStream(polling)
			return
		}
		t, placed, loading := j.choose(j.routing())
		switch {
		case t != nil && j.enter(t, placed) == nil:
			t.enqueue(j, polling)
		case t != nil: // the provider or the key has just been taken away
			continue
		case loading != nil:
			go j.await(loading)
		default:
			j.waitOrFail()
		}
		return
	}
}

var errKeyLeft = op.ErrUnavailable.Errorf("a reload has taken the key away from it")

// enter keeps the provider open, and the key on it, until leave.
func (j *job) enter(t *target, placed *keyring.Placement) error {
	if err := t.Enter(); err != nil {
		return err
	}
	if placed != nil && !placed.Acquire() {
		t.Leave()
		return errKeyLeft
	}
	j.target, j.placed, j.busy = t, placed, 0
	j.ticket = sched.Ticket{User: uint64(j.session.caller.Account()), Session: j.session.serial, Bulk: j.Bulk,
		Kind: sched.Kind{Provider: t.Instance, Work: j.Work}}
	if !j.Bulk && !j.Work.Public {
		j.ticket.Batch = t.State().Algorithms[j.Work.Algorithm].Batch
	}
	return nil
}

func (j *job) leave() {
	if j.placed != nil {
		j.placed.Release()
	}
	j.target.Leave()
}

// await routes j again once a key has loaded or failed to, or ends it at its deadline.
func (j *job) await(loading *keyring.Placement) {
	j.waitingFor = keyring.ErrLoading
	select {
	case <-loading.Done():
		j.route(false)
	case <-time.After(time.Until(j.deadline)):
		j.finish(j.timedOut(time.Now()))
	}
}

// choose applies the policy. With no provider to offer, it may name a key load to wait for.
func (j *job) choose(c *config) (best *target, bestPlaced, loading *keyring.Placement) {
	var least int64
	for _, t := range c.targets {
		placed, _, err := j.consider(c, t)
		if errors.Is(err, keyring.ErrLoading) && loading == nil {
			if loading = placed; c.Policy != Balanced {
				return nil, nil, loading
			}
		}
		if err != nil {
			continue
		}
		var cost int64
		switch c.Policy {
		case Balanced:
			// Taking turns among equals keeps every provider in use under light load too.
			cost = t.Outstanding()<<40 + int64(t.tallies.lastTurn.Load()%(1<<40))
		case Fastest:
			cost = t.speeds.cost(j.trial(), j.started)
		default:
			return t, placed, nil
		}
		if best == nil || cost < least {
			best, bestPlaced, least = t, placed, cost
		}
	}
	if best != nil && c.Policy == Balanced {
		best.tallies.lastTurn.Store(j.session.engine.turns.Add(1))
	}
	if best != nil && c.Policy == Fastest {
		best.speeds.chosen(j.trial(), j.started)
	}
	return best, bestPlaced, loading
}

var errStoredOnly = op.ErrUnsupported.Errorf("does it only with the keys that it stores")

// keyMayGoTo reports whether j's key, if it has one, can ever do j's work on that provider.
func (j *job) keyMayGoTo(name string) bool {
	key := j.Grant.Key
	return key == nil || key.MayHold(name) || j.Work.Public && key.MayUse(name)
}

var errKeyElsewhere = op.ErrUnsupported.Errorf("the key is held by, or limited to, another provider")

// consider says why t cannot have j now, and whether that may soon change.
func (j *job) consider(c *config, t *target) (placed *keyring.Placement, temporary bool, err error) {
	key := j.Grant.Key
	if pin := j.session.pinned(); pin != "" && pin != t.Name && !j.prehash || !j.keyMayGoTo(t.Name) {
		return nil, false, provider.ErrNotChosen
	}
	if err := t.Refusal(); err != nil {
		return nil, false, err
	}
	state := t.State()
	if state.Remote && j.session.caller.Remote() { // two daemons could pass it back and forth
		return nil, false, provider.ErrNotChosen
	}
	if recovering, down := t.Health(state, c.OutageWait); down != nil {
		return nil, recovering, down
	}
	// A pool offers what its servers list, and they may have kept an old key of another type.
	pooled := state.Remote && key != nil && key.Material() == nil && !j.Work.Public && key.MayHold(t.Name)
	if err := state.Offers(j.Work); err != nil && !pooled {
		return nil, false, err
	}
	if j.Bulk && (key == nil || key.Material() != nil) && state.Algorithms[j.Work.Algorithm].StoredOnly {
		return nil, false, errStoredOnly
	}
	for _, s := range j.setbacks {
		if s.target == t && !s.outage.IsZero() {
			return nil, time.Since(s.outage) < c.OutageWait, s.err
		} else if s.target == t {
			code := op.CodeOf(s.err)
			return nil, t.interrupted(code) && j.interruptions < maxInterruptions || code == op.ErrFailed && !j.retriedFault, s.err
		}
	}
	if gate := cmp.Or(c.Gate, j.gate); gate != nil && !j.session.probe {
		if err := j.admit(gate, t); err != nil {
			return nil, errors.Is(err, op.ErrUnavailable), err
		}
	}
	if key == nil {
		return nil, false, nil
	}
	placed, err = key.On(t.Instance, state)
	return placed, errors.Is(err, op.ErrUnavailable), err
}

// prospects gathers every provider's reason for not taking j. The error is
// nil if one of them can, or soon may.
func (j *job) prospects(c *config) (reasons provider.Refusals, err error) {
	hope := false
	for _, t := range c.targets {
		_, temporary, err := j.consider(c, t)
		hope = hope || temporary || err == nil
		if j.session.pinned() == t.Name && !j.keyMayGoTo(t.Name) {
			err = errKeyElsewhere
		}
		reasons.Add(t.Instance, j.Work.Algorithm, err)
	}
	if hope {
		return reasons, nil
	}
	return reasons, reasons.Err("cannot do " + j.Work.String())
}

// waitOrFail handles a job that no provider can take now.
func (j *job) waitOrFail() {
	e := j.session.engine
	changes := e.changes.Load()
	reasons, err := j.prospects(j.routing())
	if reloading := changes%2 == 1 || changes != e.changes.Load() || j.Grant.Stale(); err != nil && !reloading {
		j.finish(err)
		return
	}
	j.waitingFor = reasons.Err("waiting for a provider")
	if err := j.expired(time.Now()); err != nil {
		j.finish(err)
		return
	}
	j.setbacks = slices.DeleteFunc(j.setbacks, func(s setback) bool {
		code := op.CodeOf(s.err)
		j.retriedFault = j.retriedFault || code == op.ErrFailed
		return code == op.ErrFailed || code == op.ErrUnavailable || code == op.ErrOverloaded
	})
	j.pause = min(max(2*j.pause, firstPause), longestPause)
	time.AfterFunc(j.pause, func() { j.route(false) })
}
