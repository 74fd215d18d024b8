package engine_test

import (
	"bytes"
	"crypto/rsa"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
)

func TestAccess(t *testing.T) {
	f, key := start(t, host()), rsaKeys()[0]
	guarded := func(allow keyring.Allow) keyring.Definition {
		def := fileKey("guarded", key)
		def.Allow = &allow
		return def
	}
	f.apply(fileKey("open", key), guarded(keyring.Allow{Users: []uint32{1}, Groups: []uint32{50}}))
	for _, s := range []*engine.Session{f.session(0), f.session(1), f.session(2, 7, 50)} {
		f.ok(f.sign(s, f.open(s, "guarded"), key))
	}

	stranger := f.session(3, 7)
	_, _, err := stranger.OpenKey(t.Context(), "guarded", nil)
	f.fails(err, op.ErrDenied, "user 3")
	_, _, err = stranger.OpenKey(t.Context(), "typo", nil)
	if f.fails(err, op.ErrUnknownKey, `"typo": the keys are open`); strings.Contains(err.Error(), "guarded") {
		t.Error("the error lists another's key")
	}
	if keys := f.Keys.List(stranger.Caller()); len(keys) != 1 || keys[0].Info.Name != "open" {
		t.Errorf("listed %+v", keys)
	}

	holder := f.session(1)
	handle := f.open(holder, "guarded")
	f.fails(f.sign(stranger, handle, key), op.ErrUnknownKey, "handle")
	f.apply(guarded(keyring.Allow{}))
	f.fails(f.sign(holder, handle, key), op.ErrDenied, "`allow`")
	f.apply()
	f.fails(f.sign(holder, handle, key), op.ErrUnknownKey, "removed")
}

func TestReplacedKeyStaysWithItsHolders(t *testing.T) {
	f, old, next := start(t, host()), rsaKeys()[0], rsaKeys()[1]
	f.apply(fileKey("www", old))
	s := f.session(1)
	held, info, err := s.OpenKey(t.Context(), "www", nil)
	f.ok(err)
	f.apply(fileKey("www", next))

	f.ok(f.sign(s, held, old))
	f.ok(f.sign(s, f.open(s, "www"), next))
	resumed, _, err := s.OpenKey(t.Context(), "www", info.ID)
	f.ok(err)
	f.ok(f.sign(s, resumed, old))
	_, _, err = s.OpenKey(t.Context(), "www", []byte("another"))
	f.fails(err, op.ErrKeyChanged, "reload the program")
}

func TestReplacedKeyKeepsItsOwnRules(t *testing.T) {
	old, next := rsaKeys()[0], rsaKeys()[1]
	for _, onToken := range []bool{false, true} {
		d := newDevice()
		f := start(t, d)
		define := func(key *rsa.PrivateKey, uses op.Uses, users ...uint32) {
			def := fileKey("www", key)
			if onToken {
				d.stored.Store("www", key)
				def.Material, def.Locator, def.Holders = nil, "www", []string{"a"}
			}
			def.Uses, def.Allow = uses, &keyring.Allow{Users: users}
			f.apply(def)
			f.Keys.Find(t.Context())
		}
		define(old, op.UseSign, 1, 3)
		_, info, err := f.session(1).OpenKey(t.Context(), "www", nil)
		f.ok(err)
		define(next, op.DefaultUses, 1, 2)

		for _, outsider := range []uint32{2, 3} {
			_, _, err = f.session(outsider).OpenKey(t.Context(), "www", info.ID)
			f.fails(err, op.ErrDenied, "`allow`")
		}
		s := f.session(1)
		handle, _, err := s.OpenKey(t.Context(), "www", info.ID)
		f.ok(err)
		f.ok(f.sign(s, handle, old))
		_, err = f.do(s, handle, op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadPKCS1, Input: make([]byte, old.Size())})
		f.fails(err, op.ErrDenied, "`uses`")
	}
}

func TestKeyOnTwoCardsMustBeTheSameKey(t *testing.T) {
	first, second := newDevice(), newDevice()
	first.stored.Store("www", rsaKeys()[0])
	second.stored.Store("www", rsaKeys()[1])
	f := start(t, first, second, host())
	f.apply(keyring.Definition{Name: "www", Locator: "www", Holders: []string{"a", "b"}, Rules: keyring.Rules{Uses: op.DefaultUses}},
		keyring.Definition{Name: "lost", Locator: "lost", Holders: []string{"a"}})
	s := f.session(1)
	handle := f.open(s, "www")
	f.ok(f.Disable(t.Context(), "a"))
	f.fails(f.sign(s, handle, rsaKeys()[0]), op.ErrKeyChanged, "b: holds a different key")

	f.ok(f.Enable("a"))
	first.stored.Store("www", rsaKeys()[1])
	f.ok(f.sign(s, f.open(s, "www"), rsaKeys()[1]))

	_, _, err := s.OpenKey(t.Context(), "lost", nil)
	f.fails(err, op.ErrUnknownKey, `key "lost": a: no object`)
}

