package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

// serviceUser is the account that packages run the daemon as.
const serviceUser = "p11accel"

// A shutOutError is the kernel's refusal, as opposed to the daemon's.
type shutOutError struct{ error }

func (e shutOutError) Unwrap() []error { return []error{e.error, os.ErrPermission} }

// Dial connects to the daemon. A socket that this user may not open is
// op.ErrDenied and os.ErrPermission, and one with no daemon op.ErrUnavailable.
func Dial(ctx context.Context, path, client string) (*Link, error) {
	if err := ipc.CheckSocketPath(path); err != nil {
		return nil, err
	}
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err == nil {
			l, err := New(ctx, conn.(*net.UnixConn), client)
			if errors.Is(err, ErrBroken) {
				err = fmt.Errorf("%w, before the daemon had answered: it is stopping, or has too many connections; its log says which", err)
			}
			return l, err
		}
		errno, ok := errors.AsType[syscall.Errno](err)
		switch {
		case !ok:
			return nil, err
		case errno == unix.EAGAIN: // the backlog is full
			time.Sleep(5 * time.Millisecond)
		case errno == unix.EACCES:
			return nil, shutOutError{op.ErrDenied.Errorf("cannot open %s: %v: join the socket's group, or change socket_group or socket_mode", path, errno)}
		default:
			return nil, op.ErrUnavailable.Errorf("no daemon at %s: %v: start `p11accel serve`, or name its socket in P11ACCEL_SOCKET", path, errno)
		}
	}
}

// CheckPeer reports whether the listener may be given secrets: it must be
// root, this user, the p11accel user, or named or numbered in $P11ACCEL_TRUST or also.
func (l *Link) CheckPeer(also []string) error {
	var cred *unix.Ucred
	var credErr error
	err := l.raw.Control(func(fd uintptr) { cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(err, credErr); err != nil {
		return brokenError{err}
	}
	return checkUser(cred.Uid, also)
}

// overflowUser is how every user appears who has no number in the caller's user namespace.
const overflowUser = 65534

// usersAreHidden reports whether there are known to be such users.
func usersAreHidden() bool {
	ranges, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !slices.Equal(strings.Fields(string(ranges)), []string{"0", "0", "4294967295"})
}

func checkUser(listener uint32, also []string) error {
	trusted := append(strings.FieldsFunc(os.Getenv("P11ACCEL_TRUST"), func(r rune) bool { return r == ',' || r == ' ' }), also...)
	uid := strconv.FormatUint(uint64(listener), 10)
	own := int(listener) == os.Geteuid() && (listener != overflowUser || !usersAreHidden())
	if listener == 0 || own || slices.Contains(trusted, uid) {
		return nil
	}
	for _, name := range append([]string{serviceUser}, trusted...) {
		if u, err := user.Lookup(name); err == nil && u.Uid == uid {
			return nil
		}
	}
	if listener == overflowUser {
		return op.ErrDenied.Errorf("not sending a key to a socket where user %s listens, which stands for any unknown user: "+
			"run the daemon as the user %s, in this process's user namespace", uid, serviceUser)
	}
	return op.ErrDenied.Errorf("not sending a key to a socket where user %s listens: add that user to P11ACCEL_TRUST if it runs the daemon", uid)
}

// Control makes a Link a transport for package control's commands.
func (l *Link) Control(ctx context.Context, command string, argument []byte) ([]byte, error) {
	var result ipc.Document
	err := l.Call(ctx, &ipc.Control{Command: command, JSON: argument}, &result)
	return result.JSON, err
}
