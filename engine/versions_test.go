package engine_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// tokenKey is found under its own name.
func tokenKey(name string, holders ...string) keyring.Definition {
	return keyring.Definition{Name: name, Locator: name, Holders: holders, Rules: keyring.Rules{Uses: op.DefaultUses}}
}

func wiped(k *op.Key) bool { return len(bytes.Trim(bytes.Join(k.Private, nil), "\x00")) == 0 }

func TestARemovedKeyIsWipedAndComesBackToItsHandles(t *testing.T) {
	d, key := newDevice(), rsaKeys()[0]
	f, def := start(t, d), fileKey("www", key)
	f.apply(def)
	s := f.session(1)
	handle := f.open(s, "www")
	f.ok(f.sign(s, handle, key))

	f.apply()
	f.fails(f.sign(s, handle, key), op.ErrUnknownKey, "removed")
	f.eventually("the key is gone, though it is held", func() bool { return d.keys.Load() == 0 })
	if !wiped(def.Material) {
		t.Error("the removed key is still in memory")
	}
	f.apply(fileKey("www", rsaKeys()[1]))
	f.fails(f.sign(s, handle, key), op.ErrKeyChanged, "reload the program")
	f.apply(fileKey("www", key))
	f.ok(f.sign(s, handle, key))

	// It is the same key on a token, too.
	f.apply()
	d.stored.Store("www", key)
	f.apply(tokenKey("www", "a"))
	f.Keys.Find(t.Context())
	f.ok(f.sign(s, handle, key))
}

func TestAnUnreadableDefinitionLeavesItsKeyServing(t *testing.T) {
	f, key := start(t, host()), rsaKeys()[0]
	def := fileKey("www", key)
	def.Allow = &keyring.Allow{Users: []uint32{1}}
	f.apply(def)
	f.apply(keyring.Definition{Name: "www", Fault: errors.New("torn")}, keyring.Definition{Name: "new", Fault: errors.New("torn")})
	s := f.session(1)
	f.ok(f.sign(s, f.open(s, "www"), key))
	_, _, err := f.session(2).OpenKey(t.Context(), "www", nil)
	f.fails(err, op.ErrDenied, "`allow`")
	f.fails(f.Keys.List(keyring.Daemon())[1].Problem, op.ErrInvalid, `key "www" is kept, but needs mending: torn`)
	_, _, err = s.OpenKey(t.Context(), "new", nil)
	f.fails(err, op.ErrUnknownKey, "tells an administrator why")

	f.apply(fileKey("www", key))
	f.ok(f.Keys.List(keyring.Daemon())[0].Problem)
}

func TestAKeyLeavesAProviderThatItIsNoLongerAllowedOn(t *testing.T) {
	a, b, key := newDevice(), newDevice(), rsaKeys()[0]
	f := start(t, a, b)
	f.apply(fileKey("www", key))
	s := f.session(1)
	handle := f.open(s, "www")

	release := f.stall(a)
	var wg sync.WaitGroup
	f.inBackground(&wg, 5, func() error { return f.sign(s, handle, key) })
	f.eventually("two are running", func() bool { return f.Status()[0].Running == 2 })
	moved := fileKey("www", key)
	moved.Providers = []string{"b"}
	if f.apply(moved); a.keys.Load() != 1 {
		t.Error("the key was taken from under the work that had begun")
	}
	release()
	wg.Wait()
	if a.keys.Load() != 0 || f.completed(0) != 2 || f.completed(1) != 3 {
		t.Errorf("a has %d keys, and the providers did %d and %d", a.keys.Load(), f.completed(0), f.completed(1))
	}
}

func TestKeysLeaveAProviderThatIsRemoved(t *testing.T) {
	d := newDevice()
	f := start(t, d, host())
	sign := f.signer(1)
	f.ok(sign())
	f.config.Providers = f.config.Providers[1:]
	f.apply()
	f.eventually("it is closed", d.closed.Load)
	if f.ok(sign()); d.keys.Load() != 0 {
		t.Error("it was closed with a key in it")
	}
}

// A safe stores one AES key, and counts the calls that it gets.
type safe struct {
	*device
	secret atomic.Pointer[[]byte]
	calls  atomic.Int64
}

func newSafe(secret byte) *safe {
	s := &safe{device: newDevice()}
	s.put(secret)
	s.onRun(func(*provider.Task) error { s.calls.Add(1); return nil })
	return s
}

