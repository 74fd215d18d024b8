package daemon_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func TestRotatingAConfiguredKeyFailsNoHandshake(t *testing.T) {
	t.Parallel()
	old, pem := newIdentity(t)
	next, nextPEM := newIdentity(t)
	d := daemontest.New(t, daemontest.Options{Config: wwwKey, Files: map[string][]byte{"www.key": pem}})
	ok(t, d.WriteFile("www.ref", []byte(d.MustRun(t, "key", "ref", "www"))))
	old.KeyFile, next.KeyFile = filepath.Join(d.Dir, "www.ref"), ""
	lib, err := daemontest.Libs()
	ok(t, err)
	nginx, err := proxytest.Start(t.Context(), proxytest.Options{Snippet: "nginx-provider.conf", OpenSSLConf: "openssl-provider.cnf",
		Identity: old, Lib: lib, Socket: d.Socket, Workers: 2})
	ok(t, err)
	defer func() { ok(t, nginx.Stop()) }()
	ok(t, nginx.SetIdentity(next))
	browser := nginx.Client()
	l := startLoad(t, d, 2, func() error { return browser.Handshakes(context.Background(), 1, 1).Err() })
	defer l.stop()

	ok(t, d.WriteFile("www.key", nextPEM))
	ok(t, d.Reload(t.Context()))
	d.MustRun(t, "key", "ref", "www", "-o", old.KeyFile)
	ok(t, nginx.Reload(t.Context()))

	renewed := browser
	renewed.Trust = browser.Trust[1:]
	ok(t, d.Await(t.Context(), func() bool { return renewed.Handshakes(t.Context(), 1, 1).Err() == nil }))
	l.goesOn()
}
