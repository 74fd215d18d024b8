package daemon_test

import (
	"context"
	"crypto"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/client"
	"github.com/p11accel/p11accel/ipc/control"
)

func cardProvider(name string, card *hsmtest.TestCard) string {
	return fmt.Sprintf("  - {name: %s, type: pkcs11, module: %q, token: %q, pin_file: %q}\n", name, card.Module, card.Label, card.PINFile)
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("acting as another user needs root")
	}
}

// newIdentity returns an RSA key with a certificate, and the key's PEM.
func newIdentity(t *testing.T) (proxytest.Identity, []byte) {
	t.Helper()
	id, err := proxytest.NewIdentity(t.TempDir(), "www", proxytest.RSA2048)
	ok(t, err)
	pem, err := os.ReadFile(id.KeyFile)
	ok(t, err)
	return id, pem
}

func openKey(t *testing.T, socket, name string) *client.Key {
	t.Helper()
	c, err := client.Dial(t.Context(), client.Options{Socket: socket})
	ok(t, err)
	t.Cleanup(func() { c.Close() })
	key, err := c.OpenKey(t.Context(), name)
	ok(t, err)
	return key
}

func signs(key *client.Key) error {
	digest := make([]byte, 32)
	signature, err := key.SignContext(context.Background(), digest, crypto.SHA256)
	if err != nil {
		return err
	}
	return rsa.VerifyPKCS1v15(key.Public().(*rsa.PublicKey), crypto.SHA256, digest, signature)
}

func statusOf(t *testing.T, d *daemontest.Daemon) (status control.DaemonStatus) {
	t.Helper()
	ok(t, json.Unmarshal([]byte(d.Run("status", "--json").Stdout), &status))
	return status
}

// A load repeats some work from several goroutines, and fails the test if any of it fails.
type load struct {
	t    *testing.T
	d    *daemontest.Daemon
	done atomic.Uint64
	stop func()
}

func startLoad(t *testing.T, d *daemontest.Daemon, callers int, work func() error) *load {
	var stopped atomic.Bool
	var wg sync.WaitGroup
	l := &load{t: t, d: d, stop: func() { stopped.Store(true); wg.Wait() }}
	t.Cleanup(l.stop)
	for range callers {
		wg.Go(func() {
			for ; !stopped.Load(); l.done.Add(1) {
				if err := work(); err != nil {
					t.Error("under load:", err)
					return
				}
			}
		})
	}
	l.goesOn()
	return l
}

func (l *load) goesOn() {
	l.t.Helper()
	goal := l.done.Load() + 30
	ok(l.t, l.d.Await(l.t.Context(), func() bool { return l.done.Load() >= goal || l.t.Failed() }))
}
