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
	"github.com/p11accel/p11accel/internal/daemon/state"
	"github.com/p11accel/p11accel/ipc"
)

// A socket is one place where the daemon listens, and its file.
type socket struct {
	config.Listener
	listener  *net.UnixListener
	file      fs.FileInfo // nil if its path cannot be seen from here
	inherited bool        // systemd owns it
	trouble   error       // why callers cannot reach it as configured
	serving   bool
}

// inPlace reports whether the path still leads to this socket, and not to a successor's.
func (s *socket) inPlace() bool {
	now, err := os.Lstat(s.Path)
	return err == nil && s.file != nil && os.SameFile(now, s.file)
}

// narrowed says how someone has taken away access that the configuration gives. Widening it is their business.
func (s *socket) narrowed() error {
	now, err := os.Lstat(s.Path)
	if s.inherited || err != nil || s.Mode&^now.Mode()&0o222 == 0 {
		return nil //nolint:nilerr // a socket that is gone is made again
	}
	return fmt.Errorf("socket %s has the mode %#o instead of %#o, which locks callers out: reload the daemon to put it back", s.Path, now.Mode().Perm(), s.Mode)
}

// remake gives s a new file and listener. Connections outlive the old one.
func (s *socket) remake() error {
	made, err := listen(s.Listener)
	if err != nil && s.inherited {
		err = fmt.Errorf("%w; or run `systemctl restart p11accel.socket`", err)
	}
	if err != nil {
		return fmt.Errorf("a socket was removed, and cannot be made again: %w", err)
	}
	s.listener.Close()
	s.listener, s.file, s.serving = made.listener, made.file, false
	return nil
}

func listen(want config.Listener) (*socket, error) {
	if err := ipc.CheckSocketPath(want.Path); err != nil {
		return nil, err
	}
	folder := filepath.Dir(want.Path)
	if err := state.MakeReachable(folder); err != nil {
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
	if err = permit(permission{s, want, draft}); err == nil {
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

// A permission is the group and mode that a socket, now at path, is to get.
type permission struct {
	socket *socket
	want   config.Listener
	path   string
}

// permit makes all the changes or none. Groups come first, since they may be
// refused, so that a change that fails has never widened a mode.
func permit(changes ...permission) (err error) {
	for _, c := range changes {
		var was unix.Stat_t
		if err := unix.Lstat(c.path, &was); err != nil {
			return fmt.Errorf("socket %s: %w", c.want.Path, err)
		}
		defer func() {
			if err != nil { // it was so a moment ago, so it can be again
				_, _ = unix.Lchown(c.path, -1, int(was.Gid)), unix.Chmod(c.path, was.Mode&0o777)
			}
		}()
	}
	gids := make([]int, len(changes))
	for i, c := range changes {
		if gids[i], err = c.group(); err != nil {
			return fmt.Errorf("socket %s: %w", c.want.Path, err)
		}
	}
	for i, c := range changes {
		if err := unix.Lchown(c.path, -1, gids[i]); err != nil {
			return fmt.Errorf("cannot give socket %s to group %s: %w; make the daemon's user a member of it", c.want.Path, c.want.Group, err)
		}
	}
	for _, c := range changes {
		if err := os.Chmod(c.path, c.want.Mode); err != nil {
			return err
		}
	}
	for _, c := range changes {
		c.socket.Listener = c.want
	}
	return nil
}

// group is -1 if the socket is to keep the one that it was made with.
func (c permission) group() (int, error) {
	if c.want.Group == "" && c.socket.Group == "" {
		return -1, nil
	}
	gid, err := config.GroupID(cmp.Or(c.want.Group, fmt.Sprint(os.Getegid())))
	return int(gid), err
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
