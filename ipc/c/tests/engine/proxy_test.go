package engine_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/c/tests/scenario"
)

var statisticOf = map[proxytest.KeyKind]string{proxytest.RSA2048: "rsaprivate", proxytest.P256: "ecdsasign"}

func start(t *testing.T, d *daemontest.Daemon, o proxytest.Options) *proxytest.Proxy {
	t.Helper()
	o.Lib, o.Socket = libs(t), d.Socket
	p, err := proxytest.Start(t.Context(), o)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the proxy's log:\n%s", p.Log())
		}
		if err := p.Stop(); err != nil {
			t.Error(err)
		}
	})
	return p
}

// withFile starts a daemon that has id's key as www.
func withFile(t *testing.T, id proxytest.Identity) *daemontest.Daemon {
	return daemontest.New(t, daemontest.Options{Config: fmt.Sprintf("keys: [{name: www, file: %q}]", id.KeyFile)})
}

// withToken starts a daemon whose only provider is a token that has id's key as www.
func withToken(t *testing.T, token *hsmtest.Token, id proxytest.Identity, env ...string) *daemontest.Daemon {
	must(t, token.Import("www", id.Key))
	config := fmt.Sprintf("providers: [%s]\nkeys: [{name: www, uri: %q}]", provider(token), token.URI("www"))
	return daemontest.New(t, daemontest.Options{Config: config, Env: env})
}

func replace(from, to string) func(string) string {
	return func(snippet string) string { return strings.Replace(snippet, from, to, 1) }
}

func bothVersions(t *testing.T, client proxytest.Client, each int) {
	t.Helper()
	for _, client.Version = range []uint16{tls.VersionTLS13, tls.VersionTLS12} {
		must(t, client.Handshakes(t.Context(), each, 4).Err())
	}
}

func TestEverySnippet(t *testing.T) {
	for _, o := range []proxytest.Options{
		{Snippet: "nginx-engine.conf"}, {Snippet: "nginx-engine-named.conf"}, {Snippet: "apache-engine.conf"},
		{Snippet: "stunnel-engine.conf"}, {Snippet: "stunnel-engine-named.conf"},
		{Snippet: "haproxy-engine.cfg", OpenSSLConf: "openssl-engine.cnf"},
	} {
		for kind, statistic := range statisticOf {
			t.Run(o.Snippet+"/"+string(kind), func(t *testing.T) {
				t.Parallel()
				o := o
				o.Identity = identity(t, kind)
				d := withFile(t, o.Identity)
				p := start(t, d, o)
				bothVersions(t, p.Client(), 10)
				if !strings.HasPrefix(o.Snippet, "stunnel") { // which can no longer read its files
					must(t, p.Reload(t.Context()))
				}
				if page, err := p.Client().Get(t.Context(), "/index.html"); string(page) != proxytest.Page {
					t.Errorf("got %q, %v", page, err)
				}
				tallied(t, d, map[string]uint64{statistic: 21})
			})
		}
	}
}

func TestNginxThroughReloadsAndALostWorker(t *testing.T) {
	const rounds, each = 3, 500
	run := func(t *testing.T, d *daemontest.Daemon, snippet string, id proxytest.Identity) {
		p := start(t, d, proxytest.Options{Snippet: snippet, Identity: id, Workers: 4})
		for range rounds {
			results, client := make(chan proxytest.Result), p.Client()
			go func() { results <- client.Handshakes(t.Context(), each, 8) }()
			reloaded := p.Reload(t.Context())
			must(t, (<-results).Err())
			must(t, reloaded)
		}
		must(t, d.Await(t.Context(), func() bool { return len(p.Workers()) == 4 }))
		victim := p.Workers()[0]
		must(t, syscall.Kill(victim, syscall.SIGKILL))
		must(t, d.Await(t.Context(), func() bool { return !slices.Contains(p.Workers(), victim) }))
		bothVersions(t, p.Client(), each/2)
		tallied(t, d, map[string]uint64{"rsaprivate": (rounds + 1) * each})
	}
	t.Run("PEM key on cpu", func(t *testing.T) {
		t.Parallel()
		run(t, daemontest.New(t, daemontest.Options{}), "nginx-engine.conf", identity(t, proxytest.RSA2048))
	})
	t.Run("named key on SoftHSM", func(t *testing.T) {
		t.Parallel()
		token, id := hsmtest.SoftHSM(t, "web"), identity(t, proxytest.RSA2048)
		if cat := exec.Command("cat", token.PINFile); syscall.Geteuid() == 0 {
			must(t, daemontest.AsUser(cat, proxytest.WorkerUser))
			contains(t, daemontest.Run(cat).Stderr, "denied")
		}
		id.KeyFile = ""
		run(t, withToken(t, token, id, token.Env()), "nginx-engine-named.conf", id)
	})
}

func TestNginxKeyExchangeAndClientCertificates(t *testing.T) {
	t.Parallel()
	d, caller := daemontest.New(t, daemontest.Options{}), identity(t, proxytest.RSA2048)
	p := start(t, d, proxytest.Options{Snippet: "nginx-engine.conf", Identity: identity(t, proxytest.RSA2048),
		Edit: replace("root ", "ssl_verify_client on; ssl_client_certificate "+caller.CertFile+"; root ")})
	client := p.Client()
	client.Identity = &caller
	for _, client.Suite = range []uint16{0, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_128_GCM_SHA256} {
		_, err := client.Get(t.Context(), "/index.html")
		must(t, err)
	}
	tallied(t, d, map[string]uint64{"rsaprivate": 3})
}

