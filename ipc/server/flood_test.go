package server

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

// A stepper is an echo that reads only when its test polls, and whose commands wait for their caller to leave.
type stepper struct {
	*echo
	commands atomic.Int64
}

type stepperSession struct {
	echoSession
	commands *atomic.Int64
}

func (s *stepper) Connect(Peer) (Session, ipc.Welcome, error) {
	return stepperSession{echoSession{s.echo}, &s.commands}, ipc.Welcome{}, nil
}

func (s stepperSession) Answer(ctx context.Context, r ipc.Request) (ipc.Message, error) {
	if r.Type() == ipc.TypeControl {
		s.commands.Add(1)
		<-ctx.Done()
	}
	return s.echoSession.Answer(ctx, r)
}

func startStepper(t *testing.T) *stepper {
	s := &stepper{echo: &echo{T: t, held: make(chan *Work, maxPending)}}
	var err error
	s.Server, err = New(s, Options{})
	s.ok(err)
	t.Cleanup(func() {
		s.Close()
		for len(s.held) > 0 {
			(<-s.held).Finish(op.Result{}, nil)
		}
		<-s.service.drained
		if n := s.service.quota.total.buffered.Load(); n != 0 || len(s.service.quota.users) != 0 {
			t.Errorf("%d bytes and %d users are left", n, len(s.service.quota.users))
		}
	})
	return s
}

// connect returns the caller's end of a connection, on which it has sent data.
func (s *stepper) connect(data ...[]byte) *net.UnixConn {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	s.ok(err)
	var ends [2]*net.UnixConn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		c, err := net.FileConn(file)
		s.ok(err)
		file.Close()
		ends[i] = c.(*net.UnixConn)
	}
	s.Cleanup(func() { ends[0].Close() })
	s.ok(s.ServeConn(ends[1]))
	_, err = ends[0].Write(slices.Concat(data...))
	s.ok(err)
	return ends[0]
}

func (s *stepper) pollUntil(what string, condition func() bool) {
	s.Helper()
	s.eventually(what, func() bool {
		s.Poll(false)
		return condition()
	})
}

func repeated(n int, r ipc.Request) []byte {
	return bytes.Repeat(ipc.AppendFrame(nil, 0, r.Type(), r), n)
}

func TestFloodOfSmallFramesGetsShortTurns(t *testing.T) {
	const flood = 5000
	s := startStepper(t)
	s.connect(hello, repeated(flood, &ipc.Release{}))
	if s.Poll(true); s.operation.Load() > framesPerTurn {
		t.Errorf("one turn served %d frames", s.operation.Load())
	}
	s.pollUntil("the rest are served", func() bool { return s.operation.Load() == flood })
}

func TestUserOverBudgetIsNotReadAhead(t *testing.T) {
	s := startStepper(t)
	maxBuffered := publicPolicy.budget.buffered
	s.service.quota.total.buffered.Add(maxBuffered + 1)
	defer s.service.quota.total.buffered.Add(-maxBuffered - 1)
	s.connect(hello, repeated(4000, &ipc.Control{}))
	s.Poll(true)
	if held := s.service.quota.total.buffered.Load() - maxBuffered; held > 4*smallFrame {
		t.Errorf("a connection that cannot go on holds %d bytes", held)
	}
}

func TestCommandsOfOneUserTakeTurns(t *testing.T) {
	s := startStepper(t)
	var callers []*net.UnixConn
	for range 4 {
		callers = append(callers, s.connect(hello, repeated(commandsPerUser, &ipc.Control{}), repeated(1, &ipc.OpenKey{})))
	}
	s.pollUntil("other requests get past", func() bool { return s.operation.Load() == 4 && s.commands.Load() >= commandsPerUser })
	if n := s.commands.Load(); n != commandsPerUser {
		t.Errorf("%d commands run at once", n)
	}
	for _, c := range callers {
		c.Close()
	}
	s.connect(hello, repeated(1, &ipc.Control{}))
	s.pollUntil("a new command gets a turn", func() bool { return s.commands.Load() > commandsPerUser })
}

func FuzzConnection(f *testing.F) {
	shared := &ipc.Operate{Span: ipc.Span{Shared: true, InLength: 16, OutRoom: 16}}
	for _, r := range []ipc.Request{operate(0, []byte("input")), shared, &ipc.Update{Input: []byte("input")},
		&ipc.LoadKey{Key: op.Key{Public: [][]byte{{1}}}}, &ipc.ShareMemory{Size: 1}, &ipc.Release{}, &ipc.Worker{}} {
		frame := ipc.AppendFrame(nil, 1, r.Type(), r)
		f.Add(slices.Concat(hello, frame, frame), uint16(len(hello)+len(frame)/2))
	}
	f.Fuzz(func(t *testing.T, data []byte, split uint16) {
		data = data[:min(len(data), 32<<10)] // what a socket takes unread
		first := min(int(split), len(data))
		s := startStepper(t)
		c := s.connect(data[:first])
		s.Poll(false)
		_, _ = c.Write(data[first:]) // the server may have closed already
		_ = c.CloseWrite()
		replies := make(chan []byte, 1)
		go func() {
			all, _ := io.ReadAll(c)
			replies <- all
		}()
		s.pollUntil("the connection is closed", func() bool { return len(replies) > 0 })
		for rest := <-replies; len(rest) >= ipc.HeaderSize; {
			header, err := ipc.ParseHeader(rest, ipc.MaxReply)
			if err != nil || header.Type&ipc.Reply == 0 || header.ID == 0 {
				t.Fatalf("not a reply: %+v, %v", header, err)
			}
			rest = rest[min(len(rest), ipc.HeaderSize+header.Length):]
		}
	})
}
