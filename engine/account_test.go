package engine_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

func ratedKey(name string, i, perHour int) keyring.Definition {
	def := fileKey(name, rsaKeys()[i])
	def.Rate = keyring.Rate{Count: perHour, Per: time.Hour}
	return def
}

func TestAKeysRateIsSharedAndOutlivesAReload(t *testing.T) {
	key := rsaKeys()[0]
	p := host()
	synctest.Test(t, func(t *testing.T) {
		f := start(t, p)
		f.apply(ratedKey("www", 0, 2))
		a, root := f.session(1000), f.session(0)
		mine, roots := f.open(a, "www"), f.open(root, "www")
		signature := must(f.do(a, mine, signRequest()))
		f.ok(f.sign(root, roots, key))
		f.fails(f.sign(root, roots, key), op.ErrOverloaded, `key "www" is over its rate of 2/h`)

		verify := signRequest()
		verify.Verb, verify.Tag = op.Verify, signature
		must(f.do(a, mine, verify))

		f.apply(ratedKey("www", 1, 2))
		f.fails(f.sign(a, mine, key), op.ErrOverloaded, "`rate`")
		f.fails(f.sign(a, f.open(a, "www"), rsaKeys()[1]), op.ErrOverloaded, "`rate`")
		time.Sleep(31 * time.Minute)
		f.ok(f.sign(a, mine, key))
		f.fails(f.sign(a, mine, key), op.ErrOverloaded, "`rate`")
		if u := f.Keys.Usages(keyring.Daemon(), false); len(u) != 1 || u[0] != (keyring.Usage{Name: "www", OK: 3, Refused: 4, Last: u[0].Last}) || !u[0].Last.Equal(time.Now()) {
			t.Errorf("the usage is %+v", u)
		}
	})
}

func TestAUsersRateOutlivesItsConnections(t *testing.T) {
	f, key := start(t, host()), rsaKeys()[0]
	f.config.Limits.Rate = keyring.Rate{Count: 3, Per: 24 * time.Hour}
	f.apply(ratedKey("slow", 0, 1), fileKey("www", key))
	first := f.session(1000)
	slow := f.open(first, "slow")
	f.ok(f.sign(first, slow, key))
	for range 5 { // which cost the user nothing
		f.fails(f.sign(first, slow, key), op.ErrOverloaded, `key "slow"`)
	}
	f.ok(f.sign(first, must(first.LoadKey(t.Context(), material(key))), key))
	f.ok(f.sign(first, f.open(first, "www"), key))
	first.Close()

	again, other := f.session(1000), f.session(1001)
	f.fails(f.sign(again, f.open(again, "www"), key), op.ErrOverloaded, "limits.rate_per_user")
	f.ok(f.sign(other, f.open(other, "www"), key))
}

type witness []engine.Use

func (w *witness) Note(_ *engine.Caller, use engine.Use, _ time.Time) { *w = append(*w, use) }

func TestEachUseOfANamedKeyIsWitnessedOnce(t *testing.T) {
	f, key, seen := start(t, host()), rsaKeys()[0], new(witness)
	f.config.Witness = seen
	www, closed := fileKey("www", key), fileKey("closed", key)
	www.Uses, closed.Allow = op.UseSign, &keyring.Allow{}
	aes := must(provider.CheckKey(op.Key{Type: op.KeyAES, Private: [][]byte{digest[:16]}}, false))
	f.apply(www, closed, keyring.Definition{Name: "aes", Material: &aes, Rules: keyring.Rules{Uses: op.DefaultUses}})
	s := f.session(1000)

	f.ok(f.sign(s, f.open(s, "www"), key))
	f.ok(f.sign(s, must(s.LoadKey(t.Context(), material(key))), key))
	_, err := f.do(s, f.open(s, "www"), op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadPKCS1, Input: make([]byte, 128)})
	f.fails(err, op.ErrDenied, "uses")
	for _, name := range []string{"closed", "absent"} {
		if _, _, err := s.OpenKey(t.Context(), name, nil); err == nil {
			t.Errorf("%s opened", name)
		}
	}
	stream := must(s.OpenStream(f.open(s, "aes"), op.Request{Algorithm: op.AES128CBC, Verb: op.Encrypt, IV: digest[:16]}))
	for _, final := range []bool{false, true} {
		must(s.Do(t.Context(), engine.Call{Update: true, Stream: stream, Final: final, Request: op.Request{Input: digest}}))
	}

	want := witness{
		{Key: "www", Algorithm: op.RSA, Verb: op.Sign}, {Key: "www", Algorithm: op.RSA, Verb: op.Decrypt, Result: op.ErrDenied},
		{Key: "closed", Result: op.ErrDenied}, {Key: "aes", Algorithm: op.AES128CBC, Verb: op.Encrypt},
	}
	if !slices.Equal(*seen, want) {
		t.Errorf("the witness heard %v", *seen)
	}
	if u := f.Keys.Usages(keyring.User(1000), true); len(u) != 2 {
		t.Errorf("a user learns of %+v", u)
	}
}
