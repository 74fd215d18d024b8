package engine

import (
	"maps"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
)

// A Use is one attempt at an operation with a named key's private or secret part.
type Use struct {
	Key       string
	Algorithm op.Algorithm
	Verb      op.Verb // zero for an attempt to open the key, which is told only if it was denied
	Result    op.Code // zero for success
}

// A Witness hears of every Use. It is called in a request's path, and must not block.
type Witness interface {
	Note(by *Caller, use Use, at time.Time)
}

// usesKey reports whether j is accounted for. A stream is, once, when it opens.
func (j *job) usesKey() bool {
	public := j.use.Verb == op.Prehash || j.use.Verb.Public() && j.use.Algorithm.Info().Class == op.ClassPublicKey
	return j.version != nil && j.piece.handle == 0 && !j.session.probe && !public
}

// spend takes a request that is otherwise accepted from its caller's rate and its key's.
func (j *job) spend(c *config) error {
	if !j.usesKey() {
		return nil
	}
	who, limit := j.session.caller.Principal, c.Limits.Rate
	var mine *keyring.Allowance
	// A proxy's own bulk work would use up any rate that suits its handshakes.
	if limit != (keyring.Rate{}) && !j.Grant.Key.Public.Type.Secret() {
		if mine = j.session.engine.allowances.of(who.Account(), j.started); !mine.Take(limit, j.started) {
			return op.ErrOverloaded.Errorf("%s is over the rate of %s: try again later, or raise limits.rate_per_user", who, limit)
		}
	}
	err := j.Grant.Spend(j.started)
	if err != nil && mine != nil {
		mine.Refund()
	}
	return err
}

// account counts an ended request against its key.
func (j *job) account(err error) {
	if !j.usesKey() {
		return
	}
	if j.use.Key, j.use.Result = j.version.Name(), op.CodeOf(err); j.use.Key != "" {
		j.version.NoteUse(j.started, err)
		j.session.witness(j.use, j.started)
	}
}

func (s *Session) witness(use Use, at time.Time) {
	if w := s.engine.config.Load().Witness; w != nil {
		w.Note(&s.caller, use, at)
	}
}

// witnessOpen takes the outcome of each OpenKey.
func (s *Session) witnessOpen(name string, err error) {
	if s.probe || s.engine.config.Load().Witness == nil {
		return
	}
	if s.caller.Process != nil {
		s.caller.Process() // while it is waiting, and so still there
	}
	if op.CodeOf(err) == op.ErrDenied {
		s.witness(Use{Key: name, Result: op.ErrDenied}, time.Now())
	}
}

// allowances outlive their callers' sessions, or a new connection would bring a new one.
type allowances struct {
	mu      sync.Mutex
	all     map[keyring.Account]*keyring.Allowance
	sweepAt int
}

func (a *allowances) of(who keyring.Account, now time.Time) *keyring.Allowance {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.all[who] == nil {
		if a.all == nil {
			a.all = map[keyring.Account]*keyring.Allowance{}
		}
		if len(a.all) >= a.sweepAt {
			maps.DeleteFunc(a.all, func(_ keyring.Account, left *keyring.Allowance) bool { return left.Full(now) })
			a.sweepAt = 2*len(a.all) + 64
		}
		a.all[who] = new(keyring.Allowance)
	}
	return a.all[who]
}
