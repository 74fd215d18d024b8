package link

import (
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

func TestDial(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	_, err := Dial(t.Context(), path, "test")
	wantError(t, err, op.ErrUnavailable)
	_, err = Dial(t.Context(), path+strings.Repeat("s", 108), "test")
	wantError(t, err, op.ErrInvalid)

	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	check(t, err)
	defer listener.Close()
	var result []byte
	done := start(func() error {
		l, err := Dial(t.Context(), path, "test")
		if err != nil {
			return err
		}
		defer l.Close()
		result, err = l.Control(t.Context(), "status", []byte("1"))
		return err
	})
	conn, err := listener.AcceptUnix()
	check(t, err)
	defer conn.Close()
	p := peer{t, conn}
	p.write(answer(p.read(), &ipc.Welcome{}))
	f := p.read()
	command := f.request.(*ipc.Control)
	p.write(answer(f, &ipc.Document{JSON: append([]byte(command.Command), command.JSON...)}))
	if check(t, <-done); string(result) != "status1" {
		t.Errorf("the result is %q", result)
	}
}

func TestCheckPeer(t *testing.T) {
	l, _ := connect(t)
	check(t, l.CheckPeer(nil))
	l.Close()
	wantError(t, l.CheckPeer(nil), ErrBroken)
}

func TestWhoIsTrusted(t *testing.T) {
	// A system account that is neither root nor the one that runs the tests.
	other, err := user.Lookup("daemon")
	check(t, err)
	uid, err := strconv.ParseUint(other.Uid, 10, 32)
	check(t, err)
	for _, c := range []struct {
		uid     uint32
		env     string
		also    []string
		trusted bool
	}{
		{uid: 0, trusted: true},
		{uid: uint32(os.Geteuid()), trusted: true},
		{uid: uint32(uid)},
		{uid: uint32(uid), env: "root,no-such-user", also: []string{other.Uid + "0"}},
		{uid: uint32(uid), env: "root, " + other.Uid, trusted: true},
		{uid: uint32(uid), env: "root daemon", trusted: true},
		{uid: uint32(uid), also: []string{"daemon"}, trusted: true},
		{uid: uint32(uid), also: []string{other.Uid}, trusted: true},
	} {
		t.Setenv("P11ACCEL_TRUST", c.env)
		if err := checkUser(c.uid, c.also); c.trusted && err != nil || !c.trusted && op.CodeOf(err) != op.ErrDenied {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestNobodyIsToldToTrustTheOverflowUser(t *testing.T) {
	t.Setenv("P11ACCEL_TRUST", "")
	if os.Geteuid() == overflowUser {
		t.Skip("needs the privilege of being another user")
	}
	if err := checkUser(overflowUser, nil); op.CodeOf(err) != op.ErrDenied || strings.Contains(err.Error(), "P11ACCEL_TRUST") {
		t.Errorf("got %v", err)
	}
}
