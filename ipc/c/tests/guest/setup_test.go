// Package guest_test tests both OpenSSL libraries in programs that get them from a system-wide openssl.cnf.
package guest_test

import (
	"context"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/c/tests/scenario"
)

// patience bounds each program. The libraries' own timeout is longer, so a wait for it fails the test.
const patience = time.Minute

// A host has a daemon, one of the libraries, and a folder that any user may read.
type host struct {
	*testing.T
	d       *daemontest.Daemon
	dir     string
	library string // engine or provider
}

func eachLibrary(t *testing.T, config string, test func(h host)) {
	t.Parallel()
	for _, library := range []string{"engine", "provider"} {
		t.Run(library, func(t *testing.T) {
			t.Parallel()
			test(newHost(t, library, daemontest.Options{Config: config}))
		})
	}
}

func newHost(t *testing.T, library string, o daemontest.Options) host {
	dir, err := os.MkdirTemp("", "p11accel-guest")
	h := host{t, daemontest.New(t, o), dir, library}
	h.must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	h.must(os.Chmod(dir, 0o755))
	libs, err := daemontest.Libs()
	h.must(err)
	h.must(os.CopyFS(h.path("lib"), os.DirFS(libs))) // the checkout may be closed to other users
	h.configure("optional = yes")
	return h
}

func (h host) path(name string) string { return filepath.Join(h.dir, name) }

func (h host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h host) write(name, content string) {
	h.must(os.WriteFile(h.path(name), []byte(content), 0o644))
}

// configure writes openssl.cnf from the library's example, with these settings.
func (h host) configure(settings ...string) {
	example, err := proxytest.OpenSSLConf("openssl-"+h.library+".cnf", h.path("lib"), h.d.Socket)
	h.must(err)
	settings = append(settings, "socket = "+h.d.Socket, "timeout = 10m")
	h.write("openssl.cnf", strings.Replace(example, "# Settings go here", strings.Join(settings, "\n")+"\n#", 1))
}

// key writes KIND.key and KIND.crt, for any user.
func (h host) key(kind proxytest.KeyKind) proxytest.Identity {
	id, err := proxytest.NewIdentity(h.dir, string(kind), kind)
	h.must(err)
	h.must(os.Chmod(id.KeyFile, 0o644))
	return id
}

func (h host) command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	h.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = h.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "OPENSSL_CONF=" + h.path("openssl.cnf")}
	return cmd
}

func (h host) signing(id proxytest.Identity) *exec.Cmd {
	return h.command("openssl", "dgst", "-sign", id.KeyFile, "-hex", id.CertFile)
}

// quietly checks that cmd succeeds without a word on stderr.
func (h host) quietly(cmd *exec.Cmd) {
	h.Helper()
	if r := daemontest.Run(cmd); r.Err != nil || r.Stderr != "" {
		h.Errorf("%s: %v\n%s", cmd, r.Err, r.Stderr)
	}
}

// did checks that the daemon has done exactly this work, and has heard of no fallback.
func (h host) did(want map[string]uint64) {
	h.Helper()
	if counts := scenario.ReadCounts(h.T, h.d); !maps.Equal(counts.Done, want) || len(counts.Missed) > 0 {
		h.Errorf("the daemon did %v and missed %v, want %v and none", counts.Done, counts.Missed, want)
	}
}

func (h host) contains(text string, parts ...string) {
	h.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			h.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to change user")
	}
}
