package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// handlesPerKey lets each of a proxy's workers hold every key that its user may load.
const handlesPerKey = 64

// A Caller is who a session acts for.
type Caller struct {
	keyring.Principal
	PID    int
	Client string // untrusted
	// Process, if set, names the caller's program. It may block the first time.
	Process func() string
	// Refused, if set, hears of each call that fails.
	Refused func(error)
}

// A Session is one connection's view of the engine. Its handles mean
// nothing to any other session.
type Session struct {
	engine     *Engine
	caller     Caller
	user       *user
	serial     uint64
	probe      bool
	untallied  bool
	pin        atomic.Pointer[string]
	operations atomic.Uint64
	failures   atomic.Uint64
	lostKeys   atomic.Bool // it has some among the engine's
	closedAt   atomic.Pointer[time.Time]

	mu      sync.Mutex
	last    uint32
	handles map[uint32]handle // nil once closed
}

// A handle holds a key or a stream.
type handle struct {
	key    *keyring.Version
	stream *stream
}

// NewSession returns a session that must be closed.
func (e *Engine) NewSession(caller Caller) (*Session, error) {
	if err := caller.Check(); err != nil {
		return nil, err
	}
	return e.newSession(caller, false), nil
}

func (e *Engine) newSession(caller Caller, probe bool) *Session {
	s := &Session{engine: e, caller: caller, probe: probe, handles: map[uint32]handle{}}
	e.users.join(s)
	return s
}

// Caller returns who the session acts for.
func (s *Session) Caller() keyring.Principal { return s.caller.Principal }

// Pin sends the session's work to one provider only. An empty name undoes it.
func (s *Session) Pin(name string) error {
	if _, err := s.engine.Provider(name); name != "" && err != nil {
		return err
	}
	s.pin.Store(&name)
	return nil
}

func (s *Session) pinned() string {
	if pin := s.pin.Load(); pin != nil {
		return *pin
	}
	return ""
}

// OpenKey returns a handle to a named key: see [keyring.Ring.Open].
func (s *Session) OpenKey(ctx context.Context, name string, id []byte) (uint32, op.KeyInfo, error) {
	v, info, err := s.engine.Keys.Open(ctx, s.Caller(), name, id)
	s.witnessOpen(name, err)
	if s.engine.lost.noteOpen(s, name, id, err); err != nil {
		return 0, op.KeyInfo{}, err
	}
	h, err := s.add(handle{key: v})
	return h, info, err
}

// LoadKey returns a handle to a transparent key: see [keyring.Ring.Load].
func (s *Session) LoadKey(ctx context.Context, material op.Key) (uint32, error) {
	v, err := s.engine.Keys.Load(ctx, s.Caller(), material, s.pinned())
	if err != nil {
		return 0, err
	}
	return s.add(handle{key: v})
}

// add takes over h, even if it fails.
func (s *Session) add(h handle) (uint32, error) {
	limit := s.engine.config.Load().Limits.Keys.PerUser * handlesPerKey
	held := s.user.handles.Add(1)
	s.mu.Lock()
	if s.handles == nil || limit > 0 && h.stream == nil && held > int64(limit) {
		s.mu.Unlock()
		s.free(h)
		return 0, op.ErrOverloaded.Errorf("%s already has %d key handles: release some, or raise limits.keys_per_user", s.Caller(), limit)
	}
	defer s.mu.Unlock()
	for s.last++; s.last == 0 || s.handles[s.last] != (handle{}); {
		s.last++
	}
	s.handles[s.last] = h
	return s.last, nil
}

func (s *Session) free(h handle) {
	s.user.handles.Add(-1)
	if h.stream != nil {
		h.stream.abandon()
	} else {
		h.key.Release()
	}
}

func errNoHandle(kind string, id uint32) error {
	return op.ErrUnknownKey.Errorf("this connection has no %s with handle %d", kind, id)
}

// Release gives up a key or stream. Calls that use it still finish.
func (s *Session) Release(id uint32) error {
	s.mu.Lock()
	h, ok := s.handles[id]
	delete(s.handles, id)
	s.mu.Unlock()
	if !ok {
		return errNoHandle("key or stream", id)
	}
	s.free(h)
	return nil
}

// key returns a hold on the key with that handle, or nil for handle zero.
func (s *Session) key(id uint32) (*keyring.Version, error) {
	if id == 0 {
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.handles[id].key; v != nil {
		return v.Retain(), nil
	}
	return nil, errNoHandle("key", id)
}

// ReportFallbacks counts operations that a library computed itself.
func (s *Session) ReportFallbacks(a op.Algorithm, verb op.Verb, count uint32) error {
	info := a.Info()
	if info.Name == "" {
		return op.ErrInvalid.Errorf("%s is unknown to this daemon", a)
	}
	s.engine.fallbacks.of(provider.Workload{Algorithm: a, Public: info.PublicStat != "" && verb.Public()}).completed.Add(uint64(count))
	return nil
}

// NoteFailure counts a failure, and tells [Caller.Refused]. Calls do so by themselves.
func (s *Session) NoteFailure(err error) {
	if s.failures.Add(1); s.caller.Refused != nil {
		s.caller.Refused(err)
	}
}

// Close releases every handle.
func (s *Session) Close() {
	s.mu.Lock()
	handles := s.handles
	s.handles = nil
	s.mu.Unlock()
	if handles == nil {
		return
	}
	for _, h := range handles {
		s.free(h)
	}
	s.closedAt.Store(new(time.Now()))
	s.engine.users.leave(s)
}
