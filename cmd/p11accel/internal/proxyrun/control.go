package proxyrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
)

// patience bounds a test, a reload or a restart, any of which may load thousands of keys.
const patience = 2 * time.Minute

// reloadPatience is how long a proxy gets to start new workers once it is told to.
const reloadPatience = 45 * time.Second

// ErrByHand says that only whoever started the proxy knows how to start it again.
var ErrByHand = errors.New("systemd does not run it, so restart it as you usually do")

// ErrNotInstalled says that there is no program to test with.
var ErrNotInstalled = errors.New("it is not installed")

// Test runs the proxy's own test of its configuration, in the service's
// environment. The error has what it printed. nginx and HAProxy load their
// keys for it; Apache does not, and stunnel has no test.
func (s *Service) Test(ctx context.Context) error {
	var args, kept []string
	switch s.Program {
	case proxyconf.Nginx:
		args, kept = []string{"-t", "-q", "-c", s.Configs[0]}, []string{"-p", "-g", "-e"}
	case proxyconf.Apache:
		args, kept = []string{"-t", "-f", s.Configs[0]}, []string{"-d", "-D", "-C", "-c"}
		args = append(args, slices.DeleteFunc(slices.Clone(s.Args), func(arg string) bool { return len(arg) <= 2 || !strings.HasPrefix(arg, "-D") })...)
	case proxyconf.HAProxy:
		args, kept = []string{"-c"}, []string{"-L", "-C"}
		if s.masterWorker() {
			args = append(args, "-W") // which a `program` section needs
		}
		for _, path := range s.Configs {
			args = append(args, "-f", path)
		}
	case proxyconf.Stunnel:
		return nil
	}
	if s.Binary == "" {
		return fmt.Errorf("%s: %w", s.Program, ErrNotInstalled)
	}
	for _, flag := range kept {
		for _, value := range options(s.Args, flag) {
			args = append(args, flag, value)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, s.Binary, args...)
	// With these, HAProxy would take itself for the running master, and nginx for its successor.
	cmd.Env = slices.DeleteFunc(append([]string{}, s.Env...), func(setting string) bool {
		return strings.HasPrefix(setting, "HAPROXY_") || strings.HasPrefix(setting, "NGINX=") || strings.HasPrefix(setting, "NOTIFY_SOCKET=")
	})
	cmd.Dir, cmd.WaitDelay = s.Dir, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // so that it cannot ask the terminal for a passphrase
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("`%s %s` failed: %s", s.Binary, strings.Join(args, " "), cmp.Or(strings.TrimSpace(string(out)), err.Error()))
	}
	return nil
}

func (s *Service) masterWorker() bool {
	return slices.Contains(s.Args, "-W") || slices.Contains(s.Args, "-Ws") || len(s.Workers()) > 0
}

// Reload has a running proxy read its configuration and keys again, and waits
// for its new workers. It does nothing to one that is stopped.
//
// stunnel is restarted: it would reload as its unprivileged user and inside its chroot, where it seldom can.
func (s *Service) Reload(ctx context.Context) error {
	switch {
	case s.PID == 0:
		return nil
	case s.Program == proxyconf.Stunnel:
		return s.Restart(ctx)
	}
	s.awaitHandler(ctx)
	old := s.Workers()
	var err error
	if u, _ := readUnit(ctx, s.Unit); u.reloads {
		_, err = systemctl(ctx, "reload", "--", s.Unit)
	} else if s.Program == proxyconf.HAProxy && !s.masterWorker() {
		return s.Restart(ctx)
	} else {
		err = syscall.Kill(s.PID, map[proxyconf.Program]syscall.Signal{
			proxyconf.Nginx: syscall.SIGHUP, proxyconf.HAProxy: syscall.SIGUSR2, proxyconf.Apache: syscall.SIGUSR1,
		}[s.Program])
	}
	if err != nil {
		return fmt.Errorf("reloading %s: %w", s, err)
	}
	ctx, cancel := context.WithTimeout(ctx, reloadPatience)
	defer cancel()
	for !slices.ContainsFunc(s.Workers(), func(pid int) bool { return !slices.Contains(old, pid) }) {
		if _, alive := readProcess(s.PID); !alive {
			return fmt.Errorf("%s ended when it was reloaded: see %s", s, s.log())
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s started no new worker after its reload: see %s", s, s.log())
		case <-time.After(50 * time.Millisecond):
		}
	}
	s.awaitHandler(ctx)
	return nil
}

var caughtSignals = regexp.MustCompile(`(?m)^SigCgt:\s+([0-9a-f]+)`)

// awaitHandler waits out the moment after each start and reload in which HAProxy's master ignores the signal to reload.
func (s *Service) awaitHandler(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for s.Program == proxyconf.HAProxy && ctx.Err() == nil {
		match := caughtSignals.FindStringSubmatch(procFile(s.PID, "status"))
		if match == nil {
			return
		}
		if caught, _ := strconv.ParseUint(match[1], 16, 64); caught&(1<<(syscall.SIGUSR2-1)) != 0 || !s.masterWorker() {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (s *Service) log() string {
	if s.Unit != "" {
		return "its error log and `journalctl -u " + s.Unit + "`"
	}
	return "its error log"
}

// Restart stops a running proxy and starts it again, which only systemd can be asked to do. It does nothing to one that is stopped.
func (s *Service) Restart(ctx context.Context) error {
	switch {
	case s.PID == 0:
		return nil
	case s.Unit == "":
		return fmt.Errorf("%s: %w", s, ErrByHand)
	}
	if _, err := systemctl(ctx, "restart", "--", s.Unit); err != nil {
		return err
	}
	// Some units count as started before their process has read its configuration.
	ctx, cancel := context.WithTimeout(ctx, reloadPatience)
	defer cancel()
	for seen := 0; ; {
		select {
		case <-ctx.Done():
			s.PID = 0
			return fmt.Errorf("%s is not running after its restart: see %s", s, s.log())
		case <-time.After(300 * time.Millisecond):
		}
		pid := Find(ctx, s.Program, s.Configs[0]).PID
		if pid != 0 && pid == seen {
			s.PID = pid
			return nil
		}
		seen = pid
	}
}
