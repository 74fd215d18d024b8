package ossl_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/control"
)

func TestLibp11OnSoftHSM(t *testing.T) {
	t.Parallel()
	token := hsmtest.SoftHSM(t, "web")
	ok(t, errors.Join(token.Import("www", rsaKey()), token.Import("ec", ecKey())))
	// The key that is missing comes first, so it is the one that logs in.
	providers := "timeout: 2m\noutage_wait: 1m\nproviders:\n" + libp11Entry(token, token.PINFile, "") + cpuEntry
	r := start(t, providers+heldKeys(token, "absent", "www", "ec"))
	r.offers("p11", "RSA", "ECDSA")
	if !r.status("p11").Software {
		t.Error("SoftHSM is not called software")
	}
	www := r.open("www")
	r.counts("p11", "rsaprivate", 3, func() { ok(t, sign(www)); r.decrypts(www) })
	r.counts("p11", "ecdsasign", 1, func() { ok(t, sign(r.open("ec"))) })
	if _, err := r.c.OpenKey(t.Context(), "absent"); !errors.Is(err, op.ErrUnknownKey) || !strings.Contains(err.Error(), "object not found") {
		t.Errorf("a key that is missing gave %v", err)
	}
	mentions(t, r.d.MustRun(t, "engine", "-t", "p11"), "[ available ]")

	// It signs with its keys, and does not verify.
	speed := r.d.Run("speed", "-seconds", "0.05", "-provider", "p11", "-key", "www")
	ok(t, speed.Err)
	if !regexp.MustCompile(`rsa 2048 bits +[\d.]+s +- +[\d.]+ +- +p11 +software`).MatchString(speed.Stdout) {
		t.Errorf("speed printed:\n%s", speed.Stdout)
	}
	mentions(t, speed.Stderr, "rsa2048 verify was not measured on p11")
	mentions(t, r.d.MustRun(t, "speed", "-seconds", "0.05", "-provider", "p11", "-key", "ec", "-mr"), "+F4:", ":0.000000\n")

	// libp11 would have OpenSSL compute all of these.
	r.counts("cpu", "rsaprivate", 2, func() { ok(t, sign(r.load(rsaKey()))) })
	r.counts("cpu", "ecdsasign", 1, func() { ok(t, sign(r.load(ecKey()))) })
	r.counts("cpu", "rsapublic", 1, func() {
		r.do(www, op.Request{Algorithm: op.RSA, Verb: op.Encrypt, Padding: op.PadPKCS1, Input: random(8)})
	})

	id := must(proxytest.Certify(t.TempDir(), "www", rsaKey()))
	id.KeyFile = ""
	nginx := must(proxytest.Start(t.Context(), proxytest.Options{Snippet: "nginx-engine-named.conf", Identity: id,
		Lib: must(daemontest.Libs()), Socket: r.d.Socket, Workers: 2}))
	defer func() { ok(t, nginx.Stop()) }()
	load, stop := context.WithCancel(t.Context())
	defer stop()
	result := make(chan proxytest.Result, 1)
	go func() { result <- nginx.Client().Handshakes(load, math.MaxInt32, 8) }()
	for kills := 0; ; kills++ {
		before := r.status("p11").Operations["rsaprivate"]
		r.await(func() bool {
			s := r.status("p11")
			return s.Restarts >= kills && s.Operations["rsaprivate"] > before+20
		})
		if kills == 2 {
			break
		}
		ok(t, syscall.Kill(r.worker("p11"), syscall.SIGKILL))
	}
	stop()
	ok(t, (<-result).Err())

	ok(t, token.Import("later", ecKey()))
	ok(t, r.d.Configure(providers+heldKeys(token, "www", "later")))
	ok(t, r.d.Reload(t.Context()))
	ok(t, errors.Join(sign(r.open("later")), sign(www)))
}

func TestLibp11SparesThePIN(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web")
	ok(t, errors.Join(card.Import("a", rsaKey()), card.Import("b", ecKey())))
	card.Set(hsmtest.PINLimit, 3)
	card.Set(hsmtest.NoRawRSA, 1)
	pin := filepath.Join(t.TempDir(), "pin")
	write := func(text string) {
		ok(t, errors.Join(os.WriteFile(pin+".new", []byte(text), 0o600), os.Rename(pin+".new", pin)))
	}
	write("wrong-1")
	r := start(t, "providers:\n"+libp11Entry(card.Token, pin, "")+heldKeys(card.Token, "a", "b"))
	down := func(why string, tries int) {
		t.Helper()
		r.await(func() bool { s := r.status("p11"); return s.State == control.Down && strings.Contains(s.Reason, why) })
		if got := card.Get(hsmtest.BadLogins); got != tries {
			t.Fatalf("%d tries were spent; want %d", got, tries)
		}
	}
	down("PIN incorrect", 1)
	ok(t, r.d.Restart(t.Context()))
	down("on an earlier try", 1)
	if r.d.Run("provider", "retry", "p11").Code == 0 {
		t.Error("a wrong PIN worked")
	}
	down("PIN incorrect", 2)
	write(hsmtest.PIN)
	down("one try left", 2)
	r.d.MustRun(t, "provider", "retry", "p11")

	// Without raw RSA, libp11 has the token pad.
	r.await(func() bool { _, err := r.c.OpenKey(t.Context(), "a"); return err == nil })
	ok(t, sign(r.open("a")))
	mentions(t, r.says("p11"), "does not allow raw RSA")
}

func TestLibp11IsNotAskedAgainForAKeyWithoutItsPIN(t *testing.T) {
	t.Parallel()
	token := hsmtest.SoftHSM(t, "web")
	ok(t, token.Import("www", ecKey()))
	entry := fmt.Sprintf("providers:\n  - {name: p11, type: openssl, engine: pkcs11, options: {MODULE_PATH: %q}, env: [%q]}\n", token.Module, token.Env())
	r := start(t, entry+heldKeys(token, "www"))
	for began := time.Now(); time.Since(began) < 2500*time.Millisecond; time.Sleep(250 * time.Millisecond) { // the daemon looks once a second
		if _, err := r.c.OpenKey(t.Context(), "www"); err == nil || !strings.Contains(err.Error(), "set pin_file") {
			t.Fatalf("got %v", err)
		}
	}
	if asked := strings.Count(r.d.Log(), "No PIN code was entered"); asked > 2 {
		t.Errorf("the module complained %d times", asked)
	}
	ok(t, r.d.Configure("providers:\n"+libp11Entry(token, token.PINFile, "")+heldKeys(token, "www")))
	ok(t, r.d.Reload(t.Context()))
	r.await(func() bool { _, err := r.c.OpenKey(t.Context(), "www"); return err == nil })
	ok(t, sign(r.open("www")))
}
