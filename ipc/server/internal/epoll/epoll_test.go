package epoll

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/ipc/server/internal/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A pair is a Socket that notes its events, and the descriptor of its peer.
type pair struct {
	*Socket
	t      *testing.T
	peer   int
	events transport.Events
}

func (p *pair) Ready(events transport.Events, _ []byte) { p.events |= events }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPair(t *testing.T) *pair {
	poller, err := New()
	check(t, err)
	t.Cleanup(poller.Close)
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	check(t, err)
	t.Cleanup(func() { unix.Close(fds[0]) })
	near := os.NewFile(uintptr(fds[1]), "socket")
	defer near.Close()
	conn, err := net.FileConn(near)
	check(t, err)
	p := &pair{t: t, peer: fds[0]}
	p.Socket, err = poller.Adopt(conn.(*net.UnixConn))
	check(t, err)
	t.Cleanup(p.Close)
	check(t, p.Start(p))
	return p
}

func (p *pair) reports(want transport.Events) {
	p.t.Helper()
	p.events = 0
	if p.poller.Poll(false); p.events != want {
		p.t.Errorf("the events are %03b, want %03b", p.events, want)
	}
}

func (p *pair) receives(room int, want string, wantMore bool, wantErr error) {
	p.t.Helper()
	into := make([]byte, room)
	if n, more, err := p.Receive(into); string(into[:n]) != want || more != wantMore || !errors.Is(err, wantErr) {
		p.t.Errorf("received %q, more %v, %v", into[:n], more, err)
	}
}

func TestArrivalIsReportedOnceUnlessScheduled(t *testing.T) {
	p := newPair(t)
	p.reports(0)
	check(t, unix.Sendmsg(p.peer, []byte("abc"), nil, nil, 0))
	p.reports(transport.Readable)
	p.receives(2, "ab", true, nil)
	p.reports(0)
	p.Schedule()
	p.reports(transport.Readable)
	p.receives(2, "c", false, nil)
	p.receives(2, "", false, nil)
	check(t, unix.Shutdown(p.peer, unix.SHUT_WR))
	p.reports(transport.Readable | transport.HungUp)
	p.receives(2, "", false, io.EOF)
}

func TestRoomIsReportedWhileWatched(t *testing.T) {
	p := newPair(t)
	block := make([]byte, 64<<10)
	for n := 1; n > 0; {
		var err error
		n, err = p.Send(block)
		check(t, err)
	}
	check(t, p.WatchRoom(true))
	p.reports(0)
	for n := 1; n > 0; {
		n, _ = unix.Read(p.peer, block) // until it is empty
	}
	p.reports(transport.Writable)
	check(t, p.WatchRoom(true))
	p.reports(transport.Writable)
	check(t, p.WatchRoom(false))
	p.reports(0)
	p.Shutdown()
	if _, err := p.Send(block); !errors.Is(err, unix.EPIPE) {
		t.Errorf("after Shutdown: %v", err)
	}
}

func TestEveryReceivedFileIsClosed(t *testing.T) {
	p := newPair(t)
	r, w, err := os.Pipe()
	check(t, err)
	defer r.Close()
	check(t, unix.Sendmsg(p.peer, []byte("a"), unix.UnixRights(int(w.Fd()), int(w.Fd())), nil, 0))
	w.Close()
	p.receives(10, "a", true, nil)
	f := p.TakeFile()
	if _, _, err := f.Map(1); !errors.Is(err, transport.ErrUnsafeFile) || p.TakeFile() != nil {
		t.Errorf("a pipe was mapped or offered twice: %v", err)
	}
	f.Discard()
	if _, err := r.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the pipe's other end: %v", err)
	}
}

func TestCloseEndsEveryRun(t *testing.T) {
	p := newPair(t)
	p.poller.Wake()
	p.poller.Poll(true)
	var running sync.WaitGroup
	for range 4 {
		running.Go(p.poller.Run)
	}
	p.poller.Close()
	running.Wait()
	p.Schedule()
	p.reports(0)
}

func TestMovingBytesAllocatesNothing(t *testing.T) {
	p := newPair(t)
	b := []byte{1}
	if n := testing.AllocsPerRun(100, func() {
		_, sendErr := p.Send(b)
		_, _, receiveErr := p.Receive(b)
		check(t, errors.Join(sendErr, receiveErr))
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestARelaySleepsUntilThereIsSomethingToDo(t *testing.T) {
	p := newPair(t)
	p.poller.Poll(false)
	polled, ended := make(chan transport.Events), make(chan struct{})
	relay := func() {
		p.poller.Relay(func() bool {
			events := p.events
			p.events = 0
			polled <- events
			return events != 0
		})
		ended <- struct{}{}
	}
	go relay()
	for range 3 {
		_, err := unix.Write(p.peer, []byte{1})
		if check(t, err); <-polled&transport.Readable == 0 {
			t.Error("a poll missed the socket")
		}
	}
	p.poller.Wake()
	<-polled
	<-ended

	go func() {
		p.poller.Relay(func() bool { p.poller.Wake(); return true }) // it never gets to sleep
		ended <- struct{}{}
	}()
	p.poller.Wake()
	<-ended
}
