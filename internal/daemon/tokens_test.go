package daemon

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// A tokenRig is a real daemon whose cards all hold the key "www".
type tokenRig struct {
	*daemontest.Daemon
	t      *testing.T
	key    *rsa.PrivateKey
	link   *link.Link
	handle uint32
}

func cardsConfig(cards ...*hsmtest.TestCard) string {
	cfg := "policy: balanced\nkeys: [{name: www, uri: 'pkcs11:object=www'}]\nproviders:\n"
	for _, c := range cards {
		cfg += fmt.Sprintf("  - {name: %s, type: pkcs11, module: %q, token: %[1]s, pin_file: %[3]q}\n", c.Label, c.Module, c.PINFile)
	}
	return cfg
}

func newTokenRig(t *testing.T, cards ...*hsmtest.TestCard) *tokenRig {
	r := &tokenRig{t: t}
	var err error
	r.key, err = rsa.GenerateKey(rand.Reader, 1024)
	r.must(err)
	for _, c := range cards {
		r.must(c.Import("www", r.key))
	}
	r.Daemon = daemontest.New(t, daemontest.Options{Config: cardsConfig(cards...)})
	r.link, err = link.Dial(t.Context(), r.Socket, "test")
	r.must(err)
	t.Cleanup(func() { r.link.Close() })
	var opened ipc.OpenedKey
	r.await(func() bool { return r.link.Call(t.Context(), &ipc.OpenKey{Name: "www"}, &opened) == nil })
	r.handle = opened.Handle
	return r
}

func (r *tokenRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *tokenRig) await(done func() bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	r.must(r.Await(ctx, done))
}

func (r *tokenRig) provider(i int) control.ProviderStatus {
	r.t.Helper()
	var status struct{ Providers []control.ProviderStatus }
	r.must(json.Unmarshal([]byte(r.Run("status", "--json").Stdout), &status))
	return status.Providers[i]
}

func (r *tokenRig) sign() error {
	digest := sha256.Sum256([]byte(rand.Text()))
	request := op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPSS, Hash: crypto.SHA256, Size: 32, Input: digest[:]}
	var out ipc.Output
	if err := r.link.Call(context.Background(), &ipc.Operate{Key: r.handle, Timeout: time.Minute, Request: request}, &out); err != nil {
		return err
	}
	return rsa.VerifyPSS(&r.key.PublicKey, crypto.SHA256, digest[:], out.Result.Output, nil)
}

// underLoad causes each fault while callers sign, and lets none of them fail.
func (r *tokenRig) underLoad(faults ...func()) {
	var stop atomic.Bool
	var signed atomic.Int64
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop.Store(true)
	for range 4 {
		callers.Go(func() {
			for ; !stop.Load(); signed.Add(1) {
				if err := r.sign(); err != nil {
					r.t.Error(err)
					return
				}
			}
		})
	}
	for _, fault := range faults {
		fault()
		before := signed.Load()
		r.await(func() bool { return signed.Load() > before+20 || r.t.Failed() })
	}
}

func TestTokenFaultsFailNoRequest(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "card0")
	card.Set(hsmtest.LatencyMicros, 5000)
	r := newTokenRig(t, card)
	survives := func(fault func()) func() {
		return func() {
			restarts := r.provider(0).Restarts
			fault()
			r.await(func() bool { time.Sleep(100 * time.Millisecond); return r.provider(0).Restarts > restarts })
		}
	}
	r.underLoad(
		survives(card.DropSessions),
		survives(func() { card.Set(hsmtest.CrashNext, 1) }),
		survives(func() { card.Set(hsmtest.HangNext, 1) }),
		func() { card.Set(hsmtest.WrongNext, 1) },
		func() { // a changed provider is replaced
			r.must(r.Configure(strings.Replace(cardsConfig(card), "type: pkcs11", "type: pkcs11, sessions: 3", 1)))
			r.must(r.Reload(t.Context()))
		},
	)
	if strings.Contains(r.Log(), hsmtest.PIN) {
		t.Error("the PIN is in the log")
	}
}

func TestStuckWorkerEndsWithItsDaemon(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "card0")
	r := newTokenRig(t, card)
	pid := regexp.MustCompile(`worker=(\d+)`).FindStringSubmatch(r.Log())[1]
	card.Set(hsmtest.Hang, 1)
	r.await(func() bool { return card.Get(hsmtest.Hung) > 0 })
	r.Kill()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err != nil || strings.Contains(string(stat), ") Z ") {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("the worker lives on: %s", stat)
		}
	}
}

func TestRejectedPINSurvivesAKilledDaemon(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "card0")
	r := newTokenRig(t, card)
	r.must(os.WriteFile(card.PINFile, []byte("wrong-guess"), 0o600))
	for range 2 {
		r.Kill()
		r.must(r.Restart(t.Context()))
		r.await(func() bool { return strings.Contains(r.provider(0).Reason, "rejected the PIN") })
	}
	if retry := r.Run("provider", "retry", "card0"); retry.Code == 0 || card.Get(hsmtest.BadLogins) != 2 {
		t.Errorf("%d wrong PINs were tried; retry said %+v", card.Get(hsmtest.BadLogins), retry)
	}
	r.must(os.WriteFile(card.PINFile, []byte(hsmtest.PIN), 0o600))
	r.must(r.Reload(t.Context()))
	r.await(func() bool { return r.provider(0).Reason == "" })
}
