package token

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// defaultSessions bounds a token's sessions unless it, or the operator, allows fewer.
const defaultSessions = 64

// lookUpSessions lets keys that are listed load beside one search.
const lookUpSessions = 2

// A Token is one login to a token. It is a provider.Provider until it is lost.
type Token struct {
	module   *Module
	slot     slot
	nameHash tokenHash
	pool     *pool
	secrets  secretCache
	index    index
	lookUps  chan struct{} // one for each session that a look-up holds or waits for
	agreesOn sync.Map      // each op.KeyType with which ECDH has passed its trial
	mayLeak  atomic.Bool   // a key has had to leave RSA unpadding to the token

	loginMu sync.Mutex // held across every use of pin, so that a wrong one is tried once
	pin     []byte

	surveyOnce sync.Once
	hurried    atomic.Bool // the survey is letting trials overlap
	offer      atomic.Pointer[offer]

	unwrapMu  sync.Mutex
	transport *transportKey

	mu          sync.Mutex
	users       int
	precautions Precautions
	knownForms  map[int]rsaForms // of session keys, by size
	stored      map[*key]bool    // loaded keys that live on the token
}

func newToken(m *Module, s slot, sessions int) (*Token, error) {
	t := &Token{module: m, slot: s, nameHash: hashName(s.name()), pool: newPool(m, s.id, sessionLimit(s, sessions)), users: 1,
		knownForms: map[int]rsaForms{}, stored: map[*key]bool{},
		index: index{turn: make(chan struct{}, 1)}, lookUps: make(chan struct{}, lookUpSessions)}
	t.offer.Store(&offer{})
	first, err := t.pool.acquire(context.Background(), time.Time{})
	if lost, ok := errors.AsType[lostError](err); ok {
		return nil, lost.cause
	}
	t.pool.release(first)
	return t, nil
}

func sessionLimit(s slot, asked int) int {
	if asked <= 0 {
		asked = defaultSessions
	}
	if most := s.info.MaxSessionCount; most != pkcs11.CK_EFFECTIVELY_INFINITE && most < uint(asked) {
		return int(most)
	}
	return asked
}

// DivideSessions leaves t its part of the sessions that so many workers may open between them.
func (t *Token) DivideSessions(workers int) { t.pool.divide(max(workers, 1)) }

// share adds a user, if t is healthy and still the token in that slot.
func (t *Token) share(ctx context.Context, s slot, sessions int) bool {
	if s.name() != t.slot.name() || t.Probe(ctx) != nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.users == 0 {
		return false
	}
	t.users++
	t.pool.mu.Lock()
	defer t.pool.mu.Unlock()
	t.pool.limit = sessionLimit(s, sessions)
	return true
}

// Close logs out once every caller of Attach has closed the token.
func (t *Token) Close() error {
	t.mu.Lock()
	t.users--
	last := t.users == 0
	t.mu.Unlock()
	if last {
		t.pool.shutDown()
		t.loginMu.Lock()
		defer t.loginMu.Unlock()
		clear(t.pin)
	}
	return nil
}

// A LoginState is what a token says about logging in, before any PIN is risked.
type LoginState struct {
	Name, Label string // Name is a URI that tells it from other tokens
	LoggedIn    bool   // in this process
	NeedsPIN    bool
	PINUnset    bool // its PIN is still to be changed, and until then it may allow no login
	IDSize      int  // of a new key's id, in bytes; zero if the token picks it
	Keypad      bool // it reads the PIN by its own means
	Failures    bool // a wrong PIN has been tried since the last right one
	FinalTry    bool
	Locked      bool
}

// Open reports whether the token can be put to work with no login.
func (s LoginState) Open() bool { return !s.NeedsPIN || s.PINUnset }

// LoginState reads the token's login flags afresh.
func (t *Token) LoginState() (LoginState, error) {
	defer t.module.watch.leave(t.module.watch.enter())
	info, err := t.module.api.GetTokenInfo(t.slot.id)
	state := t.slot.loginState(info.Flags)
	state.LoggedIn, _ = t.pool.status()
	return state, check("C_GetTokenInfo", err)
}

func (s slot) loginState(flags uint) LoginState {
	has := func(flag uint) bool { return flags&flag != 0 }
	return LoginState{
		Name: s.name(), Label: s.info.Label,
		NeedsPIN: has(pkcs11.CKF_LOGIN_REQUIRED), Keypad: has(pkcs11.CKF_PROTECTED_AUTHENTICATION_PATH),
		Failures: has(pkcs11.CKF_USER_PIN_COUNT_LOW), FinalTry: has(pkcs11.CKF_USER_PIN_FINAL_TRY),
		Locked: has(pkcs11.CKF_USER_PIN_LOCKED), PINUnset: has(pkcs11.CKF_USER_PIN_TO_BE_CHANGED), IDSize: s.idSize(),
	}
}

