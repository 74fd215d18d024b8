package engine_test

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var rsaKeys = sync.OnceValue(func() []*rsa.PrivateKey {
	var keys []*rsa.PrivateKey
	for _, bits := range []int{1024, 1024, 1031} {
		k, err := rsa.GenerateKey(rand.Reader, bits)
		if err != nil {
			panic(err)
		}
		keys = append(keys, k)
	}
	return keys
})

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func material(k crypto.PrivateKey) op.Key { return must(op.FromPrivate(k)) }

func fileKey(name string, k crypto.PrivateKey) keyring.Definition {
	return keyring.Definition{Name: name, Material: new(must(provider.CheckKey(material(k), false))), Rules: keyring.Rules{Uses: op.DefaultUses}}
}

// A device is a provider off the host that computes with the CPU's code, and misbehaves on request.
type device struct {
	*cpu.Provider
	state  atomic.Pointer[provider.State]
	forms  provider.Forms
	before atomic.Pointer[func(*provider.Task) error]
	after  atomic.Pointer[func(*provider.Task)]
	stored sync.Map // locator to *rsa.PrivateKey
	keys   atomic.Int64
	closed atomic.Bool
	onHost bool
}

func newDevice() *device {
	d := &device{Provider: cpu.New(cpu.KernelScalar), forms: provider.Raw}
	state := *d.Provider.State()
	state.Software, state.Concurrency = false, 2
	state.Algorithms = maps.Clone(state.Algorithms)
	state.Algorithms[op.RSA] = provider.Capability{} // one task at a time, as a token takes them
	d.state.Store(&state)
	return d
}

func (d *device) State() *provider.State { return d.state.Load() }
func (d *device) Close() error           { d.closed.Store(true); return nil }

func (d *device) change(f func(*provider.State)) {
	state := *d.state.Load()
	f(&state)
	d.state.Store(&state)
}

func (d *device) onRun(f func(*provider.Task) error) { d.before.Store(&f) }

type deviceKey struct {
	provider.Key
	device  *device
	private *rsa.PrivateKey
	mark    []byte
}

func (k deviceKey) Facts() provider.KeyFacts {
	facts := k.Key.Facts()
	facts.Forms, facts.Mark = k.device.forms, k.mark
	return facts
}

func (k deviceKey) Close() { k.device.keys.Add(-1); k.Key.Close() }

func (d *device) Load(ctx context.Context, source provider.KeySource) (provider.Key, error) {
	if source.Locator != "" {
		stored, ok := d.stored.Load(source.Locator)
		if !ok {
			return nil, op.ErrUnknownKey.Errorf("no object %s", source.Locator)
		}
		source = provider.KeySource{Material: new(material(stored))}
	}
	loaded, err := d.Provider.Load(ctx, source)
	if err != nil {
		return nil, err
	}
	d.keys.Add(1)
	k := deviceKey{Key: loaded, device: d}
	if source.Material != nil {
		private, _ := source.Material.PrivateKey()
		k.private, _ = private.(*rsa.PrivateKey)
	}
	return k, nil
}

func (d *device) OpenStream(ctx context.Context, key provider.Key, r op.Request) (provider.Stream, error) {
	if k, ok := key.(deviceKey); ok {
		key = k.Key
	}
	return d.Provider.OpenStream(ctx, key, r)
}

func (d *device) Run(batch []*provider.Task) {
	t := batch[0]
	if f := d.before.Load(); f != nil {
		if t.Err = (*f)(t); t.Err != nil {
			return
		}
	}
	k, _ := t.Key.(deviceKey)
	switch {
	case t.Algorithm != op.RSA || t.Verb.Public() || t.Padding == op.PadNone && d.forms&provider.Raw != 0:
		t.Key = k.Key
		d.Provider.Run(batch)
	case t.Padding == op.PadPSS:
		t.Result.Output, t.Err = rsa.SignPSS(rand.Reader, k.private, t.Hash, t.Input, &rsa.PSSOptions{SaltLength: t.Size})
	case t.Padding == op.PadPKCS1 && t.Verb == op.Sign:
		t.Result.Output, t.Err = rsa.SignPKCS1v15(nil, k.private, 0, t.Input)
	case t.Padding == op.PadPKCS1:
		if t.Result.Output, t.Err = rsa.DecryptPKCS1v15(nil, k.private, t.Input); t.Err != nil { //nolint:staticcheck // it plays a token
			t.Err = op.ErrDecrypt
		}
	default:
		t.Err = errors.New("the engine sent a form that the key lacks")
	}
	if f := d.after.Load(); f != nil {
		(*f)(t)
	}
}

type fixture struct {
	*testing.T
	*engine.Engine
	config engine.Config
}

// start runs an engine whose providers are named a, b, and so on.
func start(t *testing.T, providers ...provider.Provider) *fixture {
	f := &fixture{T: t, Engine: engine.New(engine.Options{Workers: 2}), config: engine.Config{Timeout: time.Minute, OutageWait: time.Minute, Secret: new([32]byte)}}
	for i, p := range providers {
		_, onHost := p.(*cpu.Provider)
		if d, ok := p.(*device); ok {
			onHost = d.onHost
		}
		f.config.Providers = append(f.config.Providers, provider.NewInstance(string(rune('a'+i)), p, onHost))
	}
	f.apply()
	t.Cleanup(f.Close)
	return f
}

func host() provider.Provider { return cpu.New(cpu.KernelAuto) }

func (f *fixture) apply(keys ...keyring.Definition) { f.Apply(f.config, keys) }

func (f *fixture) session(uid uint32, groups ...uint32) *engine.Session {
	who := keyring.User(uid, groups...)
	if uid == 0 {
		who = keyring.Administrator(0)
	}
	s := must(f.NewSession(engine.Caller{Principal: who}))
	f.Cleanup(s.Close)
	return s
}

func (f *fixture) usage() engine.Usage { return f.Usage(keyring.Daemon()) }

func (f *fixture) open(s *engine.Session, name string) uint32 {
	f.Helper()
	handle, _, err := s.OpenKey(f.Context(), name, nil)
	if err != nil {
		f.Fatal(err)
	}
	return handle
}

func (f *fixture) do(s *engine.Session, key uint32, r op.Request) ([]byte, error) {
	result, err := s.Do(context.Background(), engine.Call{Key: key, Request: r})
	return result.Output, err
}

var digest = []byte("0123456789abcdef0123456789abcdef")

func signRequest() op.Request {
	return op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPKCS1, Hash: crypto.SHA256, Input: digest}
}

func (f *fixture) sign(s *engine.Session, key uint32, want *rsa.PrivateKey) error {
	signature, err := f.do(s, key, signRequest())
	if err != nil {
		return err
	}
	return rsa.VerifyPKCS1v15(&want.PublicKey, crypto.SHA256, digest, signature)
}

func (f *fixture) completed(i int) (n uint64) {
	for _, tally := range f.Status()[i].Tallies {
		n += tally.Completed
	}
	return n
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) fails(err error, code op.Code, words string) {
	f.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), words) {
		f.Fatalf("got %v (%v), want %v mentioning %q", err, op.CodeOf(err), code, words)
	}
}

func (f *fixture) eventually(what string, condition func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatal("gave up waiting until", what)
		}
	}
}
