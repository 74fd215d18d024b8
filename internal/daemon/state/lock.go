package state

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/internal/regular"
)

// A lock is the open lock file, or nil. The kernel frees it however the daemon ends.
type lock struct{ atomic.Pointer[os.File] }

func (f *Folder) lockPath() string { return filepath.Join(f.Path, "lock") }

// holds is false once the folder has been replaced, as by a restore from a backup.
func (f *Folder) holds() bool {
	file := f.lock.Load()
	if file == nil {
		return false
	}
	held, err := file.Stat()
	now, missing := os.Stat(f.lockPath())
	return err == nil && missing == nil && os.SameFile(held, now)
}

// Claim makes this daemon the one that may change keys, or names the one that
// is. A fresh claim means that another may have changed them until now.
func (f *Folder) Claim(self string) (fresh bool, err error) {
	if f.holds() {
		return false, nil
	}
	f.Close()
	if err := f.saveSecret(); err != nil {
		return false, f.errUnusable(err)
	}
	file, err := os.OpenFile(f.lockPath(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return false, fmt.Errorf("cannot lock the state folder: %w; let this user write there", err)
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		defer file.Close()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			return false, f.errOwned(file)
		}
		return false, fmt.Errorf("cannot lock %s: %w; set state_dir to a file system that has locks", f.lockPath(), err)
	}
	if file.Truncate(0) == nil {
		_, _ = file.WriteString(self + "\n") // on a full disk, a second daemon cannot name this one
	}
	f.lock.Store(file)
	f.removeDrafts()
	return true, nil
}

// Rival names another daemon that holds the lock, or is nil. It is safe for concurrent use.
func (f *Folder) Rival() error {
	if f.holds() {
		return nil
	}
	file, err := regular.Open(f.lockPath())
	if err != nil {
		return nil // nobody holds a lock that is not there
	}
	defer file.Close()
	if probe := (unix.Flock_t{Type: unix.F_WRLCK}); unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &probe) == nil && probe.Type != unix.F_UNLCK {
		return f.errOwned(file)
	}
	return nil
}

func (f *Folder) errOwned(lock io.Reader) error {
	owner, _ := io.ReadAll(io.LimitReader(lock, 512)) // the name is a courtesy
	return op.ErrUnavailable.Errorf("another daemon (%s) owns the state folder %s: change keys there and reload this one, or give each its own state_dir",
		cmp.Or(plain.Text(strings.TrimSpace(string(owner))), "still starting"), f.Path)
}

// Close gives up the claim.
func (f *Folder) Close() {
	if file := f.lock.Swap(nil); file != nil {
		file.Close()
	}
}
