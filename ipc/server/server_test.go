package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/link"
)

// An echo answers each operation with its input reversed. Key 1 makes it wait in held instead.
type echo struct {
	*testing.T
	*Server
	path                string
	held                chan *Work
	peers               chan Peer
	refusals            chan error
	sessions, operation atomic.Int64
}

func startEcho(t *testing.T) *echo { return startEchoWith(t, publicPolicy) }

func startEchoWith(t *testing.T, p policy) *echo {
	e := &echo{T: t, path: filepath.Join(t.TempDir(), "s"), held: make(chan *Work, 32768), peers: make(chan Peer, 100), refusals: make(chan error, 1000)}
	var err error
	e.Server, err = New(e, Options{Refused: func(_ Peer, err error) { e.refusals <- err }})
	e.ok(err)
	e.service = newService(e, p, e.service.refuse)
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: e.path})
	e.ok(err)
	var running sync.WaitGroup
	running.Go(func() { e.Serve(l) })
	running.Go(e.Server.Run)
	running.Go(e.Server.Run)
	t.Cleanup(func() {
		l.Close()
		e.Close()
		running.Wait()
		for len(e.held) > 0 {
			(<-e.held).Finish(op.Result{}, nil)
		}
		<-e.service.drained
		if n := e.service.quota.total.buffered.Load(); n != 0 || e.sessions.Load() != 0 || len(e.service.quota.users) != 0 {
			t.Errorf("%d bytes and %d sessions are left", n, e.sessions.Load())
		}
	})
	return e
}

type echoSession struct{ *echo }

func (e *echo) Connect(peer Peer) (Session, ipc.Welcome, error) {
	e.sessions.Add(1)
	e.peers <- peer
	return echoSession{e}, ipc.Welcome{Daemon: "echo"}, nil
}

func (s echoSession) Close() { s.sessions.Add(-1) }

func (s echoSession) Answer(_ context.Context, r ipc.Request) (ipc.Message, error) {
	if c, ok := r.(*ipc.Control); ok {
		return &ipc.Document{JSON: c.JSON}, nil
	}
	s.operation.Add(1)
	return &ipc.Empty{}, nil
}

func (s echoSession) Start(w *Work) {
	if s.operation.Add(1); w.Key == 1 {
		s.held <- w
		return
	}
	out := append(w.Room, w.Request.Input...) //nolint:gocritic // Room is for appending to
	slices.Reverse(out)
	w.Finish(op.Result{Output: out}, nil)
}

func (e *echo) ok(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *echo) eventually(what string, condition func() bool) {
	e.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			e.Fatal("gave up waiting until", what)
		}
	}
}

func (e *echo) dial() *link.Link {
	e.Helper()
	l, err := link.Dial(e.Context(), e.path, "test")
	e.ok(err)
	e.Cleanup(func() { l.Close() })
	return l
}

var hello = ipc.AppendFrame(nil, 0, ipc.TypeHello, &ipc.Hello{MinVersion: 1, MaxVersion: 1})

func (e *echo) raw(frames ...[]byte) net.Conn {
	e.Helper()
	c, err := net.Dial("unix", e.path)
	e.ok(err)
	e.Cleanup(func() { c.Close() })
	e.ok(c.SetDeadline(time.Now().Add(time.Minute)))
	_, err = c.Write(slices.Concat(frames...))
	e.ok(err)
	return c
}

func operate(key uint32, input []byte) *ipc.Operate {
	return &ipc.Operate{Key: key, Request: op.Request{Algorithm: op.AES128CTR, Input: input}}
}

func (e *echo) works(l *link.Link, size int) {
	input := append(make([]byte, size), 1)
	var out ipc.Output
	if err := l.Call(e.Context(), operate(0, input), &out); err != nil || len(out.Result.Output) != size+1 || out.Result.Output[0] != 1 {
		e.Errorf("echo of %d bytes: %v", size, err)
	}
}

func (e *echo) closes(c net.Conn) {
	e.Helper()
	if _, err := io.Copy(io.Discard, c); err != nil && !errors.Is(err, unix.ECONNRESET) {
		e.Errorf("the connection was not closed: %v", err)
	}
}

func TestPipelinedCallsOfEverySize(t *testing.T) {
	e := startEcho(t)
	l := e.dial()
	var wg sync.WaitGroup
	for i := range 3000 {
		wg.Go(func() { e.works(l, i%600) })
	}
	for size := 1; size < ipc.MaxInput; size = size*3/2 + 1 {
		wg.Go(func() { e.works(l, size) })
	}
	wg.Wait()
	if peer := <-e.peers; peer.PID != os.Getpid() || int(peer.UID) != os.Geteuid() || !slices.Contains(peer.Groups, uint32(os.Getegid())) || peer.Client != "test" {
		t.Errorf("the peer is %+v", peer)
	}
}

func TestFramesSplitAtEveryByte(t *testing.T) {
	e := startEcho(t)
	c := e.raw()
	for _, b := range slices.Concat(hello, ipc.AppendFrame(nil, 9, ipc.TypeOperate, operate(0, []byte("ab")))) {
		_, err := c.Write([]byte{b})
		e.ok(err)
		time.Sleep(100 * time.Microsecond)
	}
	want := ipc.AppendFrame(nil, 9, ipc.TypeOperate|ipc.Reply, &ipc.Output{Result: op.Result{Output: []byte("ba")}})
	got := make([]byte, len(want))
	if _, err := io.ReadFull(c, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %x, %v", got, err)
	}
}

func TestABadFrameClosesItsConnectionAlone(t *testing.T) {
	e := startEcho(t)
	l := e.dial()
	for name, frames := range map[string][][]byte{
		"not the protocol": {[]byte("GET / HTTP/1.1\r\n\r\n")},
		"no hello":         {ipc.AppendFrame(nil, 1, ipc.TypeListKeys, &ipc.ListKeys{})},
		"second hello":     {hello, hello},
		"oversized":        {hello, {0x7f, 0, 0, 0, 0, 0, 0, 1, 6, 0, 0, 0}},
		"unknown type":     {hello, ipc.AppendFrame(nil, 1, 99, &ipc.Empty{})},
		"short operate":    {hello, ipc.AppendFrame(nil, 1, ipc.TypeOperate, &ipc.Handle{})},
		"long release":     {hello, ipc.AppendFrame(nil, 1, ipc.TypeRelease, &ipc.Fallbacks{})},
		"worker's frame":   {hello, ipc.AppendFrame(nil, 1, ipc.TypeWorker, &ipc.Worker{})},
		"worker's batch":   {hello, ipc.AppendFrame(nil, 1, ipc.TypeBatch, &ipc.Batch{})},
	} {
		e.closes(e.raw(frames...))
		if err := <-e.refusals; !errors.Is(err, ipc.ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
		e.works(l, 10)
	}
}

func TestVersionsAreAgreed(t *testing.T) {
	e := startEcho(t)
	newer := e.raw(ipc.AppendFrame(nil, 1, ipc.TypeHello, &ipc.Hello{MinVersion: 1, MaxVersion: 9}))
	want := ipc.AppendFrame(nil, 1, ipc.TypeHello|ipc.Reply, &ipc.Welcome{Version: ipc.MaxVersion, Daemon: "echo"})
	got := make([]byte, len(want))
	if _, err := io.ReadFull(newer, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("a newer client got %x, %v", got, err)
	}
	got, _ = io.ReadAll(e.raw(ipc.AppendFrame(nil, 1, ipc.TypeHello, &ipc.Hello{MinVersion: 8, MaxVersion: 9})))
	if !bytes.Contains(got, []byte("upgrade the older one")) || op.Code(got[9]) != op.ErrVersion {
		t.Errorf("a much newer client got %q", got)
	}
}

func TestFramesJustBeforeTheEndAreServed(t *testing.T) {
	e := startEcho(t)
	report := ipc.AppendFrame(nil, 0, ipc.TypeFallbacks, &ipc.Fallbacks{})
	e.raw(hello, report, report).Close()
	e.eventually("both arrive and the session ends", func() bool { return e.operation.Load() == 2 && e.sessions.Load() == 0 })
}

func TestConnectionLimit(t *testing.T) {
	e := startEcho(t)
	e.SetLimits(Limits{ConnectionsPerUser: 1})
	first := e.dial()
	if _, err := link.Dial(t.Context(), e.path, "test"); !errors.Is(err, op.ErrOverloaded) || !strings.Contains(err.Error(), "limits.connections_per_user") {
		t.Errorf("past the limit: %v", err)
	}
	first.Close()
	e.eventually("the first is gone", func() bool { return e.sessions.Load() == 0 })
	e.works(e.dial(), 1)
}

func TestAClientThatNeverReadsIsNotReadEither(t *testing.T) {
	impatient := publicPolicy
	impatient.stallTimeout = 200 * time.Millisecond
	e := startEchoWith(t, impatient)
	frame := ipc.AppendFrame(nil, 1, ipc.TypeOperate, operate(0, make([]byte, 1000)))
	stalled, deaf := e.raw(hello, frame[:20]), e.raw(hello)
	sent := 0
	for ; sent < 100_000; sent++ {
		if _, err := deaf.Write(frame); err != nil {
			break
		}
	}
	if sent > 5000 {
		t.Errorf("the server took %d requests whose replies were not read", sent)
	}
	e.closes(stalled)
	for range 2 {
		if err := <-e.refusals; !errors.Is(err, errStalled) {
			t.Error(err)
		}
	}
}

func TestLargeRequestsAreRefusedWhenBuffersAreFull(t *testing.T) {
	e := startEcho(t)
	frame := ipc.AppendFrame(nil, 1, ipc.TypeOperate, operate(1, make([]byte, ipc.MaxInput)))
	for len(e.refusals) == 0 {
		e.raw(hello, bytes.Repeat(frame, 8))
	}
	l := e.dial()
	e.works(l, 256)
	if err := <-e.refusals; !errors.Is(err, op.ErrOverloaded) || len(e.held) > int(publicPolicy.budget.bufferedPerUser)/ipc.MaxInput+1 {
		t.Errorf("with %d held: %v", len(e.held), err)
	}
}

func TestDrainFinishesWhatHasBegun(t *testing.T) {
	e := startEcho(t)
	busy, idle := e.dial(), e.dial()
	answered, drained := make(chan error), make(chan error)
	go func() { answered <- busy.Call(t.Context(), operate(1, nil), &ipc.Output{}) }()
	w := <-e.held
	go func() { drained <- e.Drain(t.Context()) }()
	<-idle.Done()
	if w.Abandoned() {
		t.Error("the busy connection was dropped")
	}
	w.Finish(op.Result{}, nil)
	e.ok(<-answered)
	e.ok(<-drained)
}

func TestWorkOfAClientThatLeftIsAbandoned(t *testing.T) {
	e := startEcho(t)
	e.raw(hello, bytes.Repeat(ipc.AppendFrame(nil, 1, ipc.TypeOperate, operate(1, nil)), 2*maxPending)).Close()
	w := <-e.held
	e.eventually("it is abandoned", w.Abandoned)
	w.Finish(op.Result{}, nil)
}

func TestSharedMemory(t *testing.T) {
	e := startEcho(t)
	l := e.dial()
	fd, err := unix.MemfdCreate("test", unix.MFD_ALLOW_SEALING|unix.MFD_CLOEXEC)
	e.ok(err)
	defer unix.Close(fd)
	e.ok(unix.Ftruncate(fd, 4096))
	refused := func(err error, words string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	var out ipc.Output
	span := func(in, length, to, room uint32) error {
		request := operate(0, nil)
		request.Span = ipc.Span{Shared: true, InOffset: in, InLength: length, OutOffset: to, OutRoom: room}
		return l.Call(t.Context(), request, &out)
	}
	refused(span(0, 1, 0, 1), "no shared memory")
	refused(l.Call(t.Context(), &ipc.ShareMemory{Size: 1}, &ipc.Empty{}), "without a descriptor")
	refused(l.Share(t.Context(), fd, 4096), "sealed")
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	e.ok(err)
	refused(l.Share(t.Context(), fd, 8192), "at least 8192")
	e.SetLimits(Limits{SharedMemory: 100})
	refused(l.Share(t.Context(), fd, 4096), "limits.shared_memory")
	e.SetLimits(Limits{})
	e.ok(l.Share(t.Context(), fd, 4096))
	refused(l.Share(t.Context(), fd, 4096), "already")

	_, err = unix.Pwrite(fd, []byte("abc"), 0)
	e.ok(err)
	e.ok(span(0, 3, 3, 3))
	got := make([]byte, 6)
	if _, err := unix.Pread(fd, got, 0); err != nil || string(got) != "abccba" || out.SharedLength != 3 || out.Result.Output != nil {
		t.Errorf("memory holds %q, and the reply is %+v", got, out)
	}
	refused(span(4095, 2, 0, 2), "reaches past")
	refused(span(0, 2, 0xffffffff, 2), "reaches past")
	refused(span(0, 8, 4, 8), "overlap")
	refused(span(0, 8, 8, 4), "needs 8 bytes")
}

func TestAUsersFloodLeavesRoomForItsOtherConnections(t *testing.T) {
	e := startEcho(t)
	const floods = 20
	flood := bytes.Repeat(ipc.AppendFrame(nil, 1, ipc.TypeOperate, operate(1, nil)), maxPending)
	for range floods {
		e.raw(hello, flood)
	}
	e.eventually("every flood is paused or read to its end", func() bool {
		e.service.mu.Lock()
		conns := slices.Collect(maps.Keys(e.service.conns))
		e.service.mu.Unlock()
		return len(conns) == floods && !slices.ContainsFunc(conns, func(c *conn) bool {
			c.mu.Lock()
			defer c.mu.Unlock()
			return !c.paused && c.pending < maxPending
		})
	})
	if e.works(e.dial(), 1); len(e.held) > int(publicPolicy.budget.pendingPerUser)+floods*fewPending {
		t.Errorf("%d requests were taken", len(e.held))
	}
}
