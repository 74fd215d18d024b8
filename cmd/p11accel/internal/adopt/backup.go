package adopt

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
	"github.com/p11accel/p11accel/internal/regular"
)

// These files in a backup folder hold nothing. The first keeps a later run from adopting the originals.
const (
	backupMark     = ".p11accel-originals"
	unfinishedMark = ".p11accel-unfinished" // files were replaced, and a proxy may not have been reloaded
)

// A backup is the folder of originals, each under its whole path.
type backup struct {
	path string
	lock *os.File
}

func isBackup(folder string) bool { return exists(folder, backupMark) }

// inBackup knows an original by its place: its path below the folder is one that exists from the root too.
func inBackup(path string) bool {
	for folder := filepath.Dir(path); folder != "/"; folder = filepath.Dir(folder) {
		if isBackup(folder) && exists(filepath.Dir(strings.TrimPrefix(path, folder))) && filepath.Dir(path) != folder {
			return true
		}
	}
	return false
}

func openBackup(path string) (*backup, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		err = makeFolder(path, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make the backup folder: %w", err)
	}
	lock, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot open the backup folder: %w", err)
	}
	b := &backup{path, lock}
	info, err := lock.Stat()
	switch {
	case err != nil:
	case info.Mode()&0o002 != 0 || whole.AccessOf(info).UID != os.Geteuid() && whole.AccessOf(info).UID != 0:
		err = fmt.Errorf("other users can change the backup folder %s: name a new folder with --backup", path)
	case errors.Is(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK):
		err = fmt.Errorf("another `key adopt` is using the backup folder %s: wait for it to end", path)
	default:
		return b, nil
	}
	b.close()
	return nil, err
}

func (b *backup) close() { _ = b.lock.Close() } // nothing was written through it

// makeFolder makes what is missing of a path with exactly this mode, so that it outlasts a power cut.
func makeFolder(path string, mode fs.FileMode) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(path), mode); err != nil {
		return err
	}
	if err := os.Mkdir(path, mode); err != nil {
		return err
	}
	if parent, err := os.Open(filepath.Dir(path)); err == nil {
		_ = parent.Sync() // some file systems cannot
		parent.Close()
	}
	return os.Chmod(path, mode)
}

func (b *backup) mark(name string) error {
	if exists(b.path, name) {
		return nil
	}
	return whole.Write(filepath.Join(b.path, name), nil, whole.Mine(0o600))
}

// keep saves the text of the file at path, and returns where. It never writes over another original.
func (b *backup) keep(path string, text []byte) (string, error) {
	first := filepath.Join(b.path, path)
	if err := errors.Join(b.mark(backupMark), makeFolder(filepath.Dir(first), 0o700)); err != nil {
		return "", err
	}
	for n, copied := 2, first; ; n, copied = n+1, fmt.Sprintf("%s.%d", first, n) {
		if !exists(copied) {
			return copied, whole.Write(copied, text, whole.Mine(0o600))
		}
		earlier, _ := regular.ReadFile(copied, 16*maxFile) // one that cannot be read is not the same
		same := bytes.Equal(earlier, text)
		if clear(earlier); same {
			return copied, nil
		}
	}
}

// save copies every original before any is replaced. A backup that fails once, as on a full disk, is not trusted further.
func (a *adoption) save() (err error) {
	for _, it := range a.items {
		switch {
		case it.Status == Already && exists(a.backup.path, it.real):
			it.Original = filepath.Join(a.backup.path, it.real)
		case it.Status == "" && it.ACME == "":
			if it.Original, err = a.backup.keep(it.real, it.text); err != nil {
				it.Original = ""
				return fmt.Errorf("nothing was changed, since an original cannot be saved: %w", err)
			}
		default:
			continue
		}
		a.report.Backup = a.backup.path
	}
	return nil
}
