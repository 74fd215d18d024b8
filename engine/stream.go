package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/scheme"
)

// A stream is a cipher, digest or HMAC that arrives in pieces. Whoever has
// claimed it may use its fields.
type stream struct {
	*scheme.Stream
	session *Session
	version *keyring.Version // held; nil if there is no key
	prehash bool
	status  atomic.Int32

	// Where its last piece ran.
	target *target
	placed *keyring.Placement
}

// A stream's status.
const (
	idle int32 = iota
	claimed
	abandoned // its handle is gone
)

// A piece is a job's place in a stream. It is zero for a job that stands alone.
type piece struct {
	handle uint32
	of     *stream // claimed; nil if that failed
	final  bool
}

// OpenStream checks a request's parameters, and returns a handle for its pieces.
func (s *Session) OpenStream(key uint32, request op.Request) (_ uint32, err error) {
	c, j := s.engine.config.Load(), &job{Operation: scheme.Operation{Request: request}, session: s, started: time.Now()}
	j.use = Use{Algorithm: request.Algorithm, Verb: request.Verb}
	if err := c.offers(request.Algorithm); err != nil {
		return 0, err
	}
	if j.version, err = s.key(key); j.version != nil {
		defer j.version.Release()
		defer func() { j.account(err) }()
	}
	if err == nil {
		err = j.authorise()
	}
	if err != nil {
		return 0, err
	}
	j.notePrehash()
	state, err := j.OpenStream()
	if err != nil {
		return 0, err
	}
	if state.NeedsProvider() {
		if _, err = j.prospects(j.routing()); err == nil {
			err = j.spend(c)
		}
	}
	if err != nil {
		state.Close()
		return 0, err
	}
	return s.addStream(&stream{Stream: state, version: j.version, prehash: j.prehash})
}

// addStream gives st a hold on its key, and a handle.
func (s *Session) addStream(st *stream) (uint32, error) {
	if st.session = s; st.version != nil {
		st.version.Retain()
	}
	limit := s.engine.config.Load().Limits.Streams
	if err := s.engine.users.streams.add(s.caller.Principal, &s.user.streams, limit, "streams open", "streams"); err != nil {
		st.free()
		return 0, err
	}
	return s.add(handle{stream: st})
}

// CopyStream returns a handle to a second stream in the same state.
func (s *Session) CopyStream(ctx context.Context, id uint32) (uint32, error) {
	st, err := s.claim(id)
	if err != nil {
		return 0, err
	}
	defer st.unclaim()
	twin, err := st.Copy(ctx)
	if err != nil {
		return 0, err
	}
	return s.addStream(&stream{Stream: twin, version: st.version, prehash: st.prehash, target: st.target, placed: st.placed})
}

func (s *Session) claim(id uint32) (*stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.handles[id].stream
	if st == nil {
		return nil, errNoHandle("stream", id)
	}
	if !st.status.CompareAndSwap(idle, claimed) {
		return nil, op.ErrInvalid.Errorf("stream %d is busy: wait for each reply before sending its next piece", id)
	}
	return st, nil
}

func (st *stream) unclaim() {
	if !st.status.CompareAndSwap(claimed, idle) {
		st.free()
	}
}

// abandon frees st now, or when its claim ends.
func (st *stream) abandon() {
	if st.status.Swap(abandoned) == idle {
		st.free()
	}
}

func (st *stream) free() {
	if st.Close(); st.version != nil {
		st.version.Release()
	}
	st.session.engine.users.streams.remove(&st.session.user.streams)
}

// joinStream makes the job the next piece of a stream.
func (j *job) joinStream(handle uint32, final bool) error {
	st, err := j.session.claim(handle)
	if j.piece = (piece{handle, st, final}); err != nil {
		return err
	}
	j.prehash = st.prehash
	if j.Continue(st.Stream, final); st.version != nil {
		j.version = st.version.Retain()
	}
	return nil
}

// resumeStream is route for a piece whose stream has its state in one provider.
func (j *job) resumeStream(polling bool) {
	st := j.piece.of
	if err := j.enter(st.target, st.placed); err != nil {
		j.finish(op.ErrUnavailable.Errorf("the stream's provider %s cannot go on (%w): start the stream again", st.target.Name, err))
		return
	}
	st.target.enqueue(j, polling)
}

// leaveStream ends the stream after its last piece, or any piece that is lost.
func (j *job) leaveStream(err error) {
	st := j.piece.of
	if busy := j.piece.handle != 0 && op.CodeOf(err) == op.ErrInvalid; busy || st != nil && (j.piece.final || err != nil) {
		_ = j.session.Release(j.piece.handle) // its caller may have released it already
	}
	if st == nil {
		return
	}
	if j.target != nil {
		st.target, st.placed = j.target, j.placed
	}
	st.unclaim()
}
