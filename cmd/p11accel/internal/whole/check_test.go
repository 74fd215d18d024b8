package whole

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestCheckForeseesALockedFile(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, Write("file", nil, Mine(0o400)))
	check(t, Check("file"))
	for _, place := range []string{"file", "."} {
		f, err := os.Open(place)
		check(t, err)
		defer f.Close()
		const immutable = 0x10
		flags, err := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS)
		if err != nil || unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, int(flags|immutable)) != nil {
			t.Skip("only root can make a file immutable, and not on every file system")
		}
		foreseen, failed := Check("file"), Write("file", nil, Mine(0o400))
		check(t, unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, int(flags)))
		if failed == nil || foreseen == nil || !strings.Contains(foreseen.Error(), "`chattr -ia "+place+"`") {
			t.Errorf("with %s locked, Check says %v and Write %v", place, foreseen, failed)
		}
	}
}
