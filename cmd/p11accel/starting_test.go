package main

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/internal/startnote"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/link"
)

// A manager holds a daemon's socket, as systemd does.
type manager struct {
	*daemontest.Daemon
	t        *testing.T
	listener *net.UnixListener
	socket   *os.File
}

func newManager(t *testing.T, config string) *manager {
	t.Parallel()
	m := &manager{t: t}
	var err error
	m.Daemon, err = daemontest.Prepare(daemontest.Options{Config: config})
	m.check(err)
	t.Cleanup(func() { m.check(m.Close()) })
	m.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: m.Socket, Net: "unix"})
	m.check(err)
	m.listener.SetUnlinkOnClose(false)
	m.socket, err = m.listener.File()
	m.check(err)
	t.Cleanup(m.letGo)
	return m
}

func (m *manager) letGo() {
	m.listener.Close()
	m.socket.Close()
}

func (m *manager) check(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *manager) activate() *exec.Cmd {
	cmd := exec.CommandContext(m.t.Context(), "sh", "-c", `LISTEN_FDS=1 LISTEN_PID=$$ exec "$@"`, "sh", m.Binary, "serve", "--config", m.ConfigFile)
	cmd.Env, cmd.ExtraFiles = m.Environ(), []*os.File{m.socket}
	m.check(cmd.Start())
	m.t.Cleanup(func() { _ = cmd.Wait() })
	return cmd
}

func (m *manager) expect(command string, code int, wanted ...string) {
	m.t.Helper()
	r := m.Run(strings.Fields(command)...)
	for _, want := range wanted {
		if r.Code != code || !strings.Contains(r.Stdout+r.Stderr, want) {
			m.t.Errorf("%s: want exit %d and %q, got %d:\n%s%s", command, code, want, r.Code, r.Stdout, r.Stderr)
		}
	}
}

func TestADaemonThatWillNotStartSaysWhy(t *testing.T) {
	m := newManager(t, "polciy: ordered")
	proxy, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: m.Socket, Net: "unix"})
	m.check(err)
	defer proxy.Close()
	if m.activate().Wait() == nil {
		t.Fatal("it started")
	}
	m.expect("status", exitUsage, "will not start", m.ConfigFile, "polciy")
	m.expect("doctor", exitFailure, "will not start", "change it at "+m.ConfigFile)
	m.expect("key list", exitUsage, "will not start", "polciy")

	m.check(m.Configure(""))
	m.activate()
	l, err := link.New(t.Context(), proxy, "test")
	if err != nil {
		t.Fatalf("a caller that waited throughout was not served: %v", err)
	}
	m.check(l.Close())
	m.check(m.Await(t.Context(), func() bool {
		_, err := startnote.Read(m.Socket)
		return os.IsNotExist(err)
	}))
}

func TestTheReasonOutlivesTheSocketsHolder(t *testing.T) {
	m := newManager(t, "polciy: ordered")
	_ = m.activate().Wait()
	m.letGo()
	m.expect("status", exitUsage, "will not start", "polciy")
}

func TestASocketWithNobodyBehindIt(t *testing.T) {
	m := newManager(t, "")
	m.check(syscall.Listen(int(m.socket.Fd()), 0)) // the first caller fills the backlog
	m.expect("status", exitUsage, "is open, but no daemon answers")
	m.expect("doctor", exitFailure, "is open, but no daemon answers")
}

func TestASlowStartIsWaitedFor(t *testing.T) {
	m := newManager(t, "")
	attempt, err := startnote.Begin(m.Socket, "")
	m.check(err)
	status := m.Command("status")
	stderr, err := status.StderrPipe()
	m.check(err)
	m.check(status.Start())
	if notice, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.Contains(notice, "is starting") {
		t.Errorf("status said %q", notice)
	}
	m.check(attempt.End(nil))
	m.activate()
	m.check(status.Wait())
}

func TestASlowStartAfterAFailureShowsTheFailure(t *testing.T) {
	m := newManager(t, "polciy: ordered")
	_ = m.activate().Wait()
	attempt, err := startnote.Begin(m.Socket, "")
	m.check(err)
	m.expect("status", exitUsage, "is starting", "polciy")
	m.check(attempt.End(nil))
}
