package engine_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

func TestProviderThatStartedLateIsWaitedFor(t *testing.T) {
	d := newDevice()
	d.change(func(s *provider.State) { s.Down = errors.New("starting") })
	f := start(t, d)
	d.change(func(s *provider.State) { s.Down = nil })
	_, err := f.do(f.session(1), 0, op.Request{Algorithm: op.SHA256, Verb: op.Digest})
	f.ok(err)
	d.change(func(s *provider.State) { s.Down = errors.New("crashed") })
	_, err = f.session(1).Do(t.Context(), engine.Call{Timeout: time.Millisecond, Request: op.Request{Algorithm: op.SHA256, Verb: op.Digest}})
	f.fails(err, op.ErrDeadline, "crashed")
}

func TestSecondOutageIsTimedFromItsOwnStart(t *testing.T) {
	d := newDevice()
	f := start(t, d)
	f.config.OutageWait = 10 * time.Millisecond
	f.apply()
	d.change(func(s *provider.State) { s.Down = errors.New("crashed") })
	s := f.session(1)
	f.eventually("patience runs out", func() bool {
		_, err := f.do(s, 0, op.Request{Algorithm: op.SHA256, Verb: op.Digest})
		return errors.Is(err, op.ErrUnavailable)
	})
	f.eventually("a later outage is waited for", func() bool {
		d.change(func(s *provider.State) { s.Restarts++ }) // it came back and went again, between requests
		_, err := s.Do(t.Context(), engine.Call{Timeout: time.Nanosecond, Request: op.Request{Algorithm: op.SHA256, Verb: op.Digest}})
		return errors.Is(err, op.ErrDeadline)
	})
}

func TestOverwrittenInputIsNotRetried(t *testing.T) {
	for _, r := range []op.Request{
		{Algorithm: op.AES128CBC, IV: make([]byte, 16)}, {Algorithm: op.AES128GCM, IV: make([]byte, 12)}, {Algorithm: op.RC4},
	} {
		d := newDevice()
		d.after.Store(new(func(t *provider.Task) { t.Result.Output = t.Result.Output[:16] }))
		f := start(t, d, host())
		f.config.Legacy = true
		f.apply()
		r.Verb, r.Secret, r.Input = op.Encrypt, make([]byte, 16), make([]byte, 32)
		_, err := f.session(1).Do(t.Context(), engine.Call{Request: r, Room: r.Input[:0]})
		f.fails(err, op.ErrFailed, "16 bytes instead of 32")
	}
}

func TestProviderThatBecomesAHolderGetsThePrivateKey(t *testing.T) {
	a, b, private := newDevice(), newDevice(), rsaKeys()[0]
	a.stored.Store("here", private)
	b.stored.Store("here", private)
	f := start(t, a, b)
	def := keyring.Definition{Name: "k", Locator: "here", Holders: []string{"b"}, Rules: keyring.Rules{Uses: op.DefaultUses}}
	f.apply(def)
	s := f.session(1)
	key := f.open(s, "k")
	_, err := f.do(s, key, op.Request{Algorithm: op.RSA, Verb: op.Encrypt, Padding: op.PadPKCS1, Input: digest})
	f.ok(err)
	def.Holders = []string{"a"}
	f.apply(def)
	f.ok(f.sign(s, key, private))
}

// An impatient device gives up on a search whose caller has.
type impatient struct{ *device }

func (d impatient) Load(ctx context.Context, source provider.KeySource) (provider.Key, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return d.device.Load(ctx, source)
}

func TestCallerThatLeavesDoesNotDegradeAKey(t *testing.T) {
	d := newDevice()
	d.stored.Store("here", rsaKeys()[0])
	f := start(t, impatient{d})
	f.apply(keyring.Definition{Name: "k", Locator: "here", Holders: []string{"a"}, Rules: keyring.Rules{Uses: op.DefaultUses}})
	s := f.session(1)
	f.open(s, "k")
	gone, leave := context.WithCancel(t.Context())
	leave()
	if _, _, err := s.OpenKey(gone, "k", nil); err == nil {
		t.Fatal("the search was not cancelled")
	}
	f.ok(f.Keys.List(s.Caller())[0].Problem)
}
