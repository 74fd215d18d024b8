package proxyrun

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
)

const nginxMaster = "nginx: master process "

func isNginxMaster(pid int) bool { return strings.HasPrefix(procFile(pid, "cmdline"), nginxMaster) }

// Binary returns the path of the program, or "" if it is not installed.
func Binary(program proxyconf.Program) string { return installed(program) }

// ReplacesItself reports whether [Service.Replace] keeps the running proxy's connections.
func (s *Service) ReplacesItself() bool {
	switch s.Program {
	case proxyconf.HAProxy: // whose master runs its own program again at each reload
		return s.PID != 0 && s.masterWorker()
	case proxyconf.Nginx: // whose successor is run without a search of PATH, and without the environment
		matters := func(setting string) bool {
			return slices.ContainsFunc([]string{"OPENSSL_", "P11ACCEL_", "LD_"}, func(prefix string) bool { return strings.HasPrefix(setting, prefix) })
		}
		// It ignores the signal while the master before it is still finishing connections.
		if p, _ := readProcess(s.PID); isNginxMaster(p.parent) {
			return false
		}
		title := procFile(s.PID, "cmdline")
		// In the foreground, the old master is the very process that its supervisor waits for.
		if c, err := s.Read(); err == nil && c.Directives.In("").Value("daemon") == "off" {
			return false
		}
		return strings.HasPrefix(title, nginxMaster+"/") && !strings.Contains(title, "daemon off") && (s.Unit == "" || !slices.ContainsFunc(s.Env, matters))
	}
	return false
}

// Replace gives a running proxy a new master process, which loads OpenSSL's
// configuration and libraries afresh. It restarts one that has no gentler way.
func (s *Service) Replace(ctx context.Context) error {
	switch {
	case !s.ReplacesItself():
		return s.Restart(ctx)
	case s.Program == proxyconf.HAProxy:
		old := s.Workers()
		err := s.Reload(ctx)
		if err == nil {
			awaitEnd(ctx, old...)
		}
		return err
	}
	// This is nginx's upgrade of its binary. The old master is told to go only once the new one has workers.
	if err := syscall.Kill(s.PID, syscall.SIGUSR2); err != nil {
		return fmt.Errorf("signalling %s: %w", s, err)
	}
	ctx, cancel := context.WithTimeout(ctx, reloadPatience)
	defer cancel()
	for {
		for _, pid := range s.Workers() {
			if next := (&Service{PID: pid}); isNginxMaster(pid) && len(next.Workers()) > 0 {
				old := s.PID
				s.PID = pid
				if err := syscall.Kill(old, syscall.SIGQUIT); err != nil {
					return fmt.Errorf("signalling nginx's old master: %w", err)
				}
				awaitEnd(ctx, old)
				return nil
			}
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s started no new master: see %s", s, s.log())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// awaitEnd waits a little for old processes to finish their handshakes. Long connections may keep them, and do no harm.
func awaitEnd(ctx context.Context, pids ...int) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, pid := range pids {
		for _, alive := readProcess(pid); alive && ctx.Err() == nil; _, alive = readProcess(pid) {
			time.Sleep(20 * time.Millisecond)
		}
	}
}
