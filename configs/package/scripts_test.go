package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// A mockHost is a root in which a script finds only programs that note how they were called.
type mockHost struct {
	*testing.T
	root string
}

func newMockHost(t *testing.T, unmocked ...string) mockHost {
	h := mockHost{t, t.TempDir()}
	for _, dir := range []string{"bin", "run/systemd/system", "var/lib/p11accel"} {
		check(t, os.MkdirAll(filepath.Join(h.root, dir), 0o755))
	}
	for _, name := range unmocked {
		path, err := exec.LookPath(name)
		check(t, err)
		check(t, os.Symlink(path, h.root+"/bin/"+name))
	}
	return h
}

func (h mockHost) mock(name, body string) {
	script := "#!/bin/sh\necho \"" + name + " $*\" >>\"$DPKG_ROOT/calls\"\n" + body + "\n"
	check(h.T, os.WriteFile(h.root+"/script", []byte(script), 0o644))
	// A file that this process wrote could be open in a child, and refuse to run.
	run(h.T, h.root, "install", "script", "bin/"+name)
}

// calls runs a script, and returns what it called.
func (h mockHost) calls(script string, args ...string) string {
	h.Helper()
	check(h.T, os.WriteFile(h.root+"/calls", nil, 0o644))
	cmd := exec.Command("/bin/sh", append([]string{script}, args...)...)
	cmd.Env = []string{"PATH=" + h.root + "/bin", "DPKG_ROOT=" + h.root}
	check(h.T, daemontest.Run(cmd).Err)
	return read(h.T, h.root+"/calls")
}

func mustLack(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, s := range unwanted {
		if strings.Contains(text, s) {
			t.Errorf("%q is in:\n%s", s, text)
		}
	}
}

func TestMaintainerScripts(t *testing.T) {
	for format, args := range map[string]struct{ install, upgrade, old, remove, purge string }{
		"deb": {"configure", "configure 0.0.1", "upgrade 0.1.0", "remove", "purge"},
		"rpm": {"1", "2", "1", "0", "0"},
	} {
		t.Run(format, func(t *testing.T) {
			h := newMockHost(t, "rm")
			h.mock("groupadd", "")
			h.mock("useradd", "")
			h.mock("getent", "exit 2")
			h.mock("systemctl", `[ "$2" != is-active ]`)
			mustHold(t, h.calls("postinstall", args.install), "groupadd --system p11accel", "useradd --system", " enable p11accel", " start p11accel")

			h.mock("getent", "")
			h.mock("systemctl", "")
			old := strings.Fields(args.old)
			upgrade := h.calls("preremove", old...) + h.calls("postremove", old...) + h.calls("postinstall", strings.Fields(args.upgrade)...)
			mustHold(t, upgrade, "restart p11accel.service")
			mustLack(t, upgrade, "stop", "socket", "useradd", " enable ")

			h.mock("systemctl", "exit 1") // stopped and disabled by its operator
			mustLack(t, h.calls("postinstall", strings.Fields(args.upgrade)...), "start", " enable ")

			key := h.root + "/var/lib/p11accel/key"
			check(t, os.WriteFile(key, []byte("kept"), 0o600))
			mustHold(t, h.calls("preremove", args.remove), "stop p11accel.socket p11accel.service")
			h.calls("postremove", args.purge)
			mustHold(t, read(t, key), "kept")
		})
	}
}

func TestSetupInstallsOnlyWhatIsMissingAndStartsNothing(t *testing.T) {
	h := newMockHost(t, "awk", "dirname", "env", "grep", "ln", "mktemp", "rm")
	h.mock("id", "echo 1000")
	h.mock("sudo", `exec "$@"`)
	h.mock("dpkg-query", `[ "$4" = nginx ] || echo installed`)
	h.mock("invoke-rc.d", "")
	// As dpkg would, this starts a service with the PATH that apt was given for it.
	h.mock("apt-get", `for a; do case $a in DPkg::Path=*) first=${a#*=}; PATH=${first%%:*}:$PATH ;; nginx) invoke-rc.d nginx start ;; esac; done`)

	calls := h.calls("../../.ci/install", "build", "demo")
	mustHold(t, calls, "sudo env", "/bin nginx\n")
	mustLack(t, calls, "invoke-rc.d", "haproxy")
	mustLack(t, h.calls("../../.ci/install", "build"), "apt-get")
}
