// Package spawn limits what the daemon's processes give away: capabilities to
// their children, and memory to core dumps.
package spawn

import (
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

// Unprivileged starts cmd without the daemon's ambient capabilities. With
// CAP_SETUID, which `user` needs in the daemon, a child could become root.
func Unprivileged(cmd *exec.Cmd) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the changed thread is not used again
		// This fails only on kernels that have no ambient capabilities.
		_ = unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
		started <- cmd.Start()
	}()
	return <-started
}
