//go:build conda

package differential

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// The sockets are open to root and to memberID's group. Neither number needs an account.
const (
	memberID   = 54321
	strangerID = 54322
)

// A place is who runs the work, and where.
type place struct {
	name       string
	denied     bool // may not open the socket
	late       bool // the program enters a jail by itself, which only testdata/calls can do
	attributes func(root string) *syscall.SysProcAttr
}

var places = []place{
	{name: "owner", attributes: func(string) *syscall.SysProcAttr { return nil }},
	{name: "no access", denied: true, attributes: func(string) *syscall.SysProcAttr {
		return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: strangerID, Gid: strangerID}}
	}},
	// This jail has the sockets and the libraries, and no /dev, /etc or /proc.
	{name: "chroot", attributes: func(root string) *syscall.SysProcAttr { return &syscall.SysProcAttr{Chroot: root} }},
	{name: "chroot after loading", late: true, attributes: func(string) *syscall.SysProcAttr { return &syscall.SysProcAttr{Chroot: "/"} }},
	// The socket opens, but the daemon's user has no number here.
	{name: "user namespace", attributes: func(string) *syscall.SysProcAttr {
		ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: memberID, Size: 1}}
		return &syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids,
			Credential: &syscall.Credential{NoSetGroups: true},
		}
	}},
}

// require skips a test that lacks the privilege to run a program in this place.
func (p place) require(t *testing.T) {
	t.Helper()
	cmd := exec.Command("true")
	cmd.Dir = "/"
	if cmd.SysProcAttr = p.attributes("/"); cmd.SysProcAttr == nil {
		return
	}
	if err := cmd.Run(); err != nil {
		t.Skipf("user %d lacks the privilege for this: %v", os.Geteuid(), err)
	}
}

type daemonState string

const (
	daemonUp      daemonState = "up"
	daemonAbsent  daemonState = "absent"
	daemonStopped daemonState = "stopped"
)

var daemonStates = []daemonState{daemonUp, daemonAbsent, daemonStopped}
