package proxyrun

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
)

func TestAUnitGivesItsEnvironmentAndFiles(t *testing.T) {
	defaults := filepath.Join(t.TempDir(), "haproxy")
	if err := os.WriteFile(defaults, []byte("#CONFIG=/no\nEXTRAOPTS=\"-f /etc/more.d\"\nOPENSSL_CONF='/a b.cnf'\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	u, loaded := parseUnit("haproxy.service", "PATH=/bin\n", `MainPID=0
ExecStart={ path=/usr/sbin/haproxy ; argv[]=/usr/sbin/haproxy -Ws -f $CONFIG $EXTRAOPTS ; ignore_errors=no ; start_time=[n/a] }
EnvironmentFiles=`+defaults+` (ignore_errors=yes)
Environment=CONFIG=/etc/main.cfg "EXTRAOPTS=-S /run/master.sock" "NOTE=a \"b\""
LoadState=loaded
`)
	s := u.service(proxyconf.HAProxy, "/usual")
	if !loaded || !slices.Equal(s.Configs, []string{"/etc/main.cfg", "/etc/more.d"}) ||
		s.Getenv("OPENSSL_CONF") != "/a b.cnf" || s.Getenv("NOTE") != `a "b"` || s.Getenv("PATH") != "/bin" {
		t.Errorf("got %#v", s)
	}

	u, _ = parseUnit("nginx.service", "", "ExecStart={ argv[]=/usr/sbin/nginx -g daemon on; master_process on; -c /srv/n.conf ; ignore_errors=no }")
	if s = u.service(proxyconf.Nginx, "/usual"); s.Configs[0] != "/srv/n.conf" || options(s.Args, "-g")[0] != "daemon on; master_process on;" {
		t.Errorf("got %#v", s)
	}
}

func TestTheProxysOwnTestSpeaks(t *testing.T) {
	path := filepath.Join(t.TempDir(), "haproxy.cfg")
	if err := os.WriteFile(path, []byte("global\n  misspelt\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s := Find(t.Context(), proxyconf.HAProxy, path)
	if err := s.Test(t.Context()); s.PID != 0 || s.Unit != "" || err == nil || !strings.Contains(err.Error(), "unknown keyword 'misspelt'") {
		t.Errorf("%#v: %v", s, err)
	}
}
