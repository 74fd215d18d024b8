package provider

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

var snippets = []string{"nginx-provider.conf", "haproxy-provider.cfg", "apache-provider.conf", "stunnel-provider.conf"}

func options(snippet, socket string, id proxytest.Identity) proxytest.Options {
	o := proxytest.Options{Snippet: snippet, Identity: id, Lib: plain().lib, Socket: socket}
	if !strings.HasPrefix(snippet, "haproxy") {
		o.OpenSSLConf = "openssl-provider.cnf"
	}
	return o
}

func start(t *testing.T, o proxytest.Options) *proxytest.Proxy {
	t.Helper()
	p, err := proxytest.Start(t.Context(), o)
	check(t, err)
	t.Cleanup(func() {
		log := p.Log()
		if strings.Contains(log, "exited on signal") || strings.Contains(log, "exit signal") || strings.Contains(log, "exited with code 139") {
			t.Error("a worker crashed")
		}
		if err := p.Stop(); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Logf("%s's log:\n%s", o.Snippet, log)
		}
	})
	return p
}

func statisticOf(key string) string {
	if strings.HasPrefix(key, "p") {
		return "ecdsasign"
	}
	return "rsaprivate"
}

// serves checks TLS 1.3 and 1.2, and that the daemon signed for each handshake.
func serves(t *testing.T, d *daemontest.Daemon, client proxytest.Client, statistic string) {
	t.Helper()
	counts(t, d, statistic, 2*5, func() {
		for _, client.Version = range []uint16{tls.VersionTLS13, tls.VersionTLS12} {
			check(t, client.Handshakes(t.Context(), 4, 4).Err())
			if page, err := client.Get(t.Context(), "/index.html"); string(page) != proxytest.Page {
				t.Fatalf("got %q, %v", page, err)
			}
		}
	})
}

func synchronous(config string) string { return replaced(config, "ssl-mode-async", "") }

func TestProxies(t *testing.T) {
	t.Parallel()
	for _, snippet := range snippets {
		t.Run(snippet, func(t *testing.T) { t.Parallel(); testProxy(t, snippet, func(*proxytest.Options) {}) })
	}
	t.Run("haproxy without async", func(t *testing.T) {
		t.Parallel()
		testProxy(t, "haproxy-provider.cfg", func(o *proxytest.Options) { o.Edit = synchronous })
	})
}

func testProxy(t *testing.T, snippet string, change func(*proxytest.Options)) {
	d := newDaemon(t, namedKeys())
	for _, key := range []string{"www", "www.ref", "p256", "p384.ref"} {
		t.Run(key, func(t *testing.T) {
			o := options(snippet, d.Socket, keys()[key])
			change(&o)
			client := start(t, o).Client()
			serves(t, d, client, statisticOf(key))
			// stunnel's default ciphers leave out RSA key exchange.
			if statisticOf(key) == "rsaprivate" && snippet != "stunnel-provider.conf" {
				client.Suite = tls.TLS_RSA_WITH_AES_128_GCM_SHA256
				counts(t, d, "rsaprivate", 3, func() { check(t, client.Handshakes(t.Context(), 3, 3).Err()) })
			}
		})
	}
}

func TestHAProxyWithOneFile(t *testing.T) {
	t.Parallel()
	d, id := newDaemon(t, namedKeys()), keys()["p521.ref"]
	both := append(must(os.ReadFile(id.CertFile)), must(os.ReadFile(id.KeyFile))...)
	id.CertFile, id.KeyFile = filepath.Join(t.TempDir(), "www.pem"), ""
	check(t, os.WriteFile(id.CertFile, both, 0o644))
	serves(t, d, start(t, options("haproxy-provider.cfg", d.Socket, id)).Client(), "ecdsasign")
}

func TestProxiesReportBadKeys(t *testing.T) {
	t.Parallel()
	d := newDaemon(t, namedKeys())
	for _, snippet := range snippets {
		for name, want := range map[string]string{"absent": `"absent"`, "www": `"www" has changed`} {
			id := withReference(keys()["other"], name, filepath.Join(t.TempDir(), "ref"))
			p, err := proxytest.Start(t.Context(), options(snippet, d.Socket, id))
			if err == nil {
				_ = p.Stop()
				t.Errorf("%s started with a bad reference to %s", snippet, name)
			} else if !strings.Contains(err.Error(), want) {
				t.Errorf("the log lacks %s: %v", want, err)
			}
		}
	}
}

func TestNginxMixesKeys(t *testing.T) { t.Parallel(); testNginxMixesKeys(t, "") }

// One server has a named RSA key, an ECDSA key in a file, ECDHE on a curve that is ours, and client certificates.
func testNginxMixesKeys(t *testing.T, nginx string) {
	d := newDaemon(t, namedKeys())
	second, authorities := keys()["p256"], filepath.Join(t.TempDir(), "clients.crt")
	check(t, os.WriteFile(authorities, append(must(os.ReadFile(keys()["other"].CertFile)), must(os.ReadFile(keys()["p384"].CertFile))...), 0o644))
	for order, edit := range orders {
		t.Run(order, func(t *testing.T) {
			o := options("nginx-provider.conf", d.Socket, keys()["www.ref"])
			o.Binary, o.EditOpenSSLConf = nginx, edit
			o.Edit = func(config string) string {
				return replaced(config, "root ", fmt.Sprintf(`ssl_certificate %s; ssl_certificate_key %s; ssl_ecdh_curve prime256v1:secp384r1:secp521r1;
					ssl_client_certificate %s; ssl_verify_client on; root `, second.CertFile, second.KeyFile, authorities))
			}
			client := start(t, o).Client()
			client.Trust = append(client.Trust, second.Certificate)
			for suite, statistic := range map[uint16]string{
				tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256: "rsaprivate", tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256: "ecdsasign", 0: "rsaprivate",
			} {
				client.Suite = suite
				counts(t, d, statistic, 3, func() {
					for name, admitted := range map[string]bool{"other": true, "p384": true, "p521": false} {
						client.Identity = new(keys()[name])
						if _, err := client.Get(t.Context(), "/index.html"); (err == nil) != admitted {
							t.Errorf("suite %#x, client %s: %v", suite, name, err)
						}
					}
				})
			}
		})
	}
}