// Login logs in, unless this process has already or the token has no logins. A rejected PIN is op.ErrDenied.
func (t *Token) Login(ctx context.Context, pin []byte) error {
	return t.with(ctx, time.Time{}, func(s *session) error {
		t.loginMu.Lock()
		defer t.loginMu.Unlock()
		if loggedIn, _ := t.pool.status(); loggedIn {
			return nil
		}
		err := check("C_Login", s.api.Login(s.handle, pkcs11.CKU_USER, string(pin)))
		open := t.slot.loginState(t.slot.info.Flags).Open()
		switch {
		case open && is(err, pkcs11.CKR_FUNCTION_NOT_SUPPORTED, pkcs11.CKR_USER_PIN_NOT_INITIALIZED, pkcs11.CKR_USER_TYPE_INVALID):
			return nil
		case err != nil && !is(err, pkcs11.CKR_USER_ALREADY_LOGGED_IN):
			return err
		case open && errors.Is(s.health(true), errLoggedOut): // as the metaslot, which takes any PIN until one is set
			return nil
		}
		t.pin = bytes.Clone(pin)
		t.pool.mu.Lock()
		defer t.pool.mu.Unlock()
		t.pool.loggedIn = true
		return nil
	})
}

// operateAs runs c with a key, giving the PIN again if the key demands that.
func (t *Token) operateAs(s *session, k *key, c *call, out []byte) ([]byte, error) {
	if k.destroyed.Load() {
		return nil, op.ErrUnknownKey.Errorf("the key has been deleted from token %q", t.slot.info.Label)
	}
	c.key = k.private.handle
	if !k.alwaysAuthenticate {
		return s.operate(c, out)
	}
	t.loginMu.Lock()
	defer t.loginMu.Unlock()
	if _, lost := t.pool.status(); lost != nil {
		return nil, lost
	}
	c.login, c.pin = true, t.pin
	out, err := s.operate(c, out)
	if errors.Is(err, op.ErrDenied) {
		return nil, t.pool.lose(err)
	}
	return out, err
}

// with runs f on a session.
func (t *Token) with(ctx context.Context, deadline time.Time, f func(*session) error) error {
	s, err := t.pool.acquire(ctx, deadline)
	if err != nil {
		return err
	}
	defer t.pool.release(s)
	return t.on(s, f)
}

// behind is with for a step of a look-up. It gives way to other work, and does
// not reach the module once ctx has ended.
func (t *Token) behind(ctx context.Context, f func(*session) error) error {
	select {
	case t.lookUps <- struct{}{}:
		defer func() { <-t.lookUps }()
	case <-ctx.Done():
		return ctx.Err()
	}
	s, err := t.pool.acquireAs(ctx, time.Time{}, true)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	defer t.pool.release(s)
	if err := ctx.Err(); err != nil {
		return err
	}
	return t.on(s, f)
}

// on runs f, and after any failure asks the token whether it is still there.
// Return codes cannot tell: the same one may mean bad padding or a dead device.
func (t *Token) on(s *session, f func(*session) error) error {
	call := s.watch.enter()
	err := f(s)
	s.watch.leave(call)
	if err == nil || errors.Is(err, op.ErrDenied) {
		return err
	}
	s.doubtful = s.doubtful || is(err, pkcs11.CKR_OPERATION_ACTIVE, pkcs11.CKR_BUFFER_TOO_SMALL, pkcs11.CKR_HOST_MEMORY)
	loggedIn, lost := t.pool.status()
	if lost != nil {
		return lost
	}
	unhealthy := s.health(loggedIn)
	if unhealthy == nil && op.CodeOf(err) == op.ErrFailed && !s.doubtful {
		unhealthy = t.reachDevice(s)
	}
	if unhealthy != nil {
		return t.pool.lose(unhealthy)
	}
	return err
}

// reachDevice makes a call that a module cannot answer from its own memory.
func (t *Token) reachDevice(s *session) error {
	if _, ok := t.offer.Load().algorithms[op.RAND]; !ok {
		return nil
	}
	defer s.watch.leave(s.watch.enter())
	_, err := s.api.GenerateRandom(s.handle, 8)
	return check("C_GenerateRandom", err)
}

// Probe checks that the token and the login still stand. It does no
// cryptography, so it moves no device counter.
func (t *Token) Probe(ctx context.Context) error {
	err := t.with(ctx, time.Now().Add(100*time.Millisecond), func(s *session) error {
		loggedIn, _ := t.pool.status()
		t.secrets.expire(s)
		return s.health(loggedIn)
	})
	if errors.Is(err, op.ErrUnavailable) {
		return err
	}
	return nil // if every session is at work, that work is the probe
}

