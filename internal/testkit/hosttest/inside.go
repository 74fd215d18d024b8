package hosttest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

const path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Command prepares a program to run in the host, as root and with no special environment.
func (h *Host) Command(args ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--target", strconv.Itoa(h.PID), "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--"}, args...)...)
	cmd.Env = []string{path, "HOME=/root", "LANG=C.UTF-8"}
	return cmd
}

// Run runs a shell script in the host. It stops at the first command that fails, or if it hangs.
func (h *Host) Run(script string) daemontest.Result {
	return daemontest.Run(h.Command("timeout", "--kill-after=10", fmt.Sprint(patience.Seconds()), "bash", "-ec", script))
}

// Path returns the name by which this process can open one of the host's
// files. A symbolic link on the way must not be absolute.
func (h *Host) Path(inside string) string { return fmt.Sprintf("/proc/%d/root%s", h.PID, inside) }

// Dial connects to a TCP port on the host's loopback.
func (h *Host) Dial(port int) (net.Conn, error) {
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", h.PID))
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ours, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	if err := unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	conn, err := net.DialTimeout("tcp4", "127.0.0.1:"+strconv.Itoa(port), patience)
	if back := unix.Setns(int(ours.Fd()), unix.CLONE_NEWNET); back != nil {
		panic(errors.Join(errors.New("a thread is left in the host's network"), back))
	}
	return conn, err
}
