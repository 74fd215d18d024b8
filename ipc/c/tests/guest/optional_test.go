package guest_test

import (
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func TestAStoppedDaemonHoldsNobodyUp(t *testing.T) {
	eachLibrary(t, "", func(h host) {
		key := h.key(proxytest.P256)
		h.must(h.d.Freeze(h.Context()))
		defer func() { h.must(h.d.Signal(syscall.SIGCONT)) }()
		h.quietly(h.command("openssl", "verify", "-check_ss_sig", "-CAfile", key.CertFile, key.CertFile))
		r := daemontest.Run(h.signing(key))
		h.must(r.Err)
		h.contains(r.Stderr, "computing on the host", "did not answer")
	})
}

// A sandbox may kill for any of these.
func TestLoadingOpensNoSocket(t *testing.T) {
	eachLibrary(t, "", func(h host) {
		h.write("input", "text")
		h.quietly(h.command("strace", "-f", "-qq", "-o", "calls", "-e", "trace=%network", "openssl", "sha256", "input"))
		calls, err := os.ReadFile(h.path("calls"))
		if h.must(err); len(calls) > 0 {
			h.Errorf("it called:\n%s", calls)
		}
	})
}

func TestAUserWithoutAccess(t *testing.T) {
	needRoot(t)
	eachLibrary(t, "", func(h host) {
		h.must(os.Chmod(h.d.Socket, 0o600))
		key := h.key(proxytest.P256)
		asNobody := func() *exec.Cmd {
			cmd := h.signing(key)
			h.must(daemontest.AsUser(cmd, "nobody"))
			return cmd
		}
		h.quietly(asNobody())
		h.did(nil)
		for _, settings := range [][]string{{"optional = yes", "fallback = no"}, nil} {
			h.configure(settings...)
			r := daemontest.Run(asNobody())
			if h.contains(r.Stderr, "permission denied"); r.Err == nil {
				h.Errorf("with %q it signed", settings)
			}
		}
	})
}

func TestRequireHardwareOutranksOptional(t *testing.T) {
	eachLibrary(t, "offload: when-faster\nrequire_hardware: true", func(h host) {
		h.must(daemontest.Run(h.command("openssl", "ecparam", "-genkey", "-name", "secp256k1", "-out", "other.key")).Err)
		key := h.key(proxytest.P256)
		for _, key.KeyFile = range []string{key.KeyFile, "other.key"} {
			r := daemontest.Run(h.signing(key))
			if h.contains(r.Stderr, "require_hardware"); r.Err == nil {
				h.Errorf("it signed with %s", key.KeyFile)
			}
		}
	})
}

func TestOnlyNamedProgramsOffload(t *testing.T) {
	eachLibrary(t, "", func(h host) {
		key := h.key(proxytest.P256)
		path, err := exec.LookPath("openssl")
		h.must(err)
		h.must(os.Symlink(filepath.Dir(path), h.path("bin")))
		for _, programs := range []string{"nginx, openssl", path, h.path("bin/openssl"), "nginx open /opt/openssl"} {
			h.configure("programs = " + programs)
			h.quietly(h.signing(key))
		}
		h.did(map[string]uint64{"ecdsasign": 3})
		h.configure("programs = open*")
		h.contains(daemontest.Run(h.signing(key)).Stderr, "name each program")

		h.d.Kill()
		h.configure("programs = nginx", "fallback = no")
		h.quietly(h.signing(key))
	})
}

func TestNoticesStayOutOfConnections(t *testing.T) {
	eachLibrary(t, "", func(h host) {
		key := h.key(proxytest.P256)
		h.d.Kill()
		for _, c := range []struct {
			network, address string
			alsoInput, isLog bool
		}{
			{"tcp", "127.0.0.1:0", false, false},
			{"unix", h.path("inetd"), true, false},
			{"unix", h.path("journal"), false, true},
		} {
			listener, err := net.Listen(c.network, c.address)
			h.must(err)
			near, err := net.Dial(c.network, listener.Addr().String())
			h.must(err)
			far, err := listener.Accept()
			h.must(err)
			file, err := near.(interface{ File() (*os.File, error) }).File()
			h.must(err)
			cmd := h.signing(key)
			if cmd.Stderr = file; c.alsoInput {
				cmd.Stdin = file
			}
			h.must(cmd.Run())
			_, _, _ = file.Close(), near.Close(), listener.Close()
			got, err := io.ReadAll(far)
			_ = far.Close()
			if h.must(err); strings.Contains(string(got), "cannot reach the daemon") != c.isLog {
				h.Errorf("%+v got %q", c, got)
			}
		}
	})
}
