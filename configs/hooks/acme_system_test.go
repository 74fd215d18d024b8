//go:build system

package hooks

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/control"
)

// startPebble runs a test CA on this host, which issues without validating, and returns its URL and its own certificate.
func startPebble(t *testing.T, h host) (url, trust string) {
	id, err := proxytest.NewIdentity(h.Dir, "pebble", proxytest.P256)
	check(t, err)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	addr := free.Addr().(*net.TCPAddr)
	check(t, free.Close())
	check(t, h.WriteFile("pebble.json", fmt.Appendf(nil, `{"pebble": {"listenAddress": %q, "certificate": %q, "privateKey": %q}}`, addr, id.CertFile, id.KeyFile)))
	cmd := exec.Command("pebble", "-config", filepath.Join(h.Dir, "pebble.json"))
	cmd.Env = []string{"PEBBLE_VA_ALWAYS_VALID=1", "PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0"}
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	client := proxytest.Client{Addr: addr.String(), Trust: []*x509.Certificate{id.Certificate}}
	check(t, h.Await(t.Context(), func() bool { return client.Handshakes(t.Context(), 1, 1).Err() == nil }))
	return fmt.Sprintf("https://localhost:%d/dir", addr.Port), id.CertFile
}

func readChain(t *testing.T, path string) (chain []*x509.Certificate) {
	text, err := os.ReadFile(path)
	check(t, err)
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		c, err := x509.ParseCertificate(block.Bytes)
		check(t, err)
		chain = append(chain, c)
	}
	return chain
}

// A site is a proxy under load, whose key and chain an ACME client renews.
type site struct {
	*proxytest.Proxy
	chain string
	// settled waits for more handshakes, and fails the test if any has failed so far.
	settled func()
}

func serve(t *testing.T, h host, chain string, o proxytest.Options) site {
	var err error
	o.Lib, err = daemontest.Libs()
	check(t, err)
	o.Socket, o.Workers, o.Env = h.Socket, 2, []string{"P11ACCEL_FALLBACK=no"}
	o.Identity.Certificate = readChain(t, chain)[1] // the issuer, which renewals keep
	p, err := proxytest.Start(t.Context(), o)
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of %s:\n%s", o.Snippet, p.Log())
		}
		check(t, p.Stop())
	})
	ctx, stop := context.WithCancel(context.Background())
	client, load := p.Client(), make(chan proxytest.Result, 1)
	go func() {
		var sum proxytest.Result
		for ctx.Err() == nil {
			r := client.Handshakes(ctx, 8, 2)
			sum.Done, sum.Failed, sum.First = sum.Done+r.Done, sum.Failed+r.Failed, cmp.Or(sum.First, r.First)
			time.Sleep(20 * time.Millisecond) // the ACME clients need a processor too
		}
		load <- sum
	}()
	t.Cleanup(func() {
		stop()
		result := <-load
		t.Logf("%s: %d handshakes, of which %d failed", o.Snippet, result.Done+result.Failed, result.Failed)
		check(t, result.Err())
	})
	return site{p, chain, func() { check(t, client.Handshakes(t.Context(), 20, 4).Err()) }}
}

// reload waits until the proxy serves the ACME client's newest certificate.
func (s site) reload(t *testing.T, h host) {
	check(t, s.Reload(t.Context()))
	newest := proxytest.Client{Addr: s.Addr, Trust: readChain(t, s.chain)[:1]}
	check(t, h.Await(t.Context(), func() bool { return newest.Handshakes(t.Context(), 10, 1).Err() == nil }))
}

