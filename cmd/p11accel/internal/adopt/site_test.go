package adopt_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/adopt"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// A site is a daemon, and a folder of files that every user may enter.
type site struct {
	*testing.T
	daemon      *daemontest.Daemon
	dir, backup string
	lib         string
}

func newSite(t *testing.T) *site {
	s := &site{T: t, daemon: daemontest.New(t, daemontest.Options{})}
	s.dir, s.backup = filepath.Join(s.daemon.Dir, "site"), filepath.Join(s.daemon.Dir, "originals")
	var err error
	s.lib, err = daemontest.Libs()
	s.check(err)
	s.check(os.Mkdir(s.dir, 0o755))
	return s
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(s.dir, name)
}

func (s *site) read(name string) string {
	s.Helper()
	text, err := os.ReadFile(s.path(name))
	s.check(err)
	return string(text)
}

func (s *site) write(name, text string) string {
	s.Helper()
	s.check(os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	s.check(os.WriteFile(s.path(name), []byte(text), 0o600))
	return s.path(name)
}

func (s *site) link(name, target string) string {
	s.Helper()
	s.check(os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	_ = os.Remove(s.path(name))
	s.check(os.Symlink(target, s.path(name)))
	return s.path(name)
}

// A pair is a new P-256 key and its certificate, in files apart from the site's.
type pair struct {
	proxytest.Identity
	key, certificate string
}

func (s *site) pair() pair {
	id, err := proxytest.NewIdentity(s.TempDir(), "www", proxytest.P256)
	s.check(err)
	return pair{id, s.read(id.KeyFile), s.read(id.CertFile)}
}

func (s *site) openssl(args ...string) {
	s.Helper()
	cmd := exec.Command("openssl", args...)
	cmd.Dir = s.dir
	s.check(daemontest.Run(cmd).Err)
}

// adopt runs the command, which must exit with code.
func (s *site) adopt(code int, args ...string) (report adopt.Report) {
	s.Helper()
	r := s.daemon.Run(append([]string{"key", "adopt", "--json", "--backup", s.backup}, args...)...)
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil || r.Code != code {
		s.Fatalf("exit code %d, want %d: %s%s", r.Code, code, r.Stdout, r.Stderr)
	}
	return report
}

// expect checks the status of some files, and the start of the key's name or a part of the problem.
func (s *site) expect(r adopt.Report, want map[string]string) {
	s.Helper()
	for _, f := range r.Files {
		name := strings.TrimPrefix(f.Path, s.dir+"/")
		status, detail, _ := strings.Cut(want[name], " ")
		if string(f.Status) != status || f.Key != detail && (f.Problem == "" || !strings.Contains(f.Problem, detail)) {
			s.Errorf("%s is %s as %q (%s), want %q", name, f.Status, f.Key, f.Problem, want[name])
		}
	}
	if len(r.Files) != len(want) {
		s.Errorf("got %d files, want %d: %+v", len(r.Files), len(want), r.Files)
	}
}

func (s *site) reference(name string) keyfile.Reference {
	s.Helper()
	reference, err := keyfile.ParseReference([]byte(s.read(name)))
	if err != nil {
		s.Fatalf("%s: %v", name, err)
	}
	return reference
}

func (s *site) mentions(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%q is not in:\n%s", part, text)
		}
	}
}