func TestCardWithoutRawRSA(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web")
	card.Set(hsmtest.NoRawRSA, 1)
	d := newDaemon(t, tokenProvider(card.Token)+"keys: [{name: www, file: "+keys()["www"].KeyFile+"}]\n")
	for _, key := range []string{"www", "www.ref"} {
		serves(t, d, start(t, options("nginx-provider.conf", d.Socket, keys()[key])).Client(), "rsaprivate")
	}
}

// underLoad makes handshakes until work returns, and none may fail.
func underLoad(t *testing.T, client proxytest.Client, work func()) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	result := make(chan proxytest.Result, 1)
	go func() { result <- client.Handshakes(ctx, 2000, 4) }()
	work()
	stop()
	check(t, (<-result).Err())
}

func TestReloadAndRestart(t *testing.T) {
	t.Parallel()
	for _, snippet := range snippets[:3] {
		t.Run(snippet, func(t *testing.T) {
			t.Parallel()
			d := newDaemon(t, namedKeys())
			o := options(snippet, d.Socket, keys()["p256.ref"])
			o.Workers = 2
			p := start(t, o)
			check(t, p.Reload(t.Context()))
			serves(t, d, p.Client(), "ecdsasign")
			underLoad(t, p.Client(), func() {
				d.Kill()
				check(t, d.Restart(t.Context()))
			})
			moves(t, d, []string{"ecdsasign"}, func() { check(t, p.Client().Handshakes(t.Context(), 4, 2).Err()) })
		})
	}
}

func TestHAProxyInJail(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("chroot needs root")
	}
	d := must(daemontest.Prepare(daemontest.Options{}))
	t.Cleanup(func() { check(t, d.Close()) })
	jail := filepath.Join(d.Dir, "jail")
	check(t, os.MkdirAll(jail+d.Dir, 0o755))
	check(t, d.Configure("audit: {enabled: false}\nlisteners: [{path: "+jail+d.Socket+"}]\n"+namedKeys()))
	check(t, d.Restart(t.Context()))

	for _, key := range []string{"www", "www.ref"} {
		o := options("haproxy-provider-chroot.cfg", d.Socket, keys()[key])
		o.Jail, o.Env = jail, []string{"P11ACCEL_FALLBACK=no"}
		p := start(t, o)
		serves(t, d, p.Client(), "rsaprivate")
		if root, err := os.Readlink(fmt.Sprintf("/proc/%d/root", p.Workers()[0])); err == nil && root != jail {
			t.Errorf("the worker's root is %s", root)
		}
		underLoad(t, p.Client(), func() {
			d.Kill()
			check(t, d.Restart(t.Context()))
		})
		serves(t, d, p.Client(), "rsaprivate")
	}
}

// hungCard returns an asynchronous HAProxy whose signatures are made by a card that can be held up.
func hungCard(t *testing.T) (*hsmtest.TestCard, *daemontest.Daemon, *proxytest.Proxy) {
	card := hsmtest.Simulated(t, "web")
	config := strings.Replace(tokenProvider(card.Token), "}", ", hang_timeout: 1m}", 1)
	d := newDaemon(t, "timeout: 1m\n"+config+"keys: [{name: www, file: "+keys()["www"].KeyFile+"}]\n")
	p := start(t, options("haproxy-provider.cfg", d.Socket, keys()["www.ref"]))
	t.Cleanup(card.Release)
	check(t, p.Client().Handshakes(t.Context(), 1, 1).Err())
	return card, d, p
}

func TestHAProxyKeepsManyInFlight(t *testing.T) {
	t.Parallel()
	const inFlight = 36
	card, d, p := hungCard(t)
	card.Set(hsmtest.HangNext, inFlight)
	result := make(chan proxytest.Result, 1)
	go func() { result <- p.Client().Handshakes(t.Context(), inFlight, inFlight) }()
	check(t, d.Await(t.Context(), func() bool { return card.Get(hsmtest.Hung) == inFlight }))
	card.Release()
	check(t, (<-result).Err())
}

func TestHAProxySurvivesAborts(t *testing.T) {
	t.Parallel()
	const burst = 20
	card, d, p := hungCard(t)
	worker := p.Workers()[0]
	descriptors := func() int { return must(proxytest.Descriptors(worker)) }
	// Each client leaves while its signature is in the card.
	abandon := func() {
		hung := card.Get(hsmtest.Hung)
		card.Set(hsmtest.HangNext, burst)
		check(t, p.Client().Abandon(burst, func() error {
			return d.Await(t.Context(), func() bool { return card.Get(hsmtest.Hung) == hung+burst })
		}))
		card.Release()
		check(t, p.Client().Handshakes(t.Context(), 2, 1).Err())
	}
	// The provider keeps idle connections to the daemon, but no more than were ever in use at once.
	limit := descriptors() + 2*burst
	for range 6 {
		abandon()
		check(t, d.Await(t.Context(), func() bool { return descriptors() <= limit }))
	}
	if workers := p.Workers(); len(workers) != 1 || workers[0] != worker {
		t.Errorf("the worker was %d and is now %v", worker, workers)
	}
}
