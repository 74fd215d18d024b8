package whole

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/plain"
)

// Check says what would keep [Write] from replacing an existing file, and how to mend that. It changes nothing.
func Check(path string) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	folder := filepath.Dir(target)
	for _, place := range []string{target, folder} {
		var stat unix.Statx_t
		_ = unix.Statx(unix.AT_FDCWD, place, 0, 0, &stat) // an old kernel tells of no attribute
		switch {
		case stat.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0:
			return fmt.Errorf("%s is locked against changes: run `chattr -ia %s`", place, plain.Shell(place))
		case stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 && place == target:
			return fmt.Errorf("%s is mounted by itself, so it cannot be replaced in one step: mount its folder instead", place)
		}
	}
	switch err := unix.Access(folder, unix.W_OK); {
	case errors.Is(err, unix.EROFS):
		return fmt.Errorf("cannot write in %s: %w: mount it for writing, or use a copy in another folder", folder, err)
	case err != nil:
		return fmt.Errorf("cannot write in %s: %w: run this as root", folder, err)
	}
	return nil
}
