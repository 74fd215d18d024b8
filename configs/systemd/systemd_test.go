package systemd

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/link"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func copyUnit(t *testing.T, from, dir string) {
	t.Helper()
	text, err := os.ReadFile(from)
	check(t, err)
	check(t, os.MkdirAll(dir, 0o755))
	// systemd-analyze looks for the programs that a unit runs.
	unit := strings.ReplaceAll(string(text), "/usr/bin/p11accel", "/bin/true")
	check(t, os.WriteFile(filepath.Join(dir, filepath.Base(from)), []byte(unit), 0o644))
}

func TestUnitsVerifyAloneAndWithEachDropIn(t *testing.T) {
	dropIns, _ := filepath.Glob("drop-ins/*.conf")
	if len(dropIns) == 0 {
		t.Fatal("no drop-ins found")
	}
	for _, dropIn := range append(dropIns, "") {
		dir := t.TempDir()
		copyUnit(t, "p11accel.service", dir)
		copyUnit(t, "p11accel.socket", dir)
		if dropIn != "" {
			copyUnit(t, dropIn, dir+"/p11accel.service.d")
		}
		// A setting that it does not know is only a warning, so the output counts too.
		r := daemontest.Run(exec.Command("systemd-analyze", "verify", "--man=no", dir+"/p11accel.service", dir+"/p11accel.socket"))
		if r.Err != nil || strings.Contains(r.Stdout+r.Stderr, "p11accel") {
			t.Errorf("with %q: %+v", dropIn, r)
		}
		if dropIn == "" {
			// The scale runs from 0, sealed, to 100, which a unit with no sandbox nears.
			check(t, daemontest.Run(exec.Command("systemd-analyze", "security", "--offline=yes", "--threshold=20", dir+"/p11accel.service")).Err)
		}
	}
}

func prepare(t *testing.T, o daemontest.Options) *daemontest.Daemon {
	t.Helper()
	d, err := daemontest.Prepare(o)
	check(t, err)
	t.Cleanup(func() { check(t, d.Close()) })
	return d
}

func start(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	cmd.Stderr = t.Output()
	check(t, cmd.Start())
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
	})
}

func TestLifeUnderSocketActivation(t *testing.T) {
	token := hsmtest.SoftHSM(t, "web")
	d := prepare(t, daemontest.Options{
		Config: "providers: [{name: card0, type: pkcs11, token: web, module: " + token.Module + ", pin_file: $CREDENTIALS_DIRECTORY/web.pin}]",
	})
	manager, err := net.ListenPacket("unixgram", d.Dir+"/notify")
	check(t, err)
	defer manager.Close()
	// expect passes over other messages, as the watchdog's come at any time.
	expect := func(state string) {
		t.Helper()
		check(t, manager.SetReadDeadline(time.Now().Add(time.Minute)))
		for message := make([]byte, 256); ; {
			n, _, err := manager.ReadFrom(message)
			if err != nil {
				t.Fatalf("waiting for %s: %v", state, err)
			}
			if strings.Contains(string(message[:n]), state) {
				return
			}
		}
	}

	args := []string{"--listen", d.Socket}
	for _, setting := range []string{"NOTIFY_SOCKET=" + d.Dir + "/notify", "WATCHDOG_USEC=300000", "STATE_DIRECTORY=" + d.StateDir,
		"CREDENTIALS_DIRECTORY=" + filepath.Dir(token.PINFile), token.Env(), "GORACE=atexit_sleep_ms=0"} {
		args = append(args, "--setenv", setting)
	}
	// Should activation fail, the daemon must not fall back to the system's socket.
	cmd := exec.Command("systemd-socket-activate", append(args, d.Binary, "serve", "--config", d.ConfigFile, "--socket", d.Socket)...)
	start(t, cmd)

	var conn net.Conn
	check(t, d.Await(t.Context(), func() bool {
		conn, err = net.Dial("unix", d.Socket)
		return err == nil
	}))
	defer conn.Close()
	expect("READY=1")
	expect("WATCHDOG=1")
	expect("WATCHDOG=1")
	d.MustRun(t, "engine", "-t", "card0") // it logged in with the credential

	check(t, cmd.Process.Signal(syscall.SIGHUP))
	expect("RELOADING=1")
	expect("READY=1")

	check(t, cmd.Process.Signal(syscall.SIGTERM))
	expect("STOPPING=1")
	check(t, cmd.Wait())
	if _, err := os.Stat(d.Socket); err != nil {
		t.Errorf("the daemon removed a socket that is systemd's: %v", err)
	}
}

// systemd-socket-activate starts its program only once, so here the test holds the socket.
func TestARestartRefusesNoConnection(t *testing.T) {
	d := prepare(t, daemontest.Options{})
	address := &net.UnixAddr{Name: d.Socket, Net: "unix"}
	listener, err := net.ListenUnix("unix", address)
	check(t, err)
	defer listener.Close()
	socket, err := listener.File()
	check(t, err)
	defer socket.Close()

	for _, end := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGTERM} {
		early, err := net.DialUnix("unix", nil, address) // while no daemon runs
		check(t, err)
		cmd := exec.Command("sh", "-c", `LISTEN_FDS=1 LISTEN_PID=$$ exec "$@"`, "sh", d.Binary, "serve", "--config", d.ConfigFile)
		cmd.Env, cmd.ExtraFiles = d.Environ(), []*os.File{socket}
		start(t, cmd)
		check(t, early.SetDeadline(time.Now().Add(time.Minute)))
		l, err := link.New(t.Context(), early, "test")
		check(t, err)
		check(t, l.Close())
		check(t, cmd.Process.Signal(end))
		if err := cmd.Wait(); end == syscall.SIGTERM {
			check(t, err)
		}
	}
}
