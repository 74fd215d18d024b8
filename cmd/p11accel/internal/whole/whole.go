// Package whole writes a file so that a reader, or a kill, finds the old content or the new and nothing between.
// Start at [Write].
package whole

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Access is who owns a file, and who may read it. An owner or group of -1 is the writer's own.
type Access struct {
	UID  int         `json:"uid"`
	GID  int         `json:"gid"`
	Mode fs.FileMode `json:"mode"`
}

// Mine is the writer's own file with this mode, whatever the umask.
func Mine(mode fs.FileMode) Access { return Access{-1, -1, mode} }

// AccessOf returns a file's own.
func AccessOf(info fs.FileInfo) Access {
	stat := info.Sys().(*syscall.Stat_t)
	return Access{int(stat.Uid), int(stat.Gid), info.Mode().Perm()}
}

// Write makes or replaces the file at path, or the one that a symbolic link there leads to.
// A new file gets the access given. An old one keeps its own, with its ACL and security label.
func Write(path string, data []byte, fresh Access) error {
	target, err := filepath.EvalSymlinks(path)
	if _, missing := os.Lstat(path); errors.Is(missing, fs.ErrNotExist) {
		target, err = path, nil
	}
	if err == nil {
		err = write(target, data, fresh)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

func write(path string, data []byte, access Access) error {
	folder, err := os.OpenFile(filepath.Dir(path), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	old, err := os.Lstat(path)
	switch {
	case err == nil && !old.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case err == nil:
		access = AccessOf(old)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	// HAProxy loads every file in a folder of certificates, but for those that end in .key.
	draft, err := os.CreateTemp(folder.Name(), ".p11accel-*.key")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	if err := draft.Chown(access.UID, access.GID); err != nil {
		return fmt.Errorf("its owner cannot be kept (%w): run this as root", errors.Unwrap(err))
	}
	if old != nil {
		copyAttributes(path, draft)
	}
	_, err = draft.Write(data)
	if err = errors.Join(err, draft.Chmod(access.Mode.Perm()), draft.Sync()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return errors.Unwrap(err)
	}
	_ = folder.Sync() // the file is in place, and some file systems cannot do this
	return nil
}

// copyAttributes copies those that it may. A file system need have none.
func copyAttributes(from string, to *os.File) {
	const most = 64 << 10 // the kernel's limit on a list and on a value
	list, value := make([]byte, most), make([]byte, most)
	n, err := unix.Llistxattr(from, list)
	if err != nil {
		return
	}
	_ = unix.Fremovexattr(int(to.Fd()), "system.posix_acl_access") // what the folder gave the draft
	for name := range bytes.SplitSeq(list[:n], []byte{0}) {
		if n, err := unix.Lgetxattr(from, string(name), value); err == nil {
			_ = unix.Fsetxattr(int(to.Fd()), string(name), value[:n], 0)
		}
	}
}
