package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc"
)

// A socket is one place where the daemon listens, and its file.
type socket struct {
	config.Listener
	listener *net.UnixListener
	file     fs.FileInfo // nil if systemd owns the socket
	serving  bool
}

// inPlace reports whether the path still leads to this socket, and not to a successor's.
func (s *socket) inPlace() bool {
	now, err := os.Lstat(s.Path)
	return err == nil && s.file != nil && os.SameFile(now, s.file)
}

func listen(want config.Listener) (*socket, error) {
	if err := ipc.CheckSocketPath(want.Path); err != nil {
		return nil, err
	}
	folder := filepath.Dir(want.Path)
	if err := makeReachable(folder); err != nil {
		return nil, fmt.Errorf("cannot make the folder for socket %s: %w; choose another place with --socket", want.Path, err)
	}
	defer lockFolder(folder)()
	if err := clearStale(want.Path); err != nil {
		return nil, err
	}
	// Clients take "permission denied" as final, so the socket appears only once it is right.
	draft := want.Path + "~"
	if ipc.CheckSocketPath(draft) != nil || clearStale(draft) != nil {
		draft = want.Path
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: draft, Net: "unix"})
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w; choose another place with --socket", want.Path, errors.Unwrap(err))
	}
	s := &socket{listener: listener}
	if err = s.permit(want, draft); err == nil {
		err = unix.Rename(draft, want.Path)
	}
	if err == nil {
		s.file, err = os.Lstat(want.Path)
	}
	if err != nil {
		listener.Close()
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return s, nil
}

// makeReachable makes missing folders that anyone may enter, whatever the
// umask: the socket's own mode decides who connects.
func makeReachable(folder string) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeReachable(filepath.Dir(folder)); err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	return os.Chmod(folder, 0o755)
}

// permit gives the socket, now at path, want's group and mode.
func (s *socket) permit(want config.Listener, path string) error {
	if want == s.Listener {
		return nil
	}
	if want.Group != "" || s.Group != "" {
		gid, err := groupID(cmp.Or(want.Group, fmt.Sprint(os.Getegid())))
		if err != nil {
			return fmt.Errorf("socket %s: %w", want.Path, err)
		}
		if err := unix.Lchown(path, -1, int(gid)); err != nil {
			return fmt.Errorf("cannot give socket %s to group %s: %w; make the daemon's user a member of it", want.Path, want.Group, err)
		}
	}
	s.Listener = want
	return os.Chmod(path, want.Mode)
}

// lockFolder keeps two daemons that start together from both finding one
// socket stale. Anyone can hold a folder's lock, so it waits only briefly.
func lockFolder(folder string) (unlock func()) {
	f, err := os.Open(folder)
	if err != nil {
		return func() {}
	}
	for range 100 {
		if !errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return func() { f.Close() }
}

// clearStale removes a socket that a killed daemon left, and nothing else.
func clearStale(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket: move it, or choose another place with --socket", path)
	}
	conn, err := net.Dial("unix", path)
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(path)
	case err == nil:
		conn.Close()
	case !errors.Is(err, unix.EAGAIN):
		return fmt.Errorf("cannot tell whether a daemon listens on %s: %w", path, errors.Unwrap(err))
	}
	return fmt.Errorf("a daemon is already listening on %s: stop it, or choose another place with --socket", path)
}
