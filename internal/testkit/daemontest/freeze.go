package daemontest

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Freeze returns once every thread of the daemon has stopped. SIGCONT lets it go on.
func (d *Daemon) Freeze(ctx context.Context) error {
	if err := d.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	return d.Await(ctx, func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", d.PID()))
		for _, thread := range threads {
			if stat, _ := os.ReadFile(thread); !bytes.Contains(stat, []byte(") T ")) {
				return false
			}
		}
		return true
	})
}
