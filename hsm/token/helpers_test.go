package token

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

// These tests load SoftHSM into their own process, so they run one at a time.
// Package hsm tests faults and other tokens, in workers.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var ctx = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err error, code op.Code, words string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v (%v); want %v with %q", err, op.CodeOf(err), code, words)
	}
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func material(private crypto.PrivateKey) op.Key { return must(op.FromPrivate(private)) }

func newP256() op.Key { return material(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))) }

// A fixture is an attached token, and its files.
type fixture struct {
	*Token
	t     *testing.T
	files *hsmtest.Token
}

func attach(t *testing.T, sessions int) fixture {
	t.Helper()
	files := hsmtest.SoftHSM(t, "web")
	t.Setenv("SOFTHSM2_CONF", files.Config)
	module := must(Open(files.Module, "", new(Watch)))
	t.Cleanup(func() { ok(t, module.Close()) })
	attached := must(module.Attach(ctx, uri.URI{uri.Token: "web"}, sessions, time.Minute))
	t.Cleanup(func() { ok(t, attached.Close()) })
	return fixture{attached, t, files}
}

// ready returns a token that is logged in and surveyed.
func ready(t *testing.T, sessions int) fixture {
	t.Helper()
	f := attach(t, sessions)
	ok(t, f.Login(ctx, []byte(hsmtest.PIN)))
	ok(t, f.Survey(ctx))
	return f
}

func (f fixture) hold(k op.Key) provider.Key {
	return must(f.Load(ctx, provider.KeySource{Material: &k}))
}

func (f fixture) find(locator string) (provider.Key, error) {
	return f.Load(ctx, provider.KeySource{Locator: locator})
}

func (f fixture) do(k provider.Key, r op.Request) (op.Result, error) {
	task := &provider.Task{Request: r, Key: k}
	f.Run([]*provider.Task{task})
	return task.Result, task.Err
}

func (f fixture) output(k provider.Key, r op.Request) []byte {
	f.t.Helper()
	result, err := f.do(k, r)
	ok(f.t, err)
	return result.Output
}

// plant makes an object as another program would.
func (f fixture) plant(object template) {
	f.t.Helper()
	ok(f.t, f.with(ctx, time.Time{}, func(s *session) error {
		_, err := s.api.CreateObject(s.handle, object)
		return err
	}))
}

func (f fixture) wantObjects(want int) {
	f.t.Helper()
	if got := must(f.files.StoredObjects()); got != want {
		f.t.Errorf("the token has %d objects; want %d", got, want)
	}
}
