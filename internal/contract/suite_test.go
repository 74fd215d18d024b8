//go:build system

package contract

import (
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/control"
)

// Each step works with what those before it have left.
var steps = []struct {
	name string
	run  func(*rig, *testing.T)
}{
	{"list", (*rig).list},
	{"generate", (*rig).generate},
	{"import", (*rig).importKeys},
	{"csr", (*rig).csr},
	{"nginx", (*rig).nginx},
	{"restart", (*rig).restart},
	{"verify", (*rig).verify},
	{"delete", (*rig).deleteKeys},
}

func TestContract(t *testing.T) {
	for _, s := range subjects {
		t.Run(s.name, func(t *testing.T) { runSteps(t, s, 1) })
		if s.readsOnce {
			t.Run(s.name+" in two workers", func(t *testing.T) { runSteps(t, s, 2) })
		}
	}
}

func runSteps(t *testing.T, s subject, workers int) {
	t.Parallel()
	r := newRig(t, s, workers)
	for _, step := range steps {
		before := r.status(t).Providers[0].Restarts
		t.Run(step.name, func(t *testing.T) { step.run(r, t) })
		if p := r.status(t).Providers[0]; p.Restarts > before || p.State != control.Up {
			t.Errorf("after %s the provider is %s, and counts %d restarts", step.name, p.State, p.Restarts)
		}
	}
}

func (r *rig) list(t *testing.T) {
	if key := r.keys(t)[existing]; key.Type != "RSA-2048" || key.Problem != "" {
		t.Errorf("the token's own key is listed as %+v", key)
	}
	p := r.status(t).Providers[0]
	if p.Software != (r.verdict == "software") || p.Simulated != (r.card != nil) {
		t.Errorf("%q is shown with software %v and simulated %v", p.Description, p.Software, p.Simulated)
	}
	r.MustRun(t, "engine", "-t", "token")
}

func (r *rig) generate(t *testing.T) {
	if r.card != nil {
		logins := r.card.Get(hsmtest.Logins)
		defer func() {
			if more := r.card.Get(hsmtest.Logins) - logins; more != 0 {
				t.Errorf("generating took %d more logins", more)
			}
		}()
	}
	if r.add(t, r.decrypting, "generate", "new-rsa", "--type", "rsa2048") {
		r.add(t, nil, "generate", "new-signer", "--type", "rsa2048", "--uses", "sign")
	} else {
		r.add(t, nil, "generate", "new-rsa", "--type", "rsa2048", "--uses", "sign")
	}
	r.add(t, r.curves, "generate", "new-ec", "--type", "p256")
}

func (r *rig) importKeys(t *testing.T) {
	for name, kind := range map[string]proxytest.KeyKind{"old-rsa": proxytest.RSA2048, "old-ec": proxytest.P256} {
		id, err := proxytest.NewIdentity(t.TempDir(), name, kind)
		ok(t, err)
		refusal := r.importing
		if kind == proxytest.P256 {
			refusal = append(refusal, r.curves...)
		}
		if r.add(t, refusal, "import", name, id.KeyFile) && r.keys(t)[name].Fingerprint != fingerprint(t, id.Key.Public()) {
			t.Errorf("%s is not the key that was imported", name)
		}
	}
	labels := r.device.Labels()
	for _, name := range r.made {
		if !slices.Contains(labels, name) {
			t.Errorf("%s is not on the token, which has %q", name, labels)
		}
	}
}

func (r *rig) csr(t *testing.T) {
	keys := r.keys(t)
	for _, name := range append([]string{existing}, r.made...) {
		block, _ := pem.Decode([]byte(r.MustRun(t, "key", "csr", name, "--subject", "/CN=localhost")))
		if block == nil {
			t.Fatalf("the request for %s is not PEM", name)
		}
		request, err := x509.ParseCertificateRequest(block.Bytes)
		ok(t, err)
		ok(t, request.CheckSignature())
		if r.publics[name] = request.PublicKey; fingerprint(t, request.PublicKey) != keys[name].Fingerprint {
			t.Errorf("the request for %s holds another key", name)
		}
	}
}

