package adopt_test

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/adopt"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func TestARunningProxyComesToUseItsReference(t *testing.T) {
	s := newSite(t)
	for _, snippet := range []string{"nginx-provider.conf", "haproxy-provider.cfg", "apache-provider.conf", "stunnel-provider.conf"} {
		id := s.pair()
		p := s.start(snippet, id.Identity, nil)
		path := p.ConfigFile
		if strings.HasPrefix(snippet, "apache") { // a file leads to the proxy that uses it, too
			path = id.KeyFile
		}
		report := s.adopt(0, path)
		f := report.Files[0]
		if f.Status != adopt.Adopted || s.reference(id.KeyFile).Name != f.Key || len(f.Users) != 1 || os.Geteuid() == 0 && f.Users[0] != proxytest.WorkerUser {
			t.Fatalf("%s: %+v", snippet, report)
		}
		if strings.HasPrefix(snippet, "stunnel") {
			s.mentions(strings.Join(report.Notes, "\n"), "restart it as you usually do")
			p = s.start(snippet, id.Identity, nil)
		} else if len(report.Reloaded) != 1 {
			t.Errorf("%s was not reloaded: %+v", snippet, report)
		}
		s.serves(p.Client(), f.Key)
		s.mentions(s.daemon.Run("doctor", p.ConfigFile).Stdout, "1 of 1 keys load, match their certificates and sign", "0 failures")
		s.check(p.Stop())
	}
}

func TestAProxyThatCouldNotUseAReferenceKeepsItsKey(t *testing.T) {
	s := newSite(t)
	id := s.pair()
	refused := func(p *proxytest.Proxy, want string) {
		t.Helper()
		if s.mentions(s.adopt(1, p.ConfigFile).Files[0].Problem, want); s.read(id.KeyFile) != id.key || strings.Contains(s.daemon.MustRun(t, "key", "list"), "www") {
			t.Fatal("the key was taken")
		}
		s.check(p.Stop())
	}
	refused(s.start("nginx-provider.conf", id.Identity, func(o *proxytest.Options) { o.OpenSSLConf = "" }), "run `p11accel setup nginx`")

	if os.Geteuid() != 0 {
		t.Skip("a chroot needs root")
	}
	refused(s.start("haproxy-provider-chroot.cfg", id.Identity, func(o *proxytest.Options) {
		o.Jail, o.Env = t.TempDir(), []string{"P11ACCEL_TIMEOUT=3s"}
	}), "could not sign with a reference, as user nobody")
}

func TestFilesArePutBackIfTheProxysOwnTestThenFails(t *testing.T) {
	s := newSite(t)
	id := s.pair()
	lineage := s.certbot("shop", 1)
	s.link(lineage.CertFile+".key", "privkey.pem")
	s.write("certs/a.pem", id.certificate+id.key)
	p := s.start("haproxy-provider.cfg", id.Identity, func(o *proxytest.Options) {
		o.Edit = strings.NewReplacer("/etc/ssl/www.crt", s.path("certs/a.pem")+" crt "+lineage.CertFile+" crt "+s.path("certs")).Replace
	})
	before := s.read(p.ConfigFile)
	// HAProxy takes the new folder for a certificate's OCSP response, and cannot read it.
	for _, f := range s.adopt(1, p.ConfigFile, "--references", s.path("certs/a.pem.ocsp")).Files {
		s.mentions(f.Problem, "it was put back", "haproxy -c")
	}
	if s.read(p.ConfigFile) != before || s.read("certs/a.pem") != id.certificate+id.key || strings.Contains(s.daemon.MustRun(t, "key", "list"), "shop") {
		t.Error("something stayed changed")
	}
	if _, err := os.Stat(s.path("certs/a.pem.ocsp")); err == nil {
		t.Error("the folder of references stayed")
	}
}

func TestKeysThatAVariableChoosesAreFollowed(t *testing.T) {
	s := newSite(t)
	id := s.pair()
	s.check(os.Chmod(s.write("localhost.crt", id.certificate), 0o644))
	s.check(os.Chmod(s.write("localhost.key", id.key), 0o644))
	s.write("unrelated.key", id.key)
	p := s.start("nginx-provider.conf", id.Identity, func(o *proxytest.Options) {
		o.Edit = strings.NewReplacer("/etc/ssl/www", s.dir+"/$ssl_server_name").Replace
	})
	s.expect(s.adopt(0, p.ConfigFile), map[string]string{"localhost.key": "adopted localhost"})
	s.serves(p.Client(), "localhost")
}

func TestAKilledRunsReloadIsMadeUp(t *testing.T) {
	s := newSite(t)
	p := s.start("haproxy-provider.cfg", s.pair().Identity, nil)
	s.mentions(strings.Join(s.adopt(0, p.ConfigFile, "--no-reload").Notes, ""), "until you reload it")
	if report := s.adopt(0, p.ConfigFile); len(report.Reloaded) != 0 {
		t.Errorf("a run with nothing to do reloaded: %+v", report)
	}
	s.write(s.backup+"/.p11accel-unfinished", "")
	if report := s.adopt(0, p.ConfigFile); len(report.Reloaded) != 1 {
		t.Errorf("got %+v", report)
	}
	s.serves(p.Client(), "www")
}

