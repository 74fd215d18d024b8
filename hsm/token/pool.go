package token

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
)

// refusalMemory is how long a refused open stands as the limit. Other programs
// may have held the sessions, and may let them go.
const refusalMemory = 5 * time.Second

// maxPassed is how many sessions go to later operations before a look-up gets one.
const maxPassed = 8

// A session is used by one goroutine at a time.
type session struct {
	*Module
	handle   pkcs11.SessionHandle
	doubtful bool         // an operation may be open on it, so it is never used again
	objects  atomic.Int64 // session objects that would die with it
}

// A pool holds a token's sessions. It never closes one that owns objects, nor
// the last, which would log out. If that leaves it none to use, it is lost.
type pool struct {
	module *Module
	slot   uint

	mu       sync.Mutex
	lost     error
	loggedIn bool
	limit    int
	refused  time.Time // when the token last refused to open one
	opening  bool
	all      []*session
	idle     []*session
	retired  []*session // doubtful, and waiting to be closed
	pinned   int        // held by streams
	waiters  []waiter
	passed   int           // times in a row that a patient waiter has been passed over
	drained  chan struct{} // closed once the pool is lost and nobody is in the module
	busy     int

	closeAll sync.Once
}

type waiter struct {
	turn    chan *session
	patient bool // lets others go first
}

func newPool(m *Module, slot uint, limit int) *pool {
	return &pool{module: m, slot: slot, limit: limit, drained: make(chan struct{})}
}

// acquire returns an idle session, else a new one, else the next one released.
func (p *pool) acquire(ctx context.Context, deadline time.Time) (*session, error) {
	return p.acquireAs(ctx, deadline, false)
}

func (p *pool) acquireAs(ctx context.Context, deadline time.Time, patient bool) (*session, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.lost == nil {
		if last := len(p.idle) - 1; last >= 0 {
			s := p.idle[last]
			p.idle = p.idle[:last]
			p.busy++
			return s, nil
		}
		if p.grow() {
			continue
		}
		if len(p.all) == len(p.retired)+p.pinned && !p.opening {
			p.loseLocked(errors.New("it has no usable session left"))
			break
		}
		if s, err := p.wait(ctx, deadline, patient); s != nil || err != nil {
			return s, err
		}
	}
	return nil, p.lost
}

// wait queues for a session. It returns neither a
// session nor an error when the caller should look again.
func (p *pool) wait(ctx context.Context, deadline time.Time, patient bool) (*session, error) {
	turn := make(chan *session, 1)
	p.waiters = append(p.waiters, waiter{turn, patient})
	p.mu.Unlock()
	if !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	select {
	case s := <-turn:
		p.mu.Lock()
		return s, nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	if i := slices.Index(p.waiters, waiter{turn, patient}); i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
		return nil, op.ErrDeadline.Errorf("no session of the token came free in time")
	}
	return <-turn, nil
}

// next takes the first waiter, or a later one in place of one that is patient.
func (p *pool) next() waiter {
	i := slices.IndexFunc(p.waiters, func(w waiter) bool { return !w.patient })
	if i > 0 && p.passed < maxPassed {
		p.passed++
	} else {
		i, p.passed = 0, 0
	}
	w := p.waiters[i]
	p.waiters = slices.Delete(p.waiters, i, i+1)
	return w
}

func (p *pool) wakeAll() {
	for _, w := range p.waiters {
		w.turn <- nil
	}
	p.waiters = nil
}

// grow tries to add an idle session, and reports whether it asked the token.
// It lets go of p.mu meanwhile.
func (p *pool) grow() bool {
	if p.opening || len(p.all) >= p.limit || time.Since(p.refused) < refusalMemory {
		return false
	}
	p.opening = true
	p.busy++
	loggedIn := p.loggedIn
	p.mu.Unlock()
	s, err := p.open()
	var unhealthy error
	if err == nil && loggedIn {
		unhealthy = s.health(true)
	}
	p.mu.Lock()
	p.opening = false
	switch {
	case err != nil && len(p.all) == 0:
		p.loseLocked(err)
	case err != nil:
		p.refused = time.Now()
	case unhealthy != nil:
		p.loseLocked(unhealthy)
	case slices.ContainsFunc(p.all, func(old *session) bool { return old.handle == s.handle }):
		p.loseLocked(errors.New("it has dropped its sessions"))
	default:
		p.all, p.idle = append(p.all, s), append(p.idle, s)
	}
	p.leave()
	p.wakeAll()
	return true
}