// State implements provider.Provider. Down is op.ErrDenied if the token was lost
// by rejecting its PIN.
func (t *Token) State() *provider.State {
	offer := t.offer.Load()
	state := &provider.State{
		Description: t.slot.description(),
		Algorithms:  offer.algorithms,
		Omitted:     offer.omitted,
		Simulated:   strings.Contains(t.slot.identity(), "simulat"),
		Software:    t.slot.software(),
	}
	t.pool.mu.Lock()
	state.Down, state.Concurrency = t.pool.lost, t.pool.limit
	loggedIn := t.pool.loggedIn
	t.pool.mu.Unlock()
	if lost, ok := errors.AsType[lostError](state.Down); ok && errors.Is(lost.cause, op.ErrDenied) {
		state.Down = lost.cause
	}
	if _, rsa := offer.algorithms[op.RSA]; rsa && !offer.lists(pkcs11.CKM_RSA_X_509) || t.mayLeak.Load() {
		state.NoRawRSA = true
		state.Warnings = append(state.Warnings,
			"the token does not allow raw RSA, so it removes PKCS#1 v1.5 padding itself and may leak whether that was valid; avoid RSA key exchange with it")
	}
	if _, rsa := offer.algorithms[op.RSA]; rsa && !offer.lists(pkcs11.CKM_RSA_X_509) && !offer.lists(pkcs11.CKM_RSA_PKCS_PSS) {
		state.Warnings = append(state.Warnings,
			"the token has neither PSS nor raw RSA, so no RSA key on it can serve TLS 1.3; use an ECDSA key, or limit the proxy to TLS 1.2")
	}
	if login := t.slot.loginState(t.slot.info.Flags); login.NeedsPIN && login.PINUnset && !loggedIn {
		state.Warnings = append(state.Warnings,
			"the token's PIN must be set before anyone can log in, so its private objects are hidden and keys made on it need no PIN; "+
				"set it (on Solaris, with `pktool setpin`), and name it in pin_file")
	}
	return state
}

// Run implements provider.Provider. op.ErrUnknownKey means that the token no
// longer has a key's object.
func (t *Token) Run(batch []*provider.Task) {
	for _, task := range batch {
		if st, ok := task.Stream.(*stream); ok {
			task.Err = st.run(task)
		} else {
			task.Err = t.with(context.Background(), task.Deadline, func(s *session) error { return t.blameKey(s, task, t.run(s, task)) })
		}
	}
}

// blameKey turns a task's failure into op.ErrUnknownKey if its stored key is
// gone, which not every token says in so many words.
func (t *Token) blameKey(s *session, task *provider.Task, err error) error {
	k, _ := task.Key.(*key)
	if err == nil || op.CodeOf(err) != op.ErrFailed || s.doubtful || k == nil || k.private.handle == 0 || k.private.owner != nil {
		return err
	}
	r := reader{s: s, handle: k.private.handle}
	if r.bytes(pkcs11.CKA_CLASS); is(r.err, pkcs11.CKR_OBJECT_HANDLE_INVALID) {
		return op.ErrUnknownKey.Errorf("the key is no longer on token %q: %v", t.slot.info.Label, err)
	}
	return err
}

func (t *Token) run(s *session, task *provider.Task) (err error) {
	offer := t.offer.Load()
	if why, omitted := offer.omitted[task.Algorithm]; omitted {
		return op.ErrUnsupported.Errorf("%s: %s", task.Algorithm, why)
	}
	k, _ := task.Key.(*key)
	class := task.Algorithm.Info().Class
	if class == op.ClassPublicKey && (k == nil || !task.Algorithm.Uses(k.facts.Public.Type)) {
		return op.ErrInvalid.Errorf("%s needs a key of its own kind", task.Algorithm)
	}
	r, out := &task.Request, task.Result.Output
	switch {
	case task.Algorithm == op.RSA:
		out, err = t.runRSA(s, k, r, out)
	case task.Algorithm == op.DH:
		out, err = t.derive(s, k, r, out)
	case task.Algorithm == op.ECDSA, task.Algorithm == op.DSA:
		out, err = t.runSignature(s, k, r, out)
	case task.Algorithm == op.ECDH:
		out, err = t.runECDH(s, k, r, out)
	case task.Algorithm.Info().SignatureSize > 0:
		out, err = t.signMessage(s, k, r, out)
	case task.Algorithm == op.RAND:
		out, err = s.random(r.Size, out)
	case class == op.ClassCipher, class == op.ClassDigest, class == op.ClassMAC:
		d, err := t.dialectFor(task.Algorithm, k)
		if err != nil {
			return err
		}
		return t.withSecret(s, k, r, func(handle pkcs11.ObjectHandle) (err error) {
			task.Result, err = s.runBulk(handle, d, r, out)
			return err
		})
	default:
		return noMechanism(task.Algorithm)
	}
	task.Result.Output = out
	return err
}
