package daemon_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/client"
	"github.com/p11accel/p11accel/ipc/control"
)

func TestAStoredKeyNeverGivesAWrongSignature(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web")
	store := func() {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		ok(t, err)
		ok(t, card.Import("www", key))
	}
	sign := func(key *client.Key) error {
		digest := make([]byte, 32)
		signature, err := key.SignContext(t.Context(), digest, crypto.SHA256)
		if err == nil && !ecdsa.VerifyASN1(key.Public().(*ecdsa.PublicKey), digest, signature) {
			t.Error("a wrong signature left the daemon")
		}
		return err
	}
	store()
	d := daemontest.New(t, daemontest.Options{Config: "providers:\n" + cardProvider("card0", card) + `keys: [{name: www, uri: "pkcs11:object=www"}]`})
	ok(t, d.Await(t.Context(), func() bool { return !statusOf(t, d).Degraded }))
	old := openKey(t, d.Socket, "www")
	card.Set(hsmtest.WrongNext, 1)
	ok(t, sign(old))

	// Another program makes the key again under the same label.
	for _, kind := range []string{"privkey", "pubkey"} {
		ok(t, daemontest.Run(exec.Command("pkcs11-tool", "--module", card.Module, "--token-label", card.Label,
			"--login", "--pin", hsmtest.PIN, "--delete-object", "--type", kind, "--label", "www")).Err)
	}
	store()
	if sign(old) == nil {
		t.Error("a deleted key signed")
	}
	card.DropSessions()
	if err := sign(old); !errors.Is(err, op.ErrKeyChanged) {
		t.Errorf("after the card's reset: %v", err)
	}
	ok(t, sign(openKey(t, d.Socket, "www")))
}

func TestChildrenGetNoCapabilitiesAndNoPIN(t *testing.T) {
	needRoot(t)
	const nobody = 65534
	d, err := daemontest.Prepare(daemontest.Options{})
	ok(t, err)
	t.Cleanup(func() { ok(t, d.Close()) })
	module, err := hsmtest.NewCardModule(d.Dir + "/card")
	ok(t, err)
	card, err := module.NewCard("web")
	ok(t, err)
	ok(t, d.Configure(fmt.Sprintf("providers: [{name: card0, type: pkcs11, module: %q, token: web, pin_file: %q, profile: ncp,\n"+
		"  counters: {command: [sh, -c, 'grep CapEff /proc/self/status >&2; exit 1']}}]\n", card.Module, card.PINFile)))
	ok(t, daemontest.Run(exec.Command("install", d.Binary, d.Dir+"/daemon")).Err)
	ok(t, daemontest.Run(exec.Command("chown", "-R", fmt.Sprint(nobody), d.Dir)).Err)

	serve := d.Command("serve", "--config", d.ConfigFile)
	serve.Path = d.Dir + "/daemon"
	serve.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: []uintptr{unix.CAP_SETUID}}
	ok(t, serve.Start())
	t.Cleanup(func() { ok(t, errors.Join(serve.Process.Signal(syscall.SIGTERM), serve.Wait())) })
	ok(t, d.Await(t.Context(), func() bool { return d.Ping(t.Context()) == nil && statusOf(t, d).Providers[0].State == "up" }))

	const none = "0000000000000000"
	if said := d.Run("kstat", "-p"); !strings.Contains(said.Stderr, none) {
		t.Errorf("the counters' command: %+v", said)
	}
	family, err := meter.Family(serve.Process.Pid)
	ok(t, err)
	workers := 0
	for _, pid := range family {
		about := daemontest.Run(exec.Command("sh", "-c", `cd /proc/$0 && cat status cmdline; stat -c 'owner %u' mem; cat environ`, fmt.Sprint(pid))).Stdout
		if !strings.Contains(about, "Name:\tp11accel-worker") {
			continue
		}
		// The kernel gives a non-dumpable process's files to root.
		if workers++; !strings.Contains(about, "CapEff:\t"+none) || !strings.Contains(about, "owner 0") || strings.Contains(about, hsmtest.PIN) {
			t.Errorf("the worker has capabilities, can be dumped, or was given the PIN:\n%.1500s", about)
		}
	}
	if workers != 1 {
		t.Errorf("found %d workers", workers)
	}
}

func TestEitherOfTwoCardsCanBePulled(t *testing.T) {
	t.Parallel()
	for name, second := range map[string]func(*testing.T, *hsmtest.TestCard) *hsmtest.TestCard{
		"one module":  func(_ *testing.T, first *hsmtest.TestCard) *hsmtest.TestCard { return first.Sibling("two") },
		"two modules": func(t *testing.T, _ *hsmtest.TestCard) *hsmtest.TestCard { return hsmtest.Simulated(t, "two") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := hsmtest.Simulated(t, "one")
			pullEach(t, first, second(t, first))
		})
	}
}

func pullEach(t *testing.T, cards ...*hsmtest.TestCard) {
	id, _ := newIdentity(t)
	for _, card := range cards {
		ok(t, card.Import("www", id.Key))
		card.Set(hsmtest.LatencyMicros, 5000) // so that requests are inside it when it goes
	}
	d := daemontest.New(t, daemontest.Options{Config: "policy: balanced\nproviders:\n" + cardProvider("a", cards[0]) + cardProvider("b", cards[1]) +
		`keys: [{name: www, uri: "pkcs11:object=www"}]`})
	key, bare := openKey(t, d.Socket, "www"), dial(t, d) // unlike the client, a link never tries again
	handle := openHandle(t, bare)
	signsPSS := func() error {
		digest := sha256.Sum256([]byte(rand.Text()))
		request := op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPSS, Hash: crypto.SHA256, Size: 32, Input: digest[:]}
		var out ipc.Output
		if err := bare.Call(context.Background(), &ipc.Operate{Key: handle, Timeout: time.Minute, Request: request}, &out); err != nil {
			return err
		}
		return rsa.VerifyPSS(key.Public().(*rsa.PublicKey), crypto.SHA256, digest[:], out.Result.Output, nil)
	}
	l := startLoad(t, d, 4, func() error { return errors.Join(signs(key), signsPSS()) })
	works := func(i int) {
		goal, tally := cards[i].Get(hsmtest.Operations)+20, statusOf(t, d).Providers[i].Operations["rsaprivate"]
		ok(t, d.Await(t.Context(), func() bool { return cards[i].Get(hsmtest.Operations) > goal }))
		awaitStatus(t, d, bare, func(s control.DaemonStatus) bool { return s.Providers[i].Operations["rsaprivate"] > tally })
	}
	for i, card := range cards {
		works(i)
		card.Set(hsmtest.Removed, 1)
		awaitStatus(t, d, bare, func(s control.DaemonStatus) bool {
			return s.Providers[i].State == control.Down && s.Providers[i].Reason != ""
		})
		l.goesOn()
		card.Set(hsmtest.Removed, 0)
		works(i)
	}

	d.MustRun(t, "provider", "disable", "a")
	drained := d.MustTally(t, "a", "rsaprivate")
	l.goesOn()
	l.stop()
	if a, b := d.MustTally(t, "a", "rsaprivate"), d.MustTally(t, "b", "rsaprivate"); a != drained || a+b != 2*l.done.Load() {
		t.Errorf("a did %d, then %d; b did %d; callers got %d", drained, a, b, 2*l.done.Load())
	}
}
