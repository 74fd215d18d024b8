//go:build system

package guest_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// With no user mapped, the daemon and the program both appear as the overflow user.
func TestSystemUserNamespace(t *testing.T) {
	needRoot(t)
	eachLibrary(t, "", func(h host) {
		cmd := h.signing(h.key(proxytest.P256))
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
		r := daemontest.Run(cmd)
		if cmd.Process == nil {
			h.Skipf("needs the privilege of making a user namespace: %v", r.Err)
		}
		h.must(r.Err)
		if h.contains(r.Stderr, "user namespace"); strings.Contains(r.Stderr, "P11ACCEL_TRUST") {
			h.Errorf("it advises trust: %s", r.Stderr)
		}
		if n := h.d.MustTally(h, "", "ecdsasign"); n != 0 {
			h.Errorf("the daemon was given the key, and signed %d times", n)
		}
	})
}
