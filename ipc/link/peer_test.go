package link

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A peer is the far end of a link. Its test reads and writes each frame.
type peer struct {
	*testing.T
	conn *net.UnixConn
}

// A frame is a request as the peer read it.
type frame struct {
	ipc.Header
	request     ipc.Request
	descriptors []int
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, wanted ...error) {
	t.Helper()
	for _, want := range wanted {
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func newPeer(t *testing.T) (*net.UnixConn, peer) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	var ends [2]*net.UnixConn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		c, err := net.FileConn(file)
		check(t, err)
		file.Close()
		t.Cleanup(func() { c.Close() })
		ends[i] = c.(*net.UnixConn)
	}
	check(t, ends[1].SetDeadline(time.Now().Add(time.Minute)))
	return ends[0], peer{t, ends[1]}
}

func connect(t *testing.T) (*Link, peer) {
	conn, p := newPeer(t)
	var l *Link
	greeted := start(func() (err error) {
		l, err = New(t.Context(), conn, "test")
		return err
	})
	p.write(answer(p.read(), &ipc.Welcome{Version: 1, Daemon: "peer"}))
	check(t, <-greeted)
	t.Cleanup(func() { l.Close() })
	return l, p
}

func (p peer) read() (f frame) {
	p.Helper()
	head, control := make([]byte, ipc.HeaderSize), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := p.conn.ReadMsgUnix(head, control)
	check(p.T, err)
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	check(p.T, err)
	if len(messages) > 0 {
		f.descriptors, err = unix.ParseUnixRights(&messages[0])
		check(p.T, err)
	}
	_, err = io.ReadFull(p.conn, head[n:])
	check(p.T, err)
	f.Header, err = ipc.ParseHeader(head, ipc.MaxRequest)
	check(p.T, err)
	body := make([]byte, f.Length)
	_, err = io.ReadFull(p.conn, body)
	check(p.T, err)
	f.request = ipc.NewRequest(f.Type)
	check(p.T, ipc.Decode(body, f.request))
	return f
}

func (p peer) write(frames ...[]byte) {
	p.Helper()
	_, err := p.conn.Write(slices.Concat(frames...))
	check(p.T, err)
}

// serves proves that l works, has sent nothing more, and has dealt with every earlier reply.
func (p peer) serves(l *Link) {
	p.Helper()
	done := start(func() error { return l.Call(p.Context(), &ipc.ListKeys{}, &ipc.KeyList{}) })
	f := p.read()
	if f.Type != ipc.TypeListKeys {
		p.Fatalf("an unexpected %T", f.request)
	}
	p.write(answer(f, &ipc.KeyList{}))
	check(p.T, <-done)
}

// abandon makes a call, and cancels it once the peer has read it.
func (p peer) abandon(call func(context.Context) error) frame {
	p.Helper()
	ctx, cancel := context.WithCancel(p.Context())
	defer cancel()
	done := start(func() error { return call(ctx) })
	f := p.read()
	cancel()
	wantError(p.T, <-done, context.Canceled)
	return f
}

func answer(f frame, m ipc.Message) []byte { return ipc.AppendFrame(nil, f.ID, f.Type|ipc.Reply, m) }

func update(input []byte) *ipc.Update { return &ipc.Update{Input: input} }

func output(b []byte) *ipc.Output { return &ipc.Output{Result: op.Result{Output: b}} }

func start(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func startCall(t *testing.T, l *Link, input []byte) <-chan error {
	return start(func() error { return l.Call(t.Context(), update(input), &ipc.Output{}) })
}
