// Package daemontest runs the real daemon for tests, benchmarks and the demo.
// Start at [Start], or in a test at [New].
package daemontest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// patience bounds every wait. It is long because machines are sometimes busy.
const patience = 60 * time.Second

// What the daemon logs when a reload has ended.
const (
	reloadDone   = "configuration reloaded"
	reloadFailed = "reload failed"
)

// Options say what to start. The zero value is a daemon with one provider, cpu.
type Options struct {
	// Config is YAML, in which $DIR stands for the daemon's folder. Relative
	// paths start there too. Unless it says otherwise, every user may open the socket.
	Config string
	// Files are written to the daemon's folder, for its user alone.
	Files map[string][]byte
	// Env holds further NAME=value settings for the daemon and its commands.
	Env []string
	// Binary stands in for the checkout's own.
	Binary string
}

// A Daemon is `p11accel serve` in a temporary folder. The methods that start,
// signal or stop it are for one goroutine at a time; the rest are for any number.
type Daemon struct {
	Dir        string // short, and open to other users
	Socket     string
	ConfigFile string
	StateDir   string
	Binary     string

	env     []string
	logFile string
	process *os.Process   // nil while stopped
	exited  chan struct{} // closed once exit is set
	exit    error
}

// Start returns once the daemon answers. If it does not, the error holds its
// log. ctx bounds only the start: call [Daemon.Close].
func Start(ctx context.Context, o Options) (*Daemon, error) {
	d, err := Prepare(o)
	if err != nil {
		return nil, err
	}
	if err := d.Restart(ctx); err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

// Prepare makes the daemon's folder, and leaves starting it to [Daemon.Restart].
func Prepare(o Options) (d *Daemon, err error) {
	if o.Binary == "" {
		if o.Binary, err = Binary(); err != nil {
			return nil, err
		}
	}
	// A socket's path has at most 107 bytes, which TMPDIR may not leave room for.
	dir, err := os.MkdirTemp("/tmp", "p11accel")
	if err != nil {
		return nil, err
	}
	d = &Daemon{
		Dir:        dir,
		Socket:     filepath.Join(dir, "p11accel.sock"),
		ConfigFile: filepath.Join(dir, "p11accel.yaml"),
		StateDir:   filepath.Join(dir, "state"),
		Binary:     o.Binary,
		env:        o.Env,
		logFile:    filepath.Join(dir, "log"),
	}
	err = errors.Join(os.Chmod(dir, 0o755), d.Configure(o.Config))
	for name, content := range o.Files {
		err = errors.Join(err, d.WriteFile(name, content))
	}
	if err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

var setsMode = regexp.MustCompile(`(?m)^socket_mode:`)

// Configure replaces the configuration file, as [Options.Config] describes it.
// It takes effect at the next reload or restart.
func (d *Daemon) Configure(config string) error {
	if !setsMode.MatchString(config) {
		config += "\nsocket_mode: \"0666\"\n"
	}
	return d.WriteFile(filepath.Base(d.ConfigFile), []byte(strings.ReplaceAll(config, "$DIR", d.Dir)))
}

// WriteFile replaces a file in the daemon's folder in one step.
func (d *Daemon) WriteFile(name string, content []byte) error {
	path := filepath.Join(d.Dir, name)
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Restart stops the daemon if it is running, starts it with the same socket
// and state, and waits until it answers.
func (d *Daemon) Restart(ctx context.Context) error {
	if err := d.Stop(); err != nil {
		return err
	}
	log, err := os.OpenFile(d.logFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := d.Command("serve", "--config", d.ConfigFile)
	cmd.Stdout, cmd.Stderr = log, log
	// In a group of its own, a terminal's Ctrl-C leaves the order of stopping to the caller.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	d.process, d.exited = cmd.Process, make(chan struct{})
	go func() {
		d.exit = cmd.Wait()
		close(d.exited)
	}()
	if err := d.Await(ctx, func() bool { return d.Ping(ctx) == nil }); err != nil {
		d.Kill()
		return fmt.Errorf("starting the daemon: %w", err)
	}
	return nil
}

// Ping connects to the socket and asks for the status, which a daemon gives once it has quite started.
func (d *Daemon) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: d.Socket})
	if err != nil {
		return err
	}
	l, err := link.New(ctx, conn, "daemontest")
	if err != nil {
		return err
	}
	defer l.Close()
	_, err = control.Status.Call(ctx, l, control.None{})
	return err
}

// Await polls until done is true. It gives up, with the log, if the daemon
// exits, ctx ends or a minute passes.
func (d *Daemon) Await(ctx context.Context, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !done() {
		select {
		case <-d.exited:
			return errors.Join(d.withLog("the daemon exited"), d.exit)
		case <-ctx.Done():
			return errors.Join(d.withLog("gave up waiting"), ctx.Err())
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// Reload sends SIGHUP and waits for the daemon to log the outcome. If it keeps
// its old configuration, the error holds what it logged.
func (d *Daemon) Reload(ctx context.Context) error {
	before := len(d.Log())
	if err := d.Signal(syscall.SIGHUP); err != nil {
		return err
	}
	var since string
	if err := d.Await(ctx, func() bool {
		since = d.Log()[before:]
		return strings.Contains(since, reloadDone) || strings.Contains(since, reloadFailed)
	}); err != nil {
		return err
	}
	if strings.Contains(since, reloadFailed) {
		return errors.New(strings.TrimSpace(since))
	}
	return nil
}

// Signal signals the daemon, and not its workers.
func (d *Daemon) Signal(signal syscall.Signal) error {
	if d.process == nil {
		return os.ErrProcessDone
	}
	return d.process.Signal(signal)
}

// Kill sends SIGKILL and waits until the daemon is gone.
func (d *Daemon) Kill() {
	if d.process != nil {
		_ = d.process.Kill()
		<-d.exited
		d.process = nil
	}
}

// Stop sends SIGTERM and waits. It reports any exit but a clean one, and does
// nothing after an earlier Stop or Kill.
func (d *Daemon) Stop() error {
	if d.process == nil {
		return nil
	}
	defer d.Kill()
	_ = d.Signal(syscall.SIGTERM)
	select {
	case <-d.exited:
		if d.exit != nil {
			return errors.Join(d.withLog("the daemon did not exit cleanly"), d.exit)
		}
		return nil
	case <-time.After(patience):
		return d.withLog("the daemon ignored SIGTERM")
	}
}

// Close stops the daemon and removes its folder. It reports a data race that
// the daemon or a worker logged.
func (d *Daemon) Close() error {
	err := d.Stop()
	if err == nil && strings.Contains(d.Log(), "WARNING: DATA RACE") {
		err = d.withLog("the race detector found a race")
	}
	return errors.Join(err, os.RemoveAll(d.Dir))
}

// PID returns the daemon's process id, or zero while it is stopped.
func (d *Daemon) PID() int {
	if d.process == nil {
		return 0
	}
	return d.process.Pid
}

// Log returns all that the daemon has logged, across restarts.
func (d *Daemon) Log() string {
	text, _ := os.ReadFile(d.logFile)
	return string(text)
}

func (d *Daemon) withLog(what string) error { return fmt.Errorf("%s; its log:\n%s", what, d.Log()) }

// Command returns a p11accel command that is aimed at this daemon and runs in its folder.
func (d *Daemon) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(d.Binary, args...)
	cmd.Dir, cmd.Env = d.Dir, d.Environ()
	return cmd
}
