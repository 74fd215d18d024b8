// Package startnote tells callers why nobody answers at a socket that systemd
// holds. The daemon cannot say so on the socket: to accept a connection would
// end a proxy's wait for the next attempt. So it keeps a note beside the socket,
// from [Begin] until it serves, and [Read] finds it.
package startnote

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	fileName   = "note"
	maxFailure = 4 << 10
	maxNote    = 64 << 10 // room for a failure that is all escapes

	// cutShort stands in for the failure of a daemon that could not record one.
	cutShort = "it was killed, or crashed, while starting"
)

// A Note is the state of the latest attempt to start.
type Note struct {
	PID        int       `json:"pid"`
	Began      time.Time `json:"began"`
	ConfigFile string    `json:"config_file"`
	// Failure is why this attempt failed or, while it is Starting, why the one before did.
	Failure string `json:"failure"`
	Ended   bool   `json:"ended"`
	// Starting comes from the daemon's lock on the file, which no kill leaves behind.
	Starting bool `json:"-"`
}

// Folder is where a socket's note is. It is a folder so that systemd can give
// it to the daemon without giving it the socket's.
func Folder(socket string) string { return socket + ".start" }

// An Attempt is the daemon's hold on the note of one socket.
type Attempt struct {
	socket string
	note   Note
	folder *os.Root
	locked *os.File
}

// Begin notes that this process is starting.
func Begin(socket, configFile string) (*Attempt, error) {
	folder, err := ownFolder(Folder(socket))
	if err != nil {
		return nil, err
	}
	earlier, _ := Read(socket) // usually there is none
	a := &Attempt{socket: socket, folder: folder, note: Note{PID: os.Getpid(), Began: time.Now(), ConfigFile: configFile, Failure: earlier.Failure}}
	if err := a.write(); err != nil {
		folder.Close()
		return nil, err
	}
	return a, nil
}

// End leaves the failure for callers to read or, if it is nil, removes the note.
func (a *Attempt) End(failure error) error {
	defer func() {
		a.locked.Close()
		a.folder.Close()
	}()
	if failure == nil {
		return a.folder.Remove(fileName)
	}
	a.note.Failure, a.note.Ended = failure.Error(), true
	if len(a.note.Failure) > maxFailure {
		a.note.Failure = a.note.Failure[:maxFailure] + "..."
	}
	return a.write()
}

// ownFolder refuses a folder that another user made, as one can in /tmp.
func ownFolder(path string) (*os.Root, error) {
	made := os.Mkdir(path, 0o755)
	info, err := os.Lstat(path)
	if err != nil {
		return nil, made
	}
	if !info.IsDir() || int(owner(info).Uid) != os.Geteuid() {
		return nil, fmt.Errorf("%s is not a folder of this user's", path)
	}
	if err := os.Chmod(path, 0o755); err != nil { // whatever the umask
		return nil, err
	}
	return os.OpenRoot(path)
}

// write replaces the note whole, with one that those who may open the socket may read.
func (a *Attempt) write() error {
	socket, err := os.Stat(a.socket)
	if err != nil {
		return err
	}
	const draft = fileName + "~"
	_ = a.folder.Remove(draft) // a kill may have left one
	f, err := a.folder.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	mode := 0o600 | socket.Mode()&0o022<<1
	if f.Chown(-1, int(owner(socket).Gid)) != nil && mode&0o004 == 0 {
		mode = 0o600
	}
	err = errors.Join(unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}), json.NewEncoder(f).Encode(a.note), f.Chmod(mode))
	if err == nil {
		err = a.folder.Rename(draft, fileName)
	}
	if err != nil {
		f.Close()
		return err
	}
	if a.locked != nil {
		a.locked.Close()
	}
	a.locked = f
	return nil
}

// Read returns a socket's note. One left for an earlier socket of that name does not count.
func Read(socket string) (Note, error) {
	socket, err := filepath.EvalSymlinks(socket)
	if err != nil {
		return Note{}, err
	}
	path := filepath.Join(Folder(socket), fileName)
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return Note{}, err
	}
	defer f.Close()
	if err := checkOrigin(f, socket); err != nil {
		return Note{}, err
	}
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock); err != nil {
		return Note{}, err
	}
	note, err := parse(f, lock.Type != unix.F_UNLCK)
	if err != nil {
		return Note{}, err
	}
	// A daemon lets go of the lock once it has removed or replaced the note, too.
	opened, _ := f.Stat()
	if now, _ := os.Lstat(path); !os.SameFile(opened, now) {
		note.Starting, note.Failure = true, ""
	}
	return note, nil
}

func parse(r io.Reader, locked bool) (note Note, err error) {
	if err := json.NewDecoder(io.LimitReader(r, maxNote)).Decode(&note); err != nil {
		return Note{}, err
	}
	note.Starting = locked && !note.Ended
	if !note.Starting && (!note.Ended || note.Failure == "") {
		note.Failure = cutShort
	}
	return note, nil
}

func checkOrigin(f *os.File, socket string) error {
	note, errNote := f.Stat()
	listener, errSocket := os.Stat(socket)
	parent, errParent := os.Stat(filepath.Dir(socket))
	if err := errors.Join(errNote, errSocket, errParent); err != nil {
		return err
	}
	author := owner(note).Uid
	stranger := parent.Mode()&0o002 != 0 && author != 0 && author != owner(listener).Uid && int(author) != os.Geteuid()
	if stranger || !note.Mode().IsRegular() || note.ModTime().Before(listener.ModTime()) {
		return fs.ErrNotExist
	}
	return nil
}

func owner(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }
