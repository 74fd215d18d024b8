package spawn

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// ProtectMemory keeps this process's keys and PINs out of core dumps and debuggers.
func ProtectMemory() error {
	if err := errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})); err != nil {
		return fmt.Errorf("cannot turn off core dumps: %w", err)
	}
	return nil
}
