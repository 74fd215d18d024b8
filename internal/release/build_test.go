package release

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/client"
)

// A build is today's p11accel or the release.
type build struct{ source, binary, libs string }

func today(t *testing.T) build {
	t.Helper()
	source, err := daemontest.Root()
	check(t, err)
	binary, err := daemontest.Binary()
	check(t, err)
	libs, err := daemontest.Libs()
	check(t, err)
	return build{source, binary, libs}
}

// library returns the library in one of engines-3, ossl-modules and pkcs11.
func (b build) library(folder string) string { return filepath.Join(b.libs, folder, "p11accel.so") }

// beside returns a program that finds the daemon, and this build's libraries.
// The libraries may not fall back, so a success is the daemon's.
func (b build) beside(d *daemontest.Daemon, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = d.Dir
	cmd.Env = append(d.Environ(), "P11ACCEL_FALLBACK=no",
		"OPENSSL_ENGINES="+filepath.Join(b.libs, "engines-3"), "OPENSSL_MODULES="+filepath.Join(b.libs, "ossl-modules"))
	return cmd
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	r := daemontest.Run(cmd)
	check(t, r.Err)
	return r.Stdout
}

// decode reads what a --json command printed, whatever its exit code.
func decode[T any](t *testing.T, r daemontest.Result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &value); err != nil {
		t.Fatalf("%v, with exit code %d:\n%s%s", err, r.Code, r.Stdout, r.Stderr)
	}
	return value
}

func dial(t *testing.T, d *daemontest.Daemon) *client.Client {
	t.Helper()
	c, err := client.Dial(t.Context(), client.Options{Socket: d.Socket})
	check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}
