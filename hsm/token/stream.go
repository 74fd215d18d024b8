package token

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A stream is a digest, HMAC or RC4 in progress. Where the token can save an
// operation's state, that is all it holds between tasks. Otherwise it pins a session.
type stream struct {
	token   *Token
	key     *key
	request op.Request
	call    call

	mu     sync.Mutex
	saved  []byte
	pinned *session
	own    object // a pinned stream's copy of the caller's secret
	ended  bool
}

// OpenStream implements provider.Provider.
func (t *Token) OpenStream(ctx context.Context, k provider.Key, r op.Request) (provider.Stream, error) {
	offer, info := t.offer.Load(), r.Algorithm.Info()
	if _, ok := offer.algorithms[r.Algorithm]; !ok || !streams(info) {
		return nil, op.ErrUnsupported.Errorf("token %q has no %s stream", t.slot.info.Label, r.Algorithm)
	}
	c, err := bulkCall(&r)
	if err != nil {
		return nil, err
	}
	st := &stream{token: t, call: c, request: op.Request{Algorithm: r.Algorithm, Verb: r.Verb, Secret: bytes.Clone(r.Secret)}}
	st.key, _ = k.(*key)
	switch d, err := t.dialectFor(r.Algorithm, st.key); {
	case err != nil:
		return nil, err
	case d.noStreams != nil:
		return nil, op.ErrUnsupported.Errorf("token %q has no %s stream: %v", t.slot.info.Label, r.Algorithm, d.noStreams)
	case d.saves:
		return st, nil
	}
	s, err := t.pool.acquire(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	if !t.pool.pin() {
		t.pool.release(s)
		return nil, op.ErrUnsupported.Errorf("token %q cannot save a %s stream's state, and has no session to spare for one",
			t.slot.info.Label, r.Algorithm)
	}
	st.pinned = s
	if err := t.on(s, st.start); err != nil {
		st.unpin()
		return nil, err
	}
	t.pool.suspend()
	return st, nil
}

func streams(info op.Info) bool {
	return info.Class == op.ClassDigest || info.Class == op.ClassMAC || info.Mode == op.ModeStream
}

func (st *stream) start(s *session) (err error) {
	if kind := st.request.Algorithm.Info().Secret; st.key == nil && kind != 0 {
		if st.own, err = st.token.importPrivate(s, secretKey(kind, st.request.Secret), place{}); err != nil {
			return err
		}
		return st.parts(s).begin(st.own.handle)
	}
	return st.token.withSecret(s, st.key, &st.request, st.parts(s).begin)
}

// unpin gives the session back. The caller has resumed it, and no operation is open.
func (st *stream) unpin() {
	s := st.pinned
	st.pinned = nil
	_ = st.token.on(s, func(s *session) error { s.discard(st.own); return nil })
	st.token.pool.unpin()
	st.token.pool.release(s)
}

func (st *stream) parts(s *session) multipart { return multipart{s, st.call} }

func (st *stream) run(task *provider.Task) (err error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.ended {
		return op.ErrInvalid.Errorf("the stream has ended")
	}
	t, out := st.token, &task.Result.Output
	defer func() { st.ended = task.Final || err != nil }()
	if st.pinned == nil {
		return t.with(context.Background(), task.Deadline, func(s *session) error {
			return t.withSecret(s, st.key, &st.request, func(key pkcs11.ObjectHandle) (err error) {
				st.saved, err = st.parts(s).resume(key, st.saved, task.Input, out, task.Final)
				return err
			})
		})
	}
	if err := t.pool.resume(); err != nil {
		return err
	}
	err = t.on(st.pinned, func(s *session) error { return st.parts(s).feed(task.Input, out, task.Final) })
	if task.Final || err != nil {
		st.unpin()
	} else {
		t.pool.suspend()
	}
	return err
}

func (st *stream) Copy(context.Context) (provider.Stream, error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.pinned != nil || st.ended {
		return nil, op.ErrUnsupported.Errorf("token %q cannot save a %s stream's state, so it cannot copy one",
			st.token.slot.info.Label, st.request.Algorithm)
	}
	twin := &stream{token: st.token, key: st.key, call: st.call, request: st.request, saved: bytes.Clone(st.saved)}
	twin.request.Secret = bytes.Clone(st.request.Secret)
	return twin, nil
}

// Close does not wait for the device.
func (st *stream) Close() {
	go func() {
		st.mu.Lock()
		defer st.mu.Unlock()
		st.ended = true
		clear(st.saved)
		clear(st.request.Secret)
		if st.pinned != nil && st.token.pool.resume() == nil {
			// Finishing is the only portable way to end an operation.
			_ = st.token.on(st.pinned, func(s *session) error { return st.parts(s).feed(nil, new([]byte), true) })
			st.unpin()
		}
	}()
}

// A multipart is an operation in several calls on one session.
type multipart struct {
	s *session
	c call
}

func (m multipart) begin(key pkcs11.ObjectHandle) (err error) {
	api, session, mech := m.s.api, m.s.handle, mechanism(m.c.mechanism, nil)
	switch m.c.verb {
	case digest:
		err = api.DigestInit(session, mech)
	case sign:
		err = api.SignInit(session, mech, key)
	case encrypt:
		err = api.EncryptInit(session, mech, key)
	default:
		err = api.DecryptInit(session, mech, key)
	}
	return check(m.c.verb.String()+"Init", err)
}

// feed adds input, appends any output to out, and if final ends the operation.
func (m multipart) feed(input []byte, out *[]byte, final bool) (err error) {
	api, session := m.s.api, m.s.handle
	var more []byte
	if len(input) > 0 {
		switch m.c.verb {
		case digest:
			err = api.DigestUpdate(session, input)
		case sign:
			err = api.SignUpdate(session, input)
		case encrypt:
			more, err = api.EncryptUpdate(session, input)
		default:
			more, err = api.DecryptUpdate(session, input)
		}
		*out = append(*out, more...)
	}
	if err != nil {
		m.s.doubtful = true // not every token ends the operation, as it should
		return check(m.c.verb.String()+"Update", err)
	}
	if !final {
		return nil
	}
	*out, err = m.s.finish(m.c.verb, *out)
	m.s.doubtful = m.s.doubtful || err != nil
	return err
}

// resume feeds the operation that state describes, or a new one, and leaves the
// session free. Unless final, it returns the next state.
func (m multipart) resume(key pkcs11.ObjectHandle, state, input []byte, out *[]byte, final bool) (next []byte, err error) {
	// NSS restores a state only into an operation of the same kind.
	if err := m.begin(key); err != nil {
		return nil, err
	}
	if len(state) > 0 {
		err = m.restore(key, state)
	}
	if err == nil {
		if err = m.feed(input, out, final); err != nil || final {
			return nil, err
		}
		next, err = m.s.api.GetOperationState(m.s.handle)
		err = check("C_GetOperationState", err)
	}
	if ending := m.feed(nil, new([]byte), true); err == nil {
		err = ending
	}
	return next, err
}

func (m multipart) restore(key pkcs11.ObjectHandle, state []byte) error {
	set := func(cipherKey, macKey pkcs11.ObjectHandle) error {
		return check("C_SetOperationState", m.s.api.SetOperationState(m.s.handle, state, cipherKey, macKey))
	}
	err := set(0, 0)
	switch {
	case !is(err, pkcs11.CKR_KEY_NEEDED):
		return err
	case m.c.verb == sign:
		return set(0, key)
	}
	return set(key, 0)
}
