package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc"
)

// sockets is where the daemon listens.
type sockets struct {
	mu     sync.Mutex
	open   []*socket
	closed bool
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
		s.open = append(s.open, &socket{Listener: config.Listener{Path: l.Addr().String()}, listener: listener})
	}
	return nil
}

// prepare opens the sockets that config adds. Nothing is accepted or closed
// until the result is passed to commit.
func (s *sockets) prepare(cfg *config.Config) (next []*socket, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next = slices.DeleteFunc(slices.Clone(s.open), func(old *socket) bool { return old.file != nil })
	wanted := cfg.Listeners
	if cfg.Socket != "" || len(next) == 0 {
		main := config.Listener{Path: cmp.Or(cfg.Socket, ipc.DefaultSocket), Mode: cfg.SocketMode, Group: cfg.SocketGroup}
		wanted = append([]config.Listener{main}, wanted...)
	}
	for _, want := range wanted {
		samePath := func(other *socket) bool { return other.Path == want.Path }
		if slices.ContainsFunc(next, samePath) {
			continue
		}
		var opened *socket
		if i := slices.IndexFunc(s.open, samePath); i >= 0 && s.open[i].inPlace() {
			opened, err = s.open[i], s.open[i].permit(want, want.Path)
		} else {
			opened, err = listen(want)
		}
		if err != nil {
			closeExcept(next, s.open)
			return nil, err
		}
		next = append(next, opened)
	}
	return next, nil
}

// commit serves next, and closes the rest. Connections outlive their listener.
func (s *sockets) commit(next []*socket, serve func(*net.UnixListener)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		closeExcept(next, nil)
		return
	}
	closeExcept(s.open, next)
	s.open = next
	for _, one := range next {
		if !one.serving {
			one.serving = true
			go serve(one.listener)
		}
	}
}

func (s *sockets) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	closeExcept(s.open, nil)
	s.closed = true
}

func (s *sockets) paths() (paths []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.open {
		// Whoever reads this may be in another folder.
		path, err := filepath.Abs(one.Path)
		if err != nil || strings.HasPrefix(one.Path, "@") {
			path = one.Path
		}
		paths = append(paths, path)
	}
	return paths
}

func closeExcept(all, keep []*socket) {
	for _, one := range all {
		if slices.Contains(keep, one) {
			continue
		}
		if one.inPlace() {
			os.Remove(one.Path)
		}
		one.listener.Close()
	}
}