func (p *pool) open() (*session, error) {
	m := p.module
	defer m.watch.leave(m.watch.enter())
	handle, err := m.api.OpenSession(p.slot, pkcs11.CKF_SERIAL_SESSION|pkcs11.CKF_RW_SESSION)
	if is(check("", err), pkcs11.CKR_TOKEN_WRITE_PROTECTED, pkcs11.CKR_SESSION_COUNT) {
		// Read-only sessions do everything but store keys, and some tokens allow more of them.
		handle, err = m.api.OpenSession(p.slot, pkcs11.CKF_SERIAL_SESSION)
	}
	return &session{Module: m, handle: handle}, check("C_OpenSession", err)
}

var errLoggedOut = errors.New("it has ended the login")

// health asks the token whether the session, and if need be its login, still stand.
func (s *session) health(loggedIn bool) error {
	defer s.watch.leave(s.watch.enter())
	info, err := s.api.GetSessionInfo(s.handle)
	if err == nil && loggedIn && info.State != pkcs11.CKS_RW_USER_FUNCTIONS && info.State != pkcs11.CKS_RO_USER_FUNCTIONS {
		return errLoggedOut
	}
	return check("C_GetSessionInfo", err)
}

func (p *pool) release(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.leave()
	switch {
	case p.lost != nil:
		return
	case s.doubtful, p.surplus(s):
		p.retired = append(p.retired, s)
		p.refused = time.Time{}
		p.wakeAll()
	case len(p.waiters) > 0:
		p.busy++
		p.next().turn <- s
	default:
		p.idle = append(p.idle, s)
	}
	p.closeRetired()
}

// surplus reports whether s can be given up to a limit that has been lowered.
func (p *pool) surplus(s *session) bool {
	return len(p.all)-len(p.retired)-p.pinned > p.limit && s.objects.Load() == 0
}

// divide lowers the limit to a part of itself, and closes the idle sessions that are over it.
func (p *pool) divide(parts int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = max(p.limit/parts, 1)
	for i := slices.IndexFunc(p.idle, p.surplus); i >= 0 && p.lost == nil; i = slices.IndexFunc(p.idle, p.surplus) {
		p.retired = append(p.retired, p.idle[i])
		p.idle = slices.Delete(p.idle, i, i+1)
		p.busy++
		p.closeRetired()
		p.leave()
	}
}

// closeRetired closes one doubtful session that nothing depends on, if there is one.
func (p *pool) closeRetired() {
	i := slices.IndexFunc(p.retired, func(s *session) bool { return s.objects.Load() == 0 })
	if i < 0 || len(p.all) == len(p.retired) {
		return
	}
	s := p.retired[i]
	p.retired = slices.Delete(p.retired, i, i+1)
	p.all = slices.DeleteFunc(p.all, func(other *session) bool { return other == s })
	p.mu.Unlock()
	call := s.watch.enter()
	_ = s.api.CloseSession(s.handle) // if the token is gone, the next probe says so
	s.watch.leave(call)
	p.mu.Lock()
	p.refused = time.Time{}
	p.wakeAll()
}

// pin sets aside a session that the caller has acquired, provided that at
// least as many stay for everything else. Use it between resume and suspend.
func (p *pool) pin() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.lost == nil && len(p.all)-len(p.retired) < 2*(p.pinned+1) {
		if p.opening {
			p.mu.Unlock()
			time.Sleep(time.Millisecond) // rare, and bounded by the other open
			p.mu.Lock()
		} else if !p.grow() {
			return false
		}
	}
	p.pinned++
	return true
}

func (p *pool) unpin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pinned--
}

func (p *pool) resume() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lost == nil {
		p.busy++
	}
	return p.lost
}

func (p *pool) suspend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leave()
}

func (p *pool) leave() {
	if p.busy--; p.busy == 0 && p.lost != nil {
		close(p.drained)
	}
}

// A lostError is op.ErrUnavailable, whatever its cause.
type lostError struct{ cause error }

func (e lostError) Error() string { return fmt.Sprintf("the token was lost: %v", e.cause) }
func (e lostError) Unwrap() error { return op.ErrUnavailable }

// lose ends the pool's use, and returns the error that all its users now get.
func (p *pool) lose(cause error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.loseLocked(cause)
	return p.lost
}

func (p *pool) loseLocked(cause error) {
	if p.lost == nil {
		p.lost = lostError{cause}
		p.wakeAll()
		if p.busy == 0 {
			close(p.drained)
		}
	}
}

func (p *pool) status() (loggedIn bool, lost error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.loggedIn, p.lost
}

// shutDown closes every session once nobody uses one, so that no stale handle
// can reach an object of the token's next login.
func (p *pool) shutDown() {
	p.closeAll.Do(func() {
		_ = p.lose(errors.New("it was closed"))
		<-p.drained
		defer p.module.watch.leave(p.module.watch.enter())
		_ = p.module.api.CloseAllSessions(p.slot) // they may be gone already
	})
}
