// Package hosttest boots Debian 12 under its own systemd, in a container with
// no network but its loopback. nginx, HAProxy, Apache, stunnel, certbot, lego and
// Pebble are installed as Debian ships them, and none is started. Whatever a
// host writes is kept in memory and goes with it. Start at [Boot]; by hand, use
// `go run ./internal/tools/host`.
package hosttest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// ErrNoPrivilege means that this process may not make a container.
var ErrNoPrivilege = errors.New("booting a host takes root, and the right to make namespaces and cgroups")

// patience outlasts a boot on a loaded machine.
const patience = 3 * time.Minute

// A Host is a booted container.
type Host struct {
	// PID is that of its systemd, as seen from outside.
	PID int

	nspawn  *exec.Cmd
	ended   chan struct{}
	console string // the file that holds its output
	cgroups cgroups
}

// Boot starts a host, and waits until it is up. Each of the folders appears in
// it, read-only, at its key. The first call in a checkout downloads the root.
func Boot(ctx context.Context, folders map[string]string) (_ *Host, err error) {
	if err := exec.Command("unshare", "--mount", "--pid", "--net", "--fork", "true").Run(); err != nil || os.Geteuid() != 0 {
		return nil, ErrNoPrivilege
	}
	h := &Host{ended: make(chan struct{})}
	defer func() {
		if err != nil {
			err = errors.Join(err, h.Close())
		}
	}()
	if err := h.cgroups.create(); err != nil {
		return nil, err
	}
	build, err := daemontest.Make("debian-root")
	if err != nil {
		return nil, err
	}
	if err := h.start(filepath.Join(build, "debian", "root"), folders); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !h.isUp() {
		select {
		case <-h.ended:
			err = errors.New("systemd-nspawn ended")
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(100 * time.Millisecond):
			continue
		}
		console, _ := os.ReadFile(h.console)
		return nil, fmt.Errorf("the host did not boot: %w\n%s", err, console)
	}
	return h, nil
}

func (h *Host) start(root string, folders map[string]string) error {
	console, err := os.CreateTemp("", "p11accel-host-*.log")
	if err != nil {
		return err
	}
	defer console.Close()
	h.console = console.Name()

	// The shell moves itself to the host's cgroups. systemd-nspawn gets a /run of its own, for what it would leave there.
	const enter = `for list in $CGROUP_LISTS; do echo $$ >"$list"; done; mount -t tmpfs run /run; exec "$@"`
	args := []string{
		"--mount", "sh", "-ec", enter, "sh", "systemd-nspawn", "--quiet", "--boot", "--directory=" + root, "--volatile=overlay",
		"--machine=debian", "--private-network", "--register=no", "--keep-unit", "--link-journal=no", "--resolv-conf=off",
		"--timezone=off", "--settings=no", "--console=read-only",
	}
	for inside, outside := range folders {
		args = append(args, "--bind-ro="+outside+":"+inside)
	}
	cmd := exec.Command("unshare", args...)
	cmd.Env = []string{path, "SYSTEMD_NSPAWN_LOCK=0", "CGROUP_LISTS=" + strings.Join(h.cgroups.lists(), " ")}
	cmd.Stdout, cmd.Stderr = console, console
	// SIGTERM shuts the host down, also if the test is killed.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	h.nspawn = cmd
	go func() {
		_ = cmd.Wait() // Boot reports an early end, and Close causes a late one
		close(h.ended)
	}()
	return nil
}

// isUp also finds the host's systemd. A unit that needs real hardware may have failed.
func (h *Host) isUp() bool {
	children, _ := exec.Command("pgrep", "--parent", strconv.Itoa(h.nspawn.Process.Pid), "--exact", "systemd").Output()
	if h.PID, _ = strconv.Atoi(strings.TrimSpace(string(children))); h.PID == 0 {
		return false
	}
	state := strings.TrimSpace(h.Run("systemctl is-system-running").Stdout)
	return state == "running" || state == "degraded"
}

// Close ends every process of the host, and forgets what it wrote.
func (h *Host) Close() error {
	if h.nspawn != nil {
		select {
		case <-h.ended:
		default:
			if h.PID != 0 {
				_ = syscall.Kill(h.PID, syscall.SIGKILL) // the kernel ends the rest
			} else {
				_ = h.nspawn.Process.Signal(syscall.SIGTERM)
			}
			<-h.ended
		}
	}
	if h.console != "" {
		os.Remove(h.console)
	}
	return h.cgroups.remove()
}
