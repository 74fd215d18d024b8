//go:build system

package adopt_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/adopt"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func TestSystemARunningProxyComesToUseItsReference(t *testing.T) {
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

func TestSystemAProxyThatCouldNotUseAReferenceKeepsItsKey(t *testing.T) {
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

func TestSystemFilesArePutBackIfTheProxysOwnTestThenFails(t *testing.T) {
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

func TestSystemKeysThatAVariableChoosesAreFollowed(t *testing.T) {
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

func TestSystemAKilledRunsReloadIsMadeUp(t *testing.T) {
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

func TestSystemAProxyIsPointedAwayFromCertbotAndRenewed(t *testing.T) {
	s := newSite(t)
	for i, snippet := range []string{"nginx-provider.conf", "haproxy-provider.cfg", "haproxy-provider.cfg"} {
		name := fmt.Sprintf("site%d.example", i)
		id := s.certbot(name, 1)
		lines := strings.NewReplacer("/etc/ssl/www.crt", id.CertFile, "/etc/ssl/www.key", id.KeyFile)
		switch i {
		case 1: // the operator's own links
			lines = strings.NewReplacer()
		case 2:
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

func (s *site) start(snippet string, id proxytest.Identity, change func(*proxytest.Options)) *proxytest.Proxy {
	s.Helper()
	o := proxytest.Options{Snippet: snippet, Identity: id, Lib: s.lib, Socket: s.daemon.Socket}
	if !strings.HasPrefix(snippet, "haproxy") {
		o.OpenSSLConf = "openssl-provider.cnf"
	}
	if change != nil {
		change(&o)
	}
	p, err := proxytest.Start(s.Context(), o)
	s.check(err)
	s.Cleanup(func() { _ = p.Stop() })
	return p
}

// serves waits until a handshake with the proxy is signed by the named key.
func (s *site) serves(c proxytest.Client, name string) {
	s.Helper()
	uses := func() uint64 {
		var shown struct{ Use struct{ OK uint64 } }
		s.check(json.Unmarshal([]byte(s.daemon.MustRun(s, "key", "show", name, "--json")), &shown))
		return shown.Use.OK
	}
	before := uses()
	s.check(s.daemon.Await(s.Context(), func() bool { return c.Handshakes(s.Context(), 4, 1).Err() == nil && uses() > before }))
}