func imported(name string) bool { return strings.HasPrefix(name, "old-") }

// nginx has generated keys through the ENGINE, and imported ones through the provider.
func (r *rig) nginx(t *testing.T) {
	lib, err := daemontest.Libs()
	ok(t, err)
	for _, name := range r.made {
		o := proxytest.Options{Identity: r.certify(t, name), Lib: lib, Socket: r.Socket}
		if imported(name) {
			ok(t, r.WriteFile(name+".ref", []byte(r.MustRun(t, "key", "ref", name))))
			o.Snippet, o.OpenSSLConf, o.Identity.KeyFile = "nginx-provider.conf", "openssl-provider.cnf", filepath.Join(r.Dir, name+".ref")
		} else {
			o.Snippet, o.Edit = "nginx-engine-named.conf", strings.NewReplacer("engine:p11accel:www", "engine:p11accel:"+name).Replace
		}
		site, err := proxytest.Start(t.Context(), o)
		ok(t, err)
		r.sites[name] = site
	}
	r.visit(t)
}

// visit makes handshakes with every site, each of which must cost the token one operation.
func (r *rig) visit(t *testing.T) {
	const visitors = 4
	if len(r.sites) == 0 {
		t.Fatal("there is no site to visit")
	}
	for name, site := range r.sites {
		statistic, clients := "ecdsasign", []proxytest.Client{site.Client(), site.Client()}
		clients[0].Version, clients[1].Version = tls.VersionTLS12, tls.VersionTLS13
		if _, isRSA := r.publics[name].(*rsa.PublicKey); isRSA {
			if statistic = "rsaprivate"; imported(name) { // an ENGINE cannot do RSA key exchange
				clients = append(clients, site.Client())
				clients[2].Suite = tls.TLS_RSA_WITH_AES_128_GCM_SHA256
			}
		}
		before := r.MustTally(t, "token", statistic)
		for _, client := range clients {
			if err := client.Handshakes(t.Context(), visitors, 2).Err(); err != nil {
				t.Errorf("%s, version %#x, suite %#x: %v\n%s", name, client.Version, client.Suite, err, site.Log())
			}
		}
		if done := r.MustTally(t, "token", statistic) - before; done != uint64(visitors*len(clients)) {
			t.Errorf("%s: the token did %d operations for %d handshakes", name, done, visitors*len(clients))
		}
	}
}

// restart leaves the sites running.
func (r *rig) restart(t *testing.T) {
	before := r.keys(t)
	ok(t, r.Restart(t.Context()))
	r.awaitUp(t)
	r.visit(t)
	after := r.keys(t)
	for name, key := range before {
		if now := after[name]; now.Fingerprint != key.Fingerprint || now.Problem != "" {
			t.Errorf("%s was %+v, and is now %+v", name, key, now)
		}
	}
}

func (r *rig) verify(t *testing.T) {
	type row struct {
		Verdict, Reason string
		Simulated       bool
	}
	for _, name := range append([]string{existing}, r.made...) {
		if imported(name) {
			continue
		}
		rows := report[[]row](t, r, "verify", "--key", name)
		if len(rows) != 1 || rows[0].Verdict != r.verdict || rows[0].Simulated != (r.card != nil) {
			t.Errorf("%s: got %+v; want %s", name, rows, r.verdict)
		}
	}
}

func (r *rig) deleteKeys(t *testing.T) {
	for _, name := range r.made {
		r.MustRun(t, "key", "delete", name)
		if site := r.sites[name]; site != nil && site.Client().Handshakes(t.Context(), 1, 1).Err() == nil {
			t.Errorf("%s still signs", name)
		}
	}
	if keys := r.keys(t); len(keys) != 1 || keys[existing].Problem != "" {
		t.Errorf("what is left is %+v", keys)
	}
	// Trials and refused commands must have left nothing either.
	if labels := slices.Compact(r.device.Labels()); !slices.Equal(labels, []string{existing}) {
		t.Errorf("the token has objects labelled %q", labels)
	}
	r.add(t, r.reusing, "generate", "new-rsa", "--type", "rsa2048", "--uses", "sign")
}