// nginx has certbot's key, in the state folder. HAProxy has lego's, on a token, in one file with its chain.
func TestSystemRenewalsFailNoHandshake(t *testing.T) {
	h, card := newHost(t), hsmtest.Simulated(t, "web")
	check(t, h.Configure(fmt.Sprintf("providers: [{name: cpu, type: cpu}, {name: card, type: pkcs11, module: %q, token: web, pin_file: %q}]\n", card.Module, card.PINFile)))
	check(t, h.Restart(t.Context()))
	url, trust := startPebble(t, h)
	acme := func(program, args string, more ...string) {
		t.Helper()
		check(t, h.run([]string{"REQUESTS_CA_BUNDLE=" + trust, "LEGO_CA_CERTIFICATES=" + trust}, program, append(strings.Fields(args), more...)...).Err)
	}
	certbot := func(args string) {
		t.Helper()
		acme("certbot", args+" -n --config-dir certbot --work-dir work --logs-dir logs --server "+url)
	}
	lego := func(args string, more ...string) {
		t.Helper()
		acme("lego", "--path lego --email a@example.com --accept-tos --http --http.webroot . -d localhost --server "+url+" "+args, more...)
	}
	certbot("certonly --register-unsafely-without-email --agree-tos --webroot -w . -d localhost")
	check(t, os.Symlink(hook(t, "certbot"), filepath.Join(h.Dir, "certbot/renewal-hooks/deploy/00-p11accel")))
	lego("run")

	live, legoFiles := filepath.Join(h.Dir, "certbot/live/localhost"), filepath.Join(h.Dir, "lego/certificates/localhost")
	h.MustRun(t, "key", "import", "a", live+"/privkey.pem")
	h.MustRun(t, "key", "ref", "a", "-o", "a.key")
	h.MustRun(t, "key", "import", "b", legoFiles+".key", "--provider", "card")
	h.MustRun(t, "key", "ref", "b", "--certificate", legoFiles+".crt", "-o", "b.pem")
	sites := []site{
		serve(t, h, live+"/fullchain.pem", proxytest.Options{Snippet: "nginx-provider.conf", OpenSSLConf: "openssl-provider.cnf",
			Identity: proxytest.Identity{CertFile: live + "/fullchain.pem", KeyFile: filepath.Join(h.Dir, "a.key")}}),
		serve(t, h, legoFiles+".crt", proxytest.Options{Snippet: "haproxy-provider.cfg", Identity: proxytest.Identity{CertFile: filepath.Join(h.Dir, "b.pem")}}),
	}
	renew := func(certbotArgs, legoGlobals, legoArgs string) {
		t.Helper()
		certbot("renew --force-renewal --no-random-sleep-on-renew " + certbotArgs)
		lego(legoGlobals+" renew --days 9999 --no-random-sleep "+legoArgs+" --renew-hook", hook(t, "lego"))
		if got := h.reloads(); got != "nginx haproxy nginx haproxy" {
			t.Fatalf("the hooks reloaded %q", got)
		}
	}

	// Two renewals, the second to another type of key, and a restart, all before the proxies reload.
	renew("", "", "")
	renew("--cert-name localhost --key-type rsa", "--key-type rsa2048", "")
	check(t, h.Stop())
	check(t, h.Restart(t.Context()))
	for _, s := range sites {
		s.settled()
	}
	for _, name := range []string{"a", "b"} {
		var k control.KeyDetail
		check(t, json.Unmarshal([]byte(h.MustRun(t, "key", "show", name, "--json")), &k))
		if len(k.Versions) != 3 || k.Type != "RSA-2048" || len(k.Holders) == 0 || slices.ContainsFunc(k.Holders, func(h control.Holder) bool { return h.Current }) {
			t.Errorf("key %s is %+v", name, k)
		}
		if r := h.Run("key", "delete", name, "--retired", "--if-unused"); r.Code != 1 || !strings.Contains(r.Stderr, "is in use") {
			t.Errorf("deleting what a proxy holds: exit %d: %s", r.Code, r.Stderr)
		}
	}
	for _, s := range sites {
		s.reload(t, h)
	}

	renew("--reuse-key", "", "--reuse-key")
	for _, s := range sites {
		s.reload(t, h)
	}
	for _, name := range []string{"a", "b"} {
		check(t, h.Await(t.Context(), func() bool { return h.Run("key", "delete", name, "--retired", "--if-unused").Code == 0 }))
	}
	for _, s := range sites {
		s.settled()
	}
}

// A new daemon knows of no holder until a proxy next needs the key.
func TestSystemAnIdleProxyCountsAsUsingItsKey(t *testing.T) {
	h := newHost(t)
	id, err := proxytest.NewIdentity(h.Dir, "www", proxytest.P256)
	check(t, err)
	h.MustRun(t, "key", "import", "www", id.KeyFile)
	id.KeyFile = filepath.Join(h.Dir, "www.ref")
	h.MustRun(t, "key", "ref", "www", "-o", id.KeyFile)
	lib, err := daemontest.Libs()
	check(t, err)
	p, err := proxytest.Start(t.Context(), proxytest.Options{Snippet: "nginx-provider.conf", OpenSSLConf: "openssl-provider.cnf", Identity: id, Lib: lib, Socket: h.Socket})
	check(t, err)
	restarted := errors.Join(h.Stop(), h.Restart(t.Context()))
	r := h.Run("key", "delete", "www", "--if-unused")
	check(t, errors.Join(restarted, p.Stop()))
	if r.Code != 1 || !strings.Contains(r.Stderr, "the configuration of nginx") {
		t.Errorf("exit %d: %s", r.Code, r.Stderr)
	}
	h.MustRun(t, "key", "delete", "www", "--if-unused")
}
