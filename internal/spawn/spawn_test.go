package spawn

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAmbientCapabilitiesAreNotPassedOn(t *testing.T) {
	if os.Getenv("IS_DAEMON") != "" {
		child := exec.Command("grep", "CapEff", "/proc/self/status")
		child.Stdout = os.Stdout
		if err := errors.Join(Unprivileged(child), child.Wait()); err != nil {
			t.Fatal(err)
		}
		return
	}
	daemon := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	daemon.Env, daemon.Dir = []string{"IS_DAEMON=1", "PATH=" + os.Getenv("PATH")}, "/"
	daemon.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}, AmbientCaps: []uintptr{unix.CAP_SETUID}}
	out, err := daemon.CombinedOutput()
	if errors.Is(err, unix.EPERM) {
		t.Skip("granting a capability needs root")
	}
	if err != nil || !strings.Contains(string(out), "CapEff:\t0000000000000000") {
		t.Errorf("got %v: %s", err, out)
	}
}