// certbot lays out the n'th certificate of a lineage as certbot does.
func (s *site) certbot(name string, n int) pair {
	p := s.pair()
	for file, text := range map[string]string{"privkey": p.key, "fullchain": p.certificate} {
		s.write(fmt.Sprintf("le/archive/%s/%s%d.pem", name, file, n), text)
		s.link(fmt.Sprintf("le/live/%s/%s.pem", name, file), fmt.Sprintf("../../archive/%s/%s%d.pem", name, file, n))
	}
	p.KeyFile, p.CertFile = s.path("le/live/"+name+"/privkey.pem"), s.path("le/live/"+name+"/fullchain.pem")
	return p
}

func TestAProxyIsPointedAwayFromCertbotAndRenewed(t *testing.T) {
	s := newSite(t)
	for i, snippet := range []string{"nginx-provider.conf", "haproxy-provider.cfg", "haproxy-provider.cfg"} {
		name := fmt.Sprintf("site%d.example", i)
		id := s.certbot(name, 1)
		lines := strings.NewReplacer("/etc/ssl/www.crt", id.CertFile, "/etc/ssl/www.key", id.KeyFile)
		if i == 1 { // the operator's own links
			lines = strings.NewReplacer()
		} else if i == 2 {
			s.link(id.CertFile+".key", "privkey.pem")
		}
		p := s.start(snippet, id.Identity, func(o *proxytest.Options) { o.Edit = lines.Replace })
		report := s.adopt(0, p.ConfigFile)
		if f := report.Files[0]; f.Key != name || f.ACME != "certbot" || s.read(id.KeyFile) != id.key || (len(report.Edited) == 0) != (i == 1) {
			t.Fatalf("%s: %+v", snippet, report)
		}
		s.mentions(strings.Join(report.Notes, "\n"), "certbot must now run `p11accel key renew FOLDER`")
		s.serves(p.Client(), name)
		if again := s.adopt(0, p.ConfigFile); again.Files[0].Status != adopt.Already {
			t.Errorf("got %+v", again)
		}

		next := s.certbot(name, 2)
		if i == 0 {
			s.mentions(s.daemon.Run("doctor", p.ConfigFile).Stdout, "is for another key than", "p11accel key renew "+filepath.Dir(id.KeyFile))
		}
		s.daemon.MustRun(t, "key", "renew", filepath.Dir(id.KeyFile))
		s.check(p.Reload(t.Context()))
		s.serves(proxytest.Client{Addr: p.Addr, Trust: []*x509.Certificate{next.Certificate}}, name)
		s.check(p.Stop())
	}
}

func TestEachACMEClientsFilesStay(t *testing.T) {
	s := newSite(t)
	shared, want, originals := s.pair(), map[string]string{}, map[string]string{}
	put := func(key, certificate, result string) {
		originals[s.write(key, shared.key)] = shared.key
		if certificate != "" {
			s.write(certificate, shared.certificate)
		}
		if result != "" {
			want[key] = result
		}
	}
	put("lego/certificates/_.a.example.key", "lego/certificates/_.a.example.crt", "adopted wildcard.a.example")
	put("lego/accounts/ca/me/keys/me.key", "", "")
	put("sh/b.example_ecc/b.example.key", "sh/b.example_ecc/fullchain.cer", "adopted b.example")
	s.write("sh/b.example_ecc/b.example.conf", "Le_Domain='b.example'\n")
	put("dry/certs/c.example/privkey-17.pem", "dry/certs/c.example/fullchain.pem", "")
	put("dry/accounts/x/account_key.pem", "", "")
	s.link("dry/certs/c.example/privkey.pem", "privkey-17.pem")
	want["dry/certs/c.example/privkey.pem"] = "adopted c.example"
	s.certbot("d.example", 1)
	s.certbot("d.example", 2)
	want["le/live/d.example/privkey.pem"] = "adopted d.example"

	for _, f := range s.adopt(1, s.dir).Files {
		s.mentions(f.Problem, "--references")
	}
	references := filepath.Join(s.daemon.Dir, "references")
	s.expect(s.adopt(0, s.dir, "--references", references), want)
	for path, original := range originals {
		if s.read(path) != original {
			t.Errorf("%s was changed", path)
		}
	}
	s.reference(references + "/c.example.key")
	s.mentions(s.daemon.MustRun(t, "key", "show", "c.example"), "c.example/privkey.pem")
}

func TestAConfigurationThatNothingRunsIsAdoptedWithAWarning(t *testing.T) {
	s := newSite(t)
	id := s.pair()
	s.write("a.crt", id.certificate)
	s.write("a.key", id.key)
	s.write("b.key", s.pair().key)
	config := s.write("nginx.conf", `user daemon; http { ssl_certificate a.crt; include sites/*; }`)
	s.write("sites/all", `server { ssl_certificate_key a.key; } server { ssl_certificate_key b.key; }
server { ssl_certificate_key $host.key; } server { ssl_certificate_key engine:pkcs11:id=1; }`)
	r := daemontest.Run(s.daemon.Command("key", "adopt", config, "--backup", s.backup))
	s.mentions(r.Stdout, "Adopted 1 file; 0 already adopted, 2 failed", "Run `p11accel setup nginx`", "The originals are in "+s.backup)
	s.mentions(r.Stderr, "b.key: "+s.path("sites/all:1")+" pairs it with", "a variable chooses this key")
	if s.reference("a.key"); r.Code != 1 {
		t.Errorf("exit code %d", r.Code)
	}
}
