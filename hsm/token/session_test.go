package token

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

var digestRequest = op.Request{Algorithm: op.SHA256, Verb: op.Digest}

func TestLogin(t *testing.T) {
	f := attach(t, 0)
	if state := must(f.LoginState()); state.LoggedIn || !state.NeedsPIN || state.Failures || state.Label != "web" {
		t.Errorf("at first: %+v", state)
	}
	fails(t, f.Login(ctx, []byte("wrong-guess")), op.ErrDenied, "C_Login: CKR_PIN_INCORRECT")
	if state := must(f.LoginState()); state.LoggedIn || !state.Failures {
		t.Errorf("after a wrong PIN: %+v", state)
	}
	ok(t, f.Login(ctx, []byte(hsmtest.PIN)))
	if state := must(f.LoginState()); !state.LoggedIn || state.Failures {
		t.Errorf("after the right one: %+v", state)
	}
}

func TestAttachingTwiceSharesTheLogin(t *testing.T) {
	f := ready(t, 0)
	_, err := f.module.Attach(ctx, uri.URI{uri.Token: "we"}, 0, time.Minute)
	fails(t, err, op.ErrUnknownKey, `it has "web"`)
	second := must(f.module.Attach(ctx, uri.URI{uri.Token: "web"}, 0, time.Minute))
	if ok(t, second.Close()); second != f.Token {
		t.Error("the token was opened twice")
	}
	ok(t, f.Probe(ctx))
}

func TestCallersShareALimitedNumberOfSessions(t *testing.T) {
	f := ready(t, 2)
	held := []*session{must(f.pool.acquire(ctx, time.Time{})), must(f.pool.acquire(ctx, time.Time{}))}
	late := &provider.Task{Request: digestRequest, Deadline: time.Now()}
	f.Run([]*provider.Task{late})
	fails(t, late.Err, op.ErrDeadline, "no session")
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			if _, err := f.do(nil, digestRequest); err != nil {
				t.Error(err)
			}
		})
	}
	for _, s := range held {
		f.pool.release(s)
	}
	if callers.Wait(); len(f.pool.all) != 2 || f.State().Concurrency != 2 {
		t.Errorf("%d sessions, and a concurrency of %d", len(f.pool.all), f.State().Concurrency)
	}
}

func TestDoubtfulSessionIsNotUsedAgain(t *testing.T) {
	f := ready(t, 2)
	s := must(f.pool.acquire(ctx, time.Time{}))
	ok(t, s.api.DigestInit(s.handle, mechanism(pkcs11.CKM_SHA256, nil)))
	f.pool.release(s)
	_, err := f.do(nil, digestRequest)
	fails(t, err, op.ErrFailed, "CKR_OPERATION_ACTIVE")
	for range 3 {
		f.output(nil, digestRequest)
	}
}

func TestLostTokenStaysLost(t *testing.T) {
	for name, fault := range map[string]func(*session) error{
		"logged out":       func(s *session) error { return s.api.Logout(s.handle) },
		"dropped sessions": func(s *session) error { return s.api.CloseSession(s.handle) },
	} {
		t.Run(name, func(t *testing.T) {
			f := ready(t, 1)
			ok(t, f.with(ctx, time.Time{}, fault))
			fails(t, f.Probe(ctx), op.ErrUnavailable, "lost")
			fails(t, f.State().Down, op.ErrUnavailable, "lost")
			_, err := f.do(nil, digestRequest)
			fails(t, err, op.ErrUnavailable, "lost")
		})
	}
}

func TestErrorsKeepTheCallAndSuggestACode(t *testing.T) {
	for _, c := range []struct {
		function string
		raw      pkcs11.Error
		code     op.Code
		text     string
	}{
		{"C_SignInit", pkcs11.CKR_MECHANISM_INVALID, op.ErrUnsupported, "C_SignInit: CKR_MECHANISM_INVALID (0x70)"},
		{"C_SignInit", pkcs11.CKR_ARGUMENTS_BAD, op.ErrUnsupported, "CKR_ARGUMENTS_BAD"},
		{"C_Sign", pkcs11.CKR_ARGUMENTS_BAD, op.ErrFailed, "CKR_ARGUMENTS_BAD"},
		{"C_SignInit", pkcs11.CKR_KEY_HANDLE_INVALID, op.ErrUnknownKey, "(0x60)"},
		{"C_Login", pkcs11.CKR_PIN_LOCKED, op.ErrDenied, "CKR_PIN_LOCKED"},
		{"C_Sign", pkcs11.CKR_VENDOR_DEFINED + 7, op.ErrFailed, "C_Sign: code 0x80000007"},
	} {
		fails(t, check(c.function, c.raw), c.code, c.text)
	}
	general := pkcs11.Error(pkcs11.CKR_GENERAL_ERROR)
	fails(t, blameInput(check("C_Decrypt", general), op.ErrDecrypt), op.ErrDecrypt, "")
	if err := blameInput(check("C_DecryptInit", general), op.ErrDecrypt); errors.Is(err, op.ErrDecrypt) {
		t.Error("a failure to start was blamed on the ciphertext")
	}
}

func TestWatch(t *testing.T) {
	var w Watch
	call := w.enter()
	age := func(d time.Duration) { w.calls[call] = time.Now().Add(-d) }
	want := func(when string, stalled bool) {
		t.Helper()
		if got := w.Stalled(); (got >= time.Minute) != stalled {
			t.Errorf("%s: stalled for %v", when, got)
		}
	}
	age(time.Minute)
	want("an old call", true)
	done := w.Generating()
	want("during a generation", false)
	age(maxGrace + time.Second)
	want("past the grace", true)
	age(time.Minute)
	done()
	want("after a generation", false)
}
