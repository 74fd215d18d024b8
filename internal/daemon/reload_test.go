package daemon_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/link"
)

const wwwKey = "keys:\n  - {name: www, file: www.key}\n"

func TestReloadUnderLoad(t *testing.T) {
	t.Parallel()
	_, pem := newIdentity(t)
	card := hsmtest.Simulated(t, "web")
	d := daemontest.New(t, daemontest.Options{Config: wwwKey, Files: map[string][]byte{"www.key": pem}})
	key := openKey(t, d.Socket, "www")
	l := startLoad(t, d, 4, func() error { return signs(key) })
	reload := func(config string) error {
		ok(t, d.Configure(config))
		defer l.goesOn()
		return d.Reload(t.Context())
	}

	ok(t, reload("providers:\n"+cardProvider("card0", card)+wwwKey+"  - {name: api, file: www.key}\nlisteners: [{path: $DIR/jail/run/s}]\n"))
	api := openKey(t, filepath.Join(d.Dir, "jail/run/s"), "api")
	ok(t, errors.Join(signs(api), api.Close()))
	if d.MustTally(t, "card0", "rsaprivate") == 0 {
		t.Error("the new provider did no work")
	}

	for _, bad := range []string{"polcy: ordered\n", "keys: [{name: www, file: absent.key}]\n", wwwKey + "listeners: [{path: $DIR/www.key}]\n"} {
		if reload(bad) == nil {
			t.Errorf("accepted %q", bad)
		}
		if s := statusOf(t, d); !s.Degraded || s.Providers[0].Name != "card0" || s.NamedKeys != 2 || len(s.Sockets) != 2 {
			t.Errorf("after %q: %+v", bad, s)
		}
	}

	ok(t, reload(wwwKey))
	if s := statusOf(t, d); s.Degraded || len(s.Sockets) != 1 {
		t.Errorf("%+v", s)
	}
	ok(t, d.Await(t.Context(), func() bool { return card.Get(hsmtest.Sessions) == 0 }))
}

func TestRenewalFailsNoHandshake(t *testing.T) {
	t.Parallel()
	old, _ := newIdentity(t)
	next, _ := newIdentity(t)
	live := filepath.Join(t.TempDir(), "privkey.pem")
	ok(t, os.Symlink(old.KeyFile, live))
	d := daemontest.New(t, daemontest.Options{Config: "keys: [{name: www, file: " + live + "}]\n"})
	lib, err := daemontest.Libs()
	ok(t, err)
	nginx, err := proxytest.Start(t.Context(), proxytest.Options{Snippet: "nginx-engine-named.conf", Identity: old, Lib: lib, Socket: d.Socket, Workers: 4})
	ok(t, err)
	defer func() { ok(t, nginx.Stop()) }()
	ok(t, nginx.SetIdentity(next))
	browser := nginx.Client()

	ok(t, os.Symlink(next.KeyFile, live+".new"))
	ok(t, os.Rename(live+".new", live))
	// No worker has connected yet, so each must be given the old key afterwards.
	ok(t, d.Reload(t.Context()))
	l := startLoad(t, d, 4, func() error { return browser.Handshakes(context.Background(), 1, 1).Err() })
	ok(t, nginx.Reload(t.Context()))
	l.goesOn()
	l.stop()

	browser.Trust = browser.Trust[1:]
	ok(t, d.Await(t.Context(), func() bool { return browser.Handshakes(t.Context(), 1, 1).Err() == nil }))
}

func TestSIGTERMDrains(t *testing.T) {
	t.Parallel()
	_, pem := newIdentity(t)
	card := hsmtest.Simulated(t, "web")
	d := daemontest.New(t, daemontest.Options{Config: "providers:\n" + cardProvider("card0", card) + wwwKey, Files: map[string][]byte{"www.key": pem}})
	l, err := link.Dial(t.Context(), d.Socket, "test") // unlike the client, it never tries again
	ok(t, err)
	var key ipc.OpenedKey
	ok(t, l.Call(t.Context(), &ipc.OpenKey{Name: "www"}, &key))
	sign := func() error {
		return l.Call(t.Context(), &ipc.Operate{Key: key.Handle, Request: op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPKCS1}}, &ipc.Output{})
	}
	ok(t, sign())

	card.Set(hsmtest.HangNext, 1)
	signed := make(chan error)
	go func() { signed <- sign() }()
	ok(t, d.Await(t.Context(), func() bool { return card.Get(hsmtest.Hung) == 1 }))
	ok(t, d.Signal(syscall.SIGTERM))
	ok(t, d.Await(t.Context(), func() bool { _, err := os.Stat(d.Socket); return errors.Is(err, os.ErrNotExist) }))
	card.Release()
	ok(t, <-signed)
	<-l.Done()
}

func TestMetricsFollowReloads(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	address := taken.Addr().String()
	d := daemontest.New(t, daemontest.Options{})
	ok(t, d.Configure("metrics: {listen: '"+address+"'}\n"))
	if err := d.Reload(t.Context()); err == nil || !strings.Contains(err.Error(), "metrics.listen") {
		t.Errorf("with the address in use: %v", err)
	}
	taken.Close()
	ok(t, d.Reload(t.Context()))
	d.MustRun(t, "engine", "-t")
	for path, want := range map[string]string{"/metrics": `p11accel_operations_total{provider="cpu",statistic="rsaprivate"} 1`, "/healthz": "ok"} {
		response, err := http.Get("http://" + address + path)
		ok(t, err)
		body, _ := io.ReadAll(response.Body)
		if response.Body.Close(); !strings.Contains(string(body), want+"\n") {
			t.Errorf("%s:\n%s", path, body)
		}
	}
	ok(t, d.Configure(""))
	ok(t, d.Reload(t.Context()))
	again, err := net.Listen("tcp", address)
	ok(t, err)
	again.Close()
}
