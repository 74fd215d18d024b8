package daemon_test

import (
	"bytes"
	"crypto/aes"
	"fmt"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
)

func TestAReloadPicksUpASecretKeyReplacedOnAToken(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	request := op.Request{Algorithm: op.AES128CBC, Verb: op.Encrypt, IV: make([]byte, 16), Input: make([]byte, 16)}
	var old heldKey
	for i, secret := range []string{"the first secret", "and then another"} {
		if i > 0 {
			r.destroyObject("secrkey", "disk")
		}
		ok(t, r.card.ImportAES("disk", []byte(secret)))
		ok(t, r.reloadWith(cardAndCPU(r.card)+`keys: [{name: disk, uri: "pkcs11:object=disk"}]`))
		key := r.open("disk")
		got, err := key.do(request)
		ok(t, err)
		block, err := aes.NewCipher([]byte(secret))
		ok(t, err)
		want := make([]byte, 16)
		if block.Encrypt(want, request.Input); !bytes.HasPrefix(got, want) {
			t.Errorf("with %q: got %x; want %x", secret, got, want)
		}
		if i > 0 {
			if _, err := old.do(request); err == nil || bytes.Equal(old.Info.ID, key.Info.ID) {
				t.Errorf("the new key passes for the old: %v", err)
			}
		}
		if i > 0 {
			r.wantProblem("still holds the old one")
			old.release(t)
		}
		old = key
	}
	r.wantProblem("")
}

func TestAKeyLeavesAProviderThatItIsNoLongerAllowedOn(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	file, _ := newP256(t)
	ok(t, r.WriteFile("www.key", file))
	allow := func(provider string) {
		ok(t, r.reloadWith(cardAndCPU(r.card)+"keys: [{name: www, file: www.key, providers: "+provider+"}]\n"))
	}
	idle := r.card.Get(hsmtest.SessionObjects)
	allow("card0")
	key := r.open("www")
	ok(t, key.sign())
	if r.card.Get(hsmtest.SessionObjects) <= idle {
		t.Fatal("the key never reached the card")
	}
	allow("cpu")
	ok(t, r.Await(t.Context(), func() bool { return r.card.Get(hsmtest.SessionObjects) == idle }))
	done := r.card.Get(hsmtest.Operations)
	r.wantServing(key)
	if r.card.Get(hsmtest.Operations) != done {
		t.Error("the card still signs")
	}
}

func TestADisabledProviderIsSentNothing(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "ncp")
	config := fmt.Sprintf("timeout: 2s\naudit: {interval: 100ms}\nproviders:\n"+
		"  - {name: card0, type: pkcs11, module: %q, token: web, pin_file: %q, profile: ncp, counters: {path: %q}}\n",
		card.Module, card.PINFile, card.CounterPath("ncp")) + cpuProvider
	r := newKeyRig(t, daemontest.Options{Config: config})
	r.card = card
	r.awaitHealth()
	key := r.generate("www", "card0")
	ok(t, card.ImportAES("disk", make([]byte, 16)))
	var stream ipc.Handle
	pinned := dial(t, r.Daemon)
	_, err := control.Pin.Call(t.Context(), pinned, "card0")
	ok(t, err)
	ok(t, pinned.Call(t.Context(), &ipc.OpenStream{Request: op.Request{Algorithm: op.SHA256, Verb: op.Digest}}, &stream))
	piece := func(final bool) error {
		return pinned.Call(t.Context(), &ipc.Update{Stream: stream.Value, Final: final, Input: make([]byte, 1<<16)}, &ipc.Output{})
	}
	ok(t, piece(false))

	r.MustRun(t, "provider", "disable", "card0")
	observe := func() string {
		return fmt.Sprint(card.Get(hsmtest.Operations), card.Get(hsmtest.Logins), r.objects(), r.keyFiles())
	}
	before := observe()
	file, _ := newP256(t)
	config += `keys: [{name: disk, uri: "pkcs11:object=disk"}]`
	ok(t, r.reloadWith(config))
	_, lookUp := hold(r.admin, "disk", nil)
	_, selfTest := control.SelfTest.Call(t.Context(), r.admin, "card0")
	for what, err := range map[string]error{
		"a signature": key.sign(), "a look-up": lookUp, "a self-test": selfTest,
		"a copy of a stream": pinned.Call(t.Context(), &ipc.CopyStream{Handle: stream}, &ipc.Handle{}),
		"a piece":            piece(false),
		"generate":           r.add(p256(t, "new", "card0", nil)), "import": r.add(p256(t, "new", "card0", file)), "delete": r.remove("www"),
	} {
		if err == nil || !strings.Contains(err.Error(), "disabled") {
			t.Errorf("%s: %v", what, err)
		}
	}
	if probe := r.Run("verify", "--provider", "card0", "rsa2048"); probe.Code == 0 || !strings.Contains(probe.Stdout+probe.Stderr, "disabled") {
		t.Errorf("an audit's probe: %+v", probe)
	}
	if after := observe(); after != before {
		t.Errorf("the card and the records were\n%s\nand are\n%s", before, after)
	}

	r.MustRun(t, "provider", "enable", "card0")
	r.wantServing(key)
	r.open("disk")
}