func (s *safe) put(secret byte) { s.secret.Store(new(bytes.Repeat([]byte{secret}, 16))) }

func (s *safe) Load(ctx context.Context, _ provider.KeySource) (provider.Key, error) {
	s.calls.Add(1)
	secret := *s.secret.Load()
	key, err := s.device.Load(ctx, provider.KeySource{Material: &op.Key{Type: op.KeyAES, Bits: 128, Private: [][]byte{secret}}})
	marked := key.(deviceKey)
	marked.mark = secret[:1]
	return marked, err
}

func TestASecretKeyReplacedOnItsTokenIsAnotherVersion(t *testing.T) {
	token := newSafe(1)
	f := start(t, token)
	f.apply(tokenKey("aes", "a"))
	s := f.session(1)
	encrypts := func(handle uint32, secret byte) {
		t.Helper()
		r := op.Request{Algorithm: op.AES128ECB, Verb: op.Encrypt, Input: digest}
		got := must(f.do(s, handle, r))
		if r.Secret = bytes.Repeat([]byte{secret}, 16); !bytes.Equal(got, must(f.do(s, 0, r))) {
			t.Errorf("handle %d is not key %d", handle, secret)
		}
	}
	_, first, err := s.OpenKey(t.Context(), "aes", nil)
	f.ok(err)
	token.put(2)
	f.apply(tokenKey("aes", "a"))
	f.Keys.Find(t.Context())
	second := f.Keys.List(s.Caller())[0].Info
	for secret, id := range [][]byte{first.ID, second.ID} {
		handle, _, err := s.OpenKey(t.Context(), "aes", id)
		f.ok(err)
		encrypts(handle, byte(secret+1))
	}

	restarted := start(t, token)
	restarted.apply(tokenKey("aes", "a"))
	_, _, err = restarted.session(1).OpenKey(t.Context(), "aes", second.ID)
	f.ok(err)
}

func TestADisabledProviderIsSentNothing(t *testing.T) {
	token := newSafe(1)
	f := start(t, token)
	f.apply(tokenKey("aes", "a"))
	s := f.session(1)
	f.open(s, "aes")
	stream := must(s.OpenStream(0, op.Request{Algorithm: op.SHA256, Verb: op.Digest}))
	piece := engine.Call{Update: true, Stream: stream, Request: op.Request{Input: digest}}
	must(s.Do(t.Context(), piece))
	f.ok(f.Disable(t.Context(), "a"))
	before := token.calls.Load()

	f.apply(tokenKey("aes", "a"), tokenKey("new", "a"))
	f.Keys.Find(t.Context())
	_, used := f.do(s, f.open(s, "aes"), op.Request{Algorithm: op.AES128ECB, Verb: op.Encrypt, Input: digest})
	_, _, opened := s.OpenKey(t.Context(), "new", nil)
	_, copied := s.CopyStream(t.Context(), stream)
	_, fed := s.Do(t.Context(), piece)
	probe := must(f.NewProbe("a", true))
	defer probe.Close()
	_, _, generated := probe.Key(t.Context(), provider.KeySource{Generate: &provider.KeySpec{Type: op.KeyAES, Bits: 128}})
	for _, err := range []error{used, opened, copied, fed, generated} {
		f.fails(err, op.ErrUnavailable, "disabled")
	}
	if sent := token.calls.Load() - before; sent != 0 {
		t.Errorf("it got %d calls", sent)
	}
}

func TestNoRequestFailsWhileItsKeyMoves(t *testing.T) {
	a, b, key := newDevice(), newDevice(), rsaKeys()[0]
	f := start(t, a, b)
	f.apply(fileKey("www", key))
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for uid := range uint32(4) {
		s := f.session(uid)
		handle := f.open(s, "www")
		wg.Go(func() {
			for ctx.Err() == nil {
				if err := f.sign(s, handle, key); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for i := 0; i < 100 || f.completed(0)+f.completed(1) < 200 && !t.Failed(); i++ {
		def := fileKey("www", key)
		def.Providers = []string{"ab"[i%2:][:1]}
		f.apply(def)
	}
	stop()
	wg.Wait()
	f.apply()
	f.eventually("every copy is gone", func() bool { return a.keys.Load()+b.keys.Load() == 0 })
}
