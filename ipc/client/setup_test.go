package client_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/client"
)

var (
	rsaKey = must(rsa.GenerateKey(rand.Reader, 2048))
	ecKey  = must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader))
)

// TestMain gives the examples a daemon, and fails if a client leaves a goroutine behind.
func TestMain(m *testing.M) { goleak.VerifyTestMain(withDaemon{m}) }

type withDaemon struct{ *testing.M }

func (m withDaemon) Run() int {
	d := must(daemontest.Start(context.Background(), withKeys("")))
	defer d.Close()
	os.Setenv("P11ACCEL_SOCKET", d.Socket)
	return m.M.Run()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func second[T any](_ T, err error) error { return err }

func keyFile(key crypto.PrivateKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
}

func withKeys(config string, env ...string) daemontest.Options {
	return daemontest.Options{
		Config: config + "\nkeys: [{name: www, file: rsa.key}, {name: ec, file: ec.key}]\n",
		Files:  map[string][]byte{"rsa.key": keyFile(rsaKey), "ec.key": keyFile(ecKey)},
		Env:    env,
	}
}

func dial(t testing.TB, d *daemontest.Daemon, options client.Options) *client.Client {
	t.Helper()
	options.Socket = d.Socket
	c, err := client.Dial(t.Context(), options)
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func start(t testing.TB) (*daemontest.Daemon, *client.Client) {
	d := daemontest.New(t, withKeys(""))
	return d, dial(t, d, client.Options{ReconnectWait: time.Minute})
}

func wantTally(t *testing.T, d *daemontest.Daemon, provider, statistic string, want int) {
	t.Helper()
	if got := d.MustTally(t, provider, statistic); got != uint64(want) {
		t.Errorf("%s:%s is %d, want %d", provider, statistic, got, want)
	}
}
