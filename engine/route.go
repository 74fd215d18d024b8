package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/op"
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

// Reasons to pass over a provider. They are values, so that passing one over allocates nothing.
var (
	errNotChosen   = errors.New("not one of this request's providers")
	errDisabled    = op.ErrUnavailable.Errorf("disabled: run `p11accel provider enable`")
	errNoAlgorithm = op.ErrUnsupported.Errorf("does not offer it")
	errNoSize      = op.ErrUnsupported.Errorf("does not take keys of this size")
	errLoading     = op.ErrUnavailable.Errorf("still loading the key")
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
	backend *backend
	err     error
}

func (a *attempts) lastWords() string {
	if a.waitingFor == nil {
		return ""
	}
	return ": " + a.waitingFor.Error()
}

// failed records a provider's failure, and reports whether to try again.
func (j *job) failed(err error) (retry bool) {
	b, code := j.backend, op.CodeOf(err)
	if code != op.ErrUnsupported && code != op.ErrInvalid {
		b.tallies.errors.Add(1)
	}
	switch code {
	case op.ErrUnavailable, op.ErrOverloaded:
		j.interruptions++
	case op.ErrUnsupported, op.ErrKeyChanged, op.ErrUnknownKey, op.ErrFailed:
	default:
		return false
	}
	j.setbacks = append(j.setbacks, setback{b, err})
	return j.rewind()
}

// route queues j on a provider, arranges for it to come back here, or ends it.
func (j *job) route(polling bool) {
	for {
		c := j.session.engine.config.Load()
		b, placed, loading := j.choose(c)
		if b == nil {
			if loading != nil {
				loading.await(j)
			} else {
				j.waitOrFail()
			}
			return
		}
		// Count first and look second, so that a drain cannot miss this job.
		b.outstanding.Add(1)
		if !j.bound() && (b.retired.Load() || b.disabled.Load()) {
			b.outstanding.Add(-1)
			continue
		}
		j.backend, j.placed, j.batchSize, j.busy = b, placed, 1, 0
		if !j.bulk && !j.work.Public {
			j.batchSize = b.provider.State().Algorithms[j.work.Algorithm].Batch
		}
		b.enqueue(j, polling)
		return
	}
}

// choose applies the policy. With no provider to offer, it may name a key load to wait for.
func (j *job) choose(c *config) (best *backend, bestPlaced, loading *placement) {
	if j.bound() {
		return j.stream.backend, j.stream.placed, nil
	}
	var least int64
	for _, b := range c.backends {
		placed, _, err := j.consider(c, b)
		if errors.Is(err, errLoading) && loading == nil {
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
			cost = b.outstanding.Load()<<40 + int64(b.tallies.lastTurn.Load()%(1<<40))
		case Fastest:
			cost = b.speeds.cost(j.trial(), j.started)
		default:
			return b, placed, nil
		}
		if best == nil || cost < least {
			best, bestPlaced, least = b, placed, cost
		}
	}
	if best != nil && c.Policy == Balanced {
		best.tallies.lastTurn.Store(j.session.engine.users.turns.Add(1))
	}
	if best != nil && c.Policy == Fastest {
		best.speeds.chosen(j.trial(), j.started)
	}
	return best, bestPlaced, loading
}

// consider says why b cannot have j now, and whether that may soon change.
func (j *job) consider(c *config, b *backend) (placed *placement, temporary bool, err error) {
	if pin := j.session.pinned(); pin != "" && pin != b.name || !j.def.mayUse(b.name) {
		return nil, false, errNotChosen
	}
	if b.disabled.Load() {
		return nil, false, errDisabled
	}
	state := b.provider.State()
	if recovering, down := b.health(state, c.Timeout); down != nil {
		return nil, recovering, providerDown{down}
	}
	if err := capable(state, j.work); err != nil {
		return nil, false, err
	}
	for _, s := range j.setbacks {
		if s.backend == b {
			code := op.CodeOf(s.err)
			interrupted := code == op.ErrUnavailable || code == op.ErrOverloaded
			return nil, interrupted && j.interruptions < maxInterruptions || code == op.ErrFailed && !j.retriedFault, s.err
		}
	}
	if j.key != nil && !j.work.Public && !j.def.mayHold(b.name) {
		return nil, false, errNotChosen
	}
	if c.Gate != nil && !j.session.probe {
		if err := c.Gate.Admit(b.name, j.work); err != nil {
			return nil, errors.Is(err, op.ErrUnavailable), err
		}
	}
	if j.key == nil {
		return nil, false, nil
	}
	placed, err = j.key.on(b, j.def.mayHold(b.name), state)
	return placed, errors.Is(err, op.ErrUnavailable), err
}

func capable(state *State, work Workload) error {
	capability, ok := state.Algorithms[work.Algorithm]
	switch {
	case !ok:
		return errNoAlgorithm
	case work.Bits > 0 && !capability.Takes(work.Bits):
		return errNoSize
	}
	return nil
}

// providerDown is op.ErrUnavailable whatever its cause's own code.
type providerDown struct{ cause error }

func (d providerDown) Error() string { return d.cause.Error() }
func (d providerDown) Unwrap() error { return op.ErrUnavailable }

// prospects gathers every provider's reason for not taking j. The error is
// nil if one of them can, or soon may.
func (j *job) prospects(c *config) (reasons refusals, err error) {
	hope := false
	for _, b := range c.backends {
		_, temporary, err := j.consider(c, b)
		hope = hope || temporary || err == nil
		reasons.add(b, j.work.Algorithm, err)
	}
	if hope {
		return reasons, nil
	}
	return reasons, reasons.err("cannot do " + j.work.String())
}

// waitOrFail handles a job that no provider can take now.
func (j *job) waitOrFail() {
	e := j.session.engine
	changes := e.changes.Load()
	if err := j.authorise(j.name); err != nil { // a reload may have moved the key
		j.finish(err)
		return
	}
	reasons, err := j.prospects(e.config.Load())
	if err != nil && changes%2 == 0 && changes == e.changes.Load() {
		j.finish(err)
		return
	}
	j.waitingFor = reasons.err("waiting for a provider")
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

// refusals gathers each provider's reason into one error.
type refusals struct {
	code    op.Code
	reasons []string
}

// precedence lists codes from the least telling. op.ErrUnsupported lets a
// library compute for itself, so any other reason outranks it.
var precedence = []op.Code{op.ErrUnsupported, op.ErrUnknownKey, op.ErrInvalid, op.ErrDenied, op.ErrDeadline, op.ErrOverloaded,
	op.ErrUnavailable, op.ErrFailed, op.ErrKeyChanged, op.ErrNotHardware}

func (r *refusals) add(b *backend, a op.Algorithm, err error) {
	if err == nil || errors.Is(err, errNotChosen) {
		return
	}
	if code := op.CodeOf(err); slices.Index(precedence, code) > slices.Index(precedence, r.code) {
		r.code = code
	}
	reason := fmt.Sprintf("%s: %v", b.name, err)
	if why := b.provider.State().Omitted[a]; why != "" && errors.Is(err, errNoAlgorithm) {
		reason += " (" + why + ")"
	}
	r.reasons = append(r.reasons, reason)
}

func (r *refusals) err(what string) error {
	if r.code == 0 {
		return op.ErrUnsupported.Errorf("%s: no provider is configured for it", what)
	}
	return r.code.Errorf("%s: %s", what, strings.Join(r.reasons, "; "))
}
