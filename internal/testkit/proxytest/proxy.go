// Package proxytest runs real nginx, HAProxy, Apache and stunnel on loopback,
// from the examples in configs/proxies, and makes TLS handshakes with them. Tests,
// benchmarks and the demo use it. Start at [Start].
package proxytest

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Options say what to start. Paths are absolute.
type Options struct {
	// Snippet is a file in configs/proxies whose name starts with nginx-,
	// haproxy-, apache- or stunnel-.
	Snippet  string
	Identity Identity
	Lib      string // the folder that holds engines-3 and ossl-modules
	Socket   string // the daemon's; WorkerUser must be able to open it

	// OpenSSLConf is a file in configs/proxies to use as OPENSSL_CONF. Without
	// one, that names an empty file.
	OpenSSLConf string
	// Edit and EditOpenSSLConf change the two snippets before use.
	Edit, EditOpenSSLConf func(string) string

	Env     []string // further NAME=value settings
	Workers int      // processes, or HAProxy's threads; 1 by default
	Binary  string   // in place of the system's
	Addr    string   // in place of a free port on 127.0.0.1
	Jail    string   // the folder for a snippet with chroot
}

// A Proxy is a running program. Its methods are for one goroutine at a time;
// its [Client] is for any number.
type Proxy struct {
	Addr       string
	Dir        string // temporary; Stop removes it
	ConfigFile string

	program   program
	log       string
	trust     []*x509.Certificate
	resources []io.Closer
	process   *os.Process
	exited    chan struct{}
	exit      error // set before exited is closed
}

// Start returns once the proxy is listening. If it does not start, the error
// holds its log. ctx bounds only the start: call [Proxy.Stop].
func Start(ctx context.Context, o Options) (*Proxy, error) {
	name, _, _ := strings.Cut(o.Snippet, "-")
	program, ok := programs[name]
	if !ok {
		return nil, fmt.Errorf("the snippet %q is not named after a known program", o.Snippet)
	}
	dir, err := os.MkdirTemp("", "p11accel-"+name)
	if err != nil {
		return nil, err
	}
	p := &Proxy{Dir: dir, ConfigFile: filepath.Join(dir, o.Snippet), program: program, log: filepath.Join(dir, "log")}
	if err = p.build(o); err == nil {
		err = p.launch(ctx, o)
	}
	if err != nil {
		_ = p.Stop()
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	return p, nil
}

func (p *Proxy) launch(ctx context.Context, o Options) (err error) {
	if o.Binary == "" {
		if o.Binary, err = p.program.find(); err != nil {
			return err
		}
	}
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(o.Binary, p.program.args(p.Dir, p.ConfigFile)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.Dir, log, log
	// Apache signals its whole process group when it stops.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	if cmd.Env, err = p.environment(o); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.process, p.exited = cmd.Process, make(chan struct{})
	go func() {
		p.exit = cmd.Wait()
		close(p.exited)
	}()
	return p.await(ctx, func() bool { return p.loads() > 0 && p.reloadable() && p.listening() })
}

func (p *Proxy) loads() int { return strings.Count(p.Log(), p.program.ready) }

// reloadable reports whether the master has a handler for its reload signal.
// HAProxy ignores that signal until a moment after it says that it is ready.
func (p *Proxy) reloadable() bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	_, rest, _ := strings.Cut(string(status), "SigCgt:")
	var caught uint64
	_, err := fmt.Sscanf(rest, "%x", &caught)
	return err == nil && caught&(1<<(p.program.reload-1)) != 0
}

func (p *Proxy) listening() bool {
	conn, err := net.DialTimeout("tcp", p.Addr, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func (p *Proxy) await(ctx context.Context, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !done() {
		select {
		case <-p.exited:
			return fmt.Errorf("the program exited; its log:\n%s", p.Log())
		case <-ctx.Done():
			return fmt.Errorf("%w; the program's log:\n%s", ctx.Err(), p.Log())
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// Client returns a client that trusts every certificate the proxy has been given.
func (p *Proxy) Client() Client { return Client{Addr: p.Addr, Trust: slices.Clone(p.trust)} }

// Reload has the proxy read its configuration and keys again, and waits until it
// has. Old workers may still be finishing.
func (p *Proxy) Reload(ctx context.Context) error {
	before := p.loads()
	if err := p.process.Signal(p.program.reload); err != nil {
		return err
	}
	return p.await(ctx, func() bool { return p.loads() > before && p.reloadable() })
}

// Log returns all that the proxy has logged.
func (p *Proxy) Log() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

// PID returns the id of the master process.
func (p *Proxy) PID() int { return p.process.Pid }

// Workers returns the ids of the master's children. stunnel has none.
func (p *Proxy) Workers() []int {
	var workers []int
	parent := strconv.Itoa(p.PID())
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "stat"))
		// The state and the parent follow the command, which may hold any character.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) > 1 && fields[0] != "Z" && fields[1] == parent {
			workers = append(workers, pid)
		}
	}
	return workers
}

// Descriptors counts a process's open descriptors.
func Descriptors(pid int) (int, error) {
	path := fmt.Sprintf("/proc/%d/fd", pid)
	entries, err := os.ReadDir(path)
	if errors.Is(err, os.ErrPermission) {
		// Since Linux 6.2, the folder's size gives the count to those who may not list it.
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			return int(info.Size()), nil
		}
	}
	return len(entries), err
}

// Stop ends the proxy and removes its folder. It reports a proxy that had
// already exited, or had to be killed. Further calls do nothing.
func (p *Proxy) Stop() error {
	var err error
	if p.process != nil {
		err = p.terminate()
	}
	for _, resource := range p.resources {
		_ = resource.Close()
	}
	p.process, p.resources = nil, nil
	return errors.Join(err, os.RemoveAll(p.Dir))
}

func (p *Proxy) terminate() error {
	select {
	case <-p.exited:
		return errors.Join(fmt.Errorf("the program had exited; its log:\n%s", p.Log()), p.exit)
	default:
	}
	_ = p.process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
		return nil
	case <-time.After(patience):
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL)
		<-p.exited
		return fmt.Errorf("the program ignored SIGTERM; its log:\n%s", p.Log())
	}
}