func TestTransparentKeysAreSharedWithinAUserOnly(t *testing.T) {
	d := newDevice()
	f, key := start(t, d), material(rsaKeys()[0])
	sessions := []*engine.Session{f.session(1), f.session(1), f.session(2)}
	for _, s := range sessions {
		must(s.LoadKey(t.Context(), key))
	}
	if d.keys.Load() != 2 || f.usage().TransparentKeys != 2 {
		t.Errorf("%d keys are loaded", d.keys.Load())
	}

	forged := key
	forged.Private = material(rsaKeys()[1]).Private
	_, err := sessions[0].LoadKey(t.Context(), forged)
	f.fails(err, op.ErrInvalid, "do not belong")

	sessions[0].Close()
	sessions[2].Close()
	f.eventually("the second user's key is freed", func() bool { return d.keys.Load() == 1 })
	f.ok(f.sign(sessions[1], 1, rsaKeys()[0]))
	f.ok(sessions[1].Release(1))
	f.eventually("every key is freed", func() bool { return d.keys.Load() == 0 && f.usage().TransparentKeys == 0 })
}

func TestKeysThatAreDeclinedOrWrong(t *testing.T) {
	f := start(t, host())
	s := f.session(1)
	odd := func(size int) []byte { return bytes.Repeat([]byte{0xff}, size) }
	for _, c := range []struct {
		key   op.Key
		code  op.Code
		words string
	}{
		{op.Key{Type: op.KeyRSA, Public: [][]byte{odd(64), {3}}}, op.ErrUnsupported, "legacy: true"},
		{op.Key{Type: op.KeyRSA, Public: [][]byte{odd(4096), {3}}}, op.ErrUnsupported, "16384"},
		{op.Key{Type: op.KeyRSA, Public: [][]byte{odd(128), {2}}}, op.ErrInvalid, "odd"},
		{op.Key{Type: op.KeyRSA, Public: [][]byte{odd(128), {3}}, Private: [][]byte{{}, {}, {}}}, op.ErrInvalid, "do not belong"},
		{op.Key{Type: op.KeyRSA}, op.ErrInvalid, "no public parts"},
		{op.Key{Type: op.KeyP256, Public: [][]byte{odd(65)}}, op.ErrInvalid, "P-256"},
		{op.Key{Type: op.KeyDH, Public: [][]byte{odd(128), {2}}, Private: [][]byte{{9}}}, op.ErrUnsupported, "only on tokens"},
		{op.Key{Type: op.KeyAES, Private: [][]byte{odd(17)}}, op.ErrInvalid, "16, 24 or 32"},
		{op.Key{Type: op.KeyDES, Private: [][]byte{odd(8)}}, op.ErrUnsupported, "legacy: true"},
		{op.Key{Type: 99}, op.ErrUnsupported, "unknown"},
	} {
		_, err := s.LoadKey(t.Context(), c.key)
		f.fails(err, c.code, c.words)
	}
}

func TestKeyAndStreamLimits(t *testing.T) {
	f := start(t, host())
	f.config.Limits = engine.Limits{Keys: keyring.Limit{Total: 3, PerUser: 2}, Streams: keyring.Limit{Total: 3, PerUser: 2}}
	f.apply()
	for setting, open := range map[string]func(*engine.Session, byte) (uint32, error){
		"keys": func(s *engine.Session, n byte) (uint32, error) {
			return s.LoadKey(t.Context(), op.Key{Type: op.KeyHMAC, Private: [][]byte{{n}}})
		},
		"streams": func(s *engine.Session, _ byte) (uint32, error) {
			return s.OpenStream(0, op.Request{Algorithm: op.SHA1, Verb: op.Digest})
		},
	} {
		one, two := f.session(1), f.session(2)
		first := must(open(one, 1))
		must(open(one, 2))
		_, err := open(one, 3)
		f.fails(err, op.ErrOverloaded, "limits."+setting+"_per_user")
		must(open(two, 1))
		_, err = open(two, 2)
		f.fails(err, op.ErrOverloaded, "the daemon already has 3")
		f.ok(one.Release(first))
		f.eventually("there is room again", func() bool { _, err := open(two, 2); return err == nil })
	}
}
