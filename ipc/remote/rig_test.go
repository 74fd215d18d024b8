package remote_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/pooltest"
	"github.com/p11accel/p11accel/ipc/client"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

const edge = "edge.test"

var (
	digest = sha256.Sum256([]byte("a message"))
	rsaKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })
)

// must is for what cannot fail unless the test itself is broken.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func has(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func newP256() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func pemOf(key crypto.PrivateKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
}

// holding returns a server that offers one key, www, to edge.
func holding(key crypto.PrivateKey) daemontest.Options {
	return daemontest.Options{Config: "keys: [{name: www, file: www.key, allow: {clients: [" + edge + "]}}]", Files: map[string][]byte{"www.key": pemOf(key)}}
}

func dial(t testing.TB, d *daemontest.Daemon) *client.Client {
	t.Helper()
	c, err := client.Dial(t.Context(), client.Options{Socket: d.Socket})
	ok(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// open waits for the name, which a pool may offer a little after the daemon has started.
func open(t testing.TB, d *daemontest.Daemon, name string) (key *client.Key) {
	t.Helper()
	var err error
	c := dial(t, d)
	if gaveUp := d.Await(t.Context(), func() bool {
		key, err = c.OpenKey(t.Context(), name)
		return err == nil
	}); gaveUp != nil {
		t.Fatal(err, gaveUp)
	}
	return key
}

// signEC signs with an ECDSA key, and checks the signature with Go's own code.
func signEC(t testing.TB, key *client.Key) error {
	signature, err := key.SignContext(t.Context(), digest[:], crypto.SHA256)
	if err == nil && !ecdsa.VerifyASN1(key.Public().(*ecdsa.PublicKey), digest[:], signature) {
		t.Error("a wrong signature left the daemon")
	}
	return err
}

func await(t testing.TB, d *daemontest.Daemon, reached func(control.DaemonStatus) bool) (s control.DaemonStatus) {
	t.Helper()
	c := must(link.Dial(t.Context(), d.Socket, "test"))
	defer c.Close()
	if err := d.Await(t.Context(), func() bool {
		s = must(control.Status.Call(t.Context(), c, control.None{}))
		return reached(s)
	}); err != nil {
		t.Fatalf("%v\n%+v", err, s)
	}
	return s
}

func statusOf(t testing.TB, d *daemontest.Daemon) control.DaemonStatus {
	t.Helper()
	return await(t, d, func(control.DaemonStatus) bool { return true })
}

// serverIn returns a server of the daemon's first provider.
func serverIn(s control.DaemonStatus, address string) control.Server {
	for _, server := range s.Providers[0].Servers {
		if server.Address == address {
			return server
		}
	}
	return control.Server{}
}

func awaitUp(t testing.TB, d *daemontest.Daemon, addresses ...string) {
	t.Helper()
	for _, address := range addresses {
		await(t, d, func(s control.DaemonStatus) bool { return serverIn(s, address).State == control.Up })
	}
}

// channel is gRPC with its own TLS, and none of the provider's code.
func channel(t testing.TB, address string, id pooltest.Identity) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(id.TLS())), grpc.WithNoProxy())
	ok(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}