func TestTLS13OnTokenWithoutRawRSA(t *testing.T) {
	for _, snippet := range []string{"nginx-engine.conf", "nginx-engine-named.conf"} {
		t.Run(snippet, func(t *testing.T) {
			t.Parallel()
			card, id := hsmtest.Simulated(t, "web"), identity(t, proxytest.RSA2048)
			card.Set(hsmtest.NoRawRSA, 1)
			d := withToken(t, card.Token, id)
			p := start(t, d, proxytest.Options{Snippet: snippet, Identity: id, Env: []string{"P11ACCEL_FALLBACK=no"}})
			bothVersions(t, p.Client(), 5)
			tallied(t, d, map[string]uint64{"rsaprivate": 10})
		})
	}
}

func TestProxiesOutliveTheDaemon(t *testing.T) {
	t.Parallel()
	id := identity(t, proxytest.RSA2048)
	d := withFile(t, id)
	named := start(t, d, proxytest.Options{Snippet: "nginx-engine-named.conf", Identity: id, Workers: 2})
	pem := start(t, d, proxytest.Options{Snippet: "nginx-engine.conf", Identity: id})
	bothVersions(t, named.Client(), 4)
	bothVersions(t, pem.Client(), 4)

	d.Kill()
	waiting := make(chan proxytest.Result, 1)
	go func() { waiting <- named.Client().Handshakes(t.Context(), 20, 4) }()
	bothVersions(t, pem.Client(), 4)
	must(t, d.Restart(t.Context()))
	must(t, (<-waiting).Err())
	bothVersions(t, pem.Client(), 1)

	if counts := scenario.ReadCounts(t, d); counts.Done["rsaprivate"] != 22 || counts.Missed["rsaprivate"] != 8 {
		t.Errorf("the daemon did %v and missed %v, want 22 and 8", counts.Done, counts.Missed)
	}
	if told := strings.Count(pem.Log(), "computing on the host"); told != 1 {
		t.Errorf("the fallback was told %d times", told)
	}
}

func TestNginxRefusesToStart(t *testing.T) {
	t.Parallel()
	d := daemontest.New(t, daemontest.Options{})
	o := proxytest.Options{Snippet: "nginx-engine-named.conf", Identity: identity(t, proxytest.P256), Lib: libs(t), Socket: d.Socket}
	refused := func(says string) {
		p, err := proxytest.Start(t.Context(), o)
		if err == nil {
			t.Fatal("nginx started", p.Stop())
		}
		contains(t, err.Error(), "exited", says)
	}
	refused(`"www"`)
	d.Kill()
	o.Snippet = "nginx-engine.conf"
	refused("cannot reach the daemon at " + d.Socket)
}

func TestHAProxyWithClientsThatLeave(t *testing.T) {
	t.Parallel()
	card, id := hsmtest.Simulated(t, "web"), identity(t, proxytest.P256)
	d := withToken(t, card.Token, id)
	card.Set(hsmtest.LatencyMicros, 5000)
	p := start(t, d, proxytest.Options{Snippet: "haproxy-engine.cfg", OpenSSLConf: "openssl-engine.cnf", Identity: id, Workers: 2})
	must(t, p.Client().Abandon(100, func() error { return d.Ping(t.Context()) }))
	must(t, p.Client().Handshakes(t.Context(), 100, 32).Err())
	if log := p.Log(); strings.Contains(log, "ALERT") || strings.Contains(log, "p11accel:") {
		t.Error("HAProxy complained")
	}
	moved(t, d, "ecdsasign")
}

func TestNginxDownloadWithEverythingOffloaded(t *testing.T) {
	t.Parallel()
	token, id := hsmtest.SoftHSM(t, "web"), identity(t, proxytest.RSA2048)
	s := shell{t: t, d: daemontest.New(t, daemontest.Options{
		Config: "providers: [{name: cpu, type: cpu}, " + provider(token) + "]", Env: []string{token.Env()}})}
	p := start(t, s.d, proxytest.Options{Snippet: "nginx-engine.conf", Identity: id, Env: []string{"P11ACCEL_OFFLOAD=all"},
		Edit: replace("root ", "ssl_ecdh_curve X25519:ffdhe2048; root ")})
	file := random(300_000)
	must(t, p.Publish("file", file))

	client := p.Client()
	for _, client.Suite = range []uint16{0, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, tls.TLS_RSA_WITH_AES_128_CBC_SHA,
		tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256} {
		if got, err := client.Get(t.Context(), "/file"); !bytes.Equal(got, file) {
			t.Errorf("suite %#x: got %d bytes, %v", client.Suite, len(got), err)
		}
	}
	// Go has no finite-field groups. Here both ends have the ENGINE.
	contains(t, s.with("P11ACCEL_OFFLOAD=all").run("s_client E -groups ffdhe2048 -connect "+p.Addr), "Server Temp Key: DH, 2048 bits")
	moved(t, s.d, "rsaprivate", "aes", "sha256", "sha384", "rng")
}
