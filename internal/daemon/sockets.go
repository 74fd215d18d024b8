package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc"
)

// sockets is where the daemon listens.
type sockets struct {
	mu       sync.Mutex
	open     []*socket
	serve    func(*net.UnixListener)
	closed   bool
	changing bool // between prepare and commit or abandon
	// seen is for status, which must not wait for a file system.
	seen atomic.Pointer[socketsSeen]
}

// inherit takes the sockets that systemd passed.
func (s *sockets) inherit() error {
	listeners, err := activation.Listeners()
	if err != nil {
		return fmt.Errorf("socket activation: %w", err)
	}
	for _, l := range listeners {
		listener, ok := l.(*net.UnixListener)
		if !ok || l.Addr().Network() != "unix" {
			return errors.New("socket activation passed something other than a Unix stream socket: use ListenStream=/PATH and Accept=no")
		}
		one := &socket{Listener: config.Listener{Path: l.Addr().String()}, listener: listener, inherited: true}
		if info, err := os.Lstat(one.Path); err == nil && info.Mode().Type() == fs.ModeSocket {
			one.file, one.Mode, one.Group = info, info.Mode().Perm(), fmt.Sprint(info.Sys().(*syscall.Stat_t).Gid)
		}
		// Several units pass their sockets in no fixed order, and the first is the daemon's name.
		if one.Path == ipc.DefaultSocket {
			s.open = slices.Insert(s.open, 0, one)
		} else {
			s.open = append(s.open, one)
		}
	}
	s.publish()
	return nil
}

// inherited is called with s.mu held.
func (s *sockets) inherited() []*socket {
	return slices.DeleteFunc(slices.Clone(s.open), func(one *socket) bool { return !one.inherited })
}

// wanted lists the sockets that the daemon is to make itself.
func (s *sockets) wanted(cfg *config.Config) []config.Listener {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cfg.Socket == "" && len(s.inherited()) > 0 {
		return cfg.Listeners
	}
	main := config.Listener{Path: cmp.Or(cfg.Socket, ipc.DefaultSocket), Mode: cfg.SocketMode, Group: cfg.SocketGroup}
	return append([]config.Listener{main}, cfg.Listeners...)
}

// main returns the path by which people know this daemon.
func (s *sockets) main(cfg *config.Config) string {
	if paths := s.paths(); cfg.Socket == "" && len(paths) > 0 {
		return paths[0]
	}
	return absolute(cmp.Or(cfg.Socket, ipc.DefaultSocket))
}

// prepare opens the sockets that are not open yet, and changes no other. Its
// result is for commit or abandon, even with an error.
func (s *sockets) prepare(wanted []config.Listener) (next []*socket, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next, s.changing = s.inherited(), true
	for _, want := range wanted {
		if slices.ContainsFunc(next, at(want.Path)) {
			continue
		}
		if i := slices.IndexFunc(s.open, at(want.Path)); i >= 0 && s.open[i].inPlace() {
			next = append(next, s.open[i])
			continue
		}
		opened, err := listen(want)
		if err != nil {
			return next, err
		}
		next = append(next, opened)
	}
	return next, nil
}

func at(path string) func(*socket) bool { return func(s *socket) bool { return s.Path == path } }

// permit gives every prepared socket its wanted group and mode, or leaves all as they were.
func (s *sockets) permit(next []*socket, wanted []config.Listener) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var changes []permission
	for _, one := range next {
		i := slices.IndexFunc(wanted, func(want config.Listener) bool { return want.Path == one.Path })
		if !one.inherited && (wanted[i] != one.Listener || one.narrowed() != nil) {
			changes = append(changes, permission{socket: one, want: wanted[i], path: one.Path})
		}
	}
	return permit(changes...)
}

// abandon closes the sockets that prepare opened.
func (s *sockets) abandon(next []*socket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	closeExcept(next, s.open)
	s.changing = false
}

// commit keeps next, and closes the rest. Connections outlive their listener.
func (s *sockets) commit(next []*socket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		closeExcept(next, nil)
		return
	}
	closeExcept(s.open, next)
	s.open, s.changing = next, false
	for _, one := range next {
		if one.inPlace() {
			one.trouble = nil
		}
	}
	s.publish()
	s.serveNew()
}

func (s *sockets) serveNew() {
	for _, one := range s.open {
		if !one.serving {
			one.serving = true
			go s.serve(one.listener)
		}
	}
}

func (s *sockets) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	closeExcept(s.open, nil)
	s.closed = true
}

type socketsSeen struct {
	paths, problems []string
}

// publish is called with s.mu held.
func (s *sockets) publish() {
	var seen socketsSeen
	for _, one := range s.open {
		if seen.paths = append(seen.paths, absolute(one.Path)); one.trouble != nil {
			seen.problems = append(seen.problems, one.trouble.Error())
		}
	}
	s.seen.Store(&seen)
}

func (s *sockets) paths() []string { return s.seen.Load().paths }

// health says which sockets no longer lead here, and whether any does.
func (s *sockets) health() (problems []string, reachable bool) {
	seen := s.seen.Load()
	return seen.problems, len(seen.problems) < len(seen.paths)
}

// repair makes each socket again that has been removed. It takes no path from another daemon.
func (s *sockets) repair(log hclog.Logger) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.open {
		if s.closed || s.changing || one.file == nil {
			continue
		}
		var trouble error
		if one.inPlace() {
			trouble = one.narrowed()
		} else if trouble = one.remake(); trouble == nil {
			log.Warn("a socket had been removed, and is back", "socket", one.Path)
			s.serveNew()
		}
		if trouble != nil && one.trouble == nil {
			log.Error("degraded", "problem", trouble.Error())
		}
		if trouble != nil || one.trouble != nil {
			one.trouble = trouble
			s.publish()
		}
	}
}

// absolute is for a reader who may be in another folder.
func absolute(socket string) string {
	path, err := filepath.Abs(socket)
	if err != nil || strings.HasPrefix(socket, "@") {
		return socket
	}
	return path
}

func closeExcept(all, keep []*socket) {
	for _, one := range all {
		if slices.Contains(keep, one) {
			continue
		}
		if !one.inherited && one.inPlace() {
			os.Remove(one.Path)
		}
		one.listener.Close()
	}
}
