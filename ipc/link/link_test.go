package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

func TestGreeting(t *testing.T) {
	if l, _ := connect(t); l.Welcome.Daemon != "peer" {
		t.Errorf("the welcome is %+v", l.Welcome)
	}
	conn, p := newPeer(t)
	refused := start(func() error {
		_, err := New(t.Context(), conn, "test")
		return err
	})
	f := p.read()
	if want := (ipc.Hello{MinVersion: ipc.MinVersion, MaxVersion: ipc.MaxVersion, Client: "test", Takes: ipc.TakesChains | ipc.TakesAnyKey}); *f.request.(*ipc.Hello) != want {
		t.Errorf("the greeting is %+v", f.request)
	}
	p.write(ipc.AppendError(nil, f.ID, f.Type, op.ErrVersion))
	wantError(t, <-refused, op.ErrVersion)
	_, err := p.conn.Read(make([]byte, 1))
	wantError(t, err, io.EOF)
}

func TestPipelinedCallsAreAnsweredInAnyOrder(t *testing.T) {
	l, p := connect(t)
	var calls []<-chan error
	for size := 0; size <= ipc.MaxInput; size += size/4 + 1 {
		input := bytes.Repeat([]byte{byte(len(calls))}, size)
		calls = append(calls, start(func() error {
			var out ipc.Output
			if err := l.Call(t.Context(), update(input), &out); err != nil || !bytes.Equal(out.Result.Output, input) {
				return errors.Join(fmt.Errorf("%d bytes came back as %d others", len(input), len(out.Result.Output)), err)
			}
			return nil
		}))
	}
	var replies [][]byte
	for range calls {
		f := p.read()
		replies = append(replies, answer(f, output(f.request.(*ipc.Update).Input)))
	}
	slices.Reverse(replies)
	p.write(replies...)
	for _, done := range calls {
		check(t, <-done)
	}
}

func TestIDsSkipZeroAndThoseInUse(t *testing.T) {
	l, p := connect(t)
	for _, want := range []uint32{1, 2} {
		l.mu.Lock()
		l.lastID = math.MaxUint32
		l.mu.Unlock()
		startCall(t, l, nil)
		if id := p.read().ID; id != want {
			t.Errorf("the id is %d, want %d", id, want)
		}
	}
}

func TestPeersErrorLeavesTheLinkUp(t *testing.T) {
	l, p := connect(t)
	done := startCall(t, l, nil)
	f := p.read()
	p.write(ipc.AppendError(nil, f.ID, f.Type, op.ErrDenied.Errorf("not yours")))
	if err, ok := errors.AsType[*op.Error](<-done); !ok || *err != (op.Error{Code: op.ErrDenied, Message: "not yours"}) {
		t.Errorf("got %v", err)
	}
	p.serves(l)
}

func TestRequestsThatAreNeverSent(t *testing.T) {
	l, p := connect(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, l.Call(ended, update(nil), &ipc.Output{}), context.Canceled)

	largest := ipc.MaxRequest - ipc.BodySize(update(nil))
	free := false
	wantError(t, l.CallShared(t.Context(), update(make([]byte, largest+1)), &ipc.Output{}, func(answered bool) { free = answered }), op.ErrInvalid)
	if !free {
		t.Error("memory that the peer never heard of was not given back")
	}
	p.serves(l)
	startCall(t, l, make([]byte, largest))
	if f := p.read(); f.Length != ipc.MaxRequest {
		t.Errorf("the largest request has %d bytes", f.Length)
	}
}

func TestLateHandlesAreReleased(t *testing.T) {
	l, p := connect(t)
	abandon := func(r ipc.Request) frame {
		return p.abandon(func(ctx context.Context) error { return l.Call(ctx, r, &ipc.Handle{}) })
	}
	handle := &ipc.Handle{Value: 7}
	for request, reply := range map[ipc.Request]ipc.Message{
		&ipc.OpenKey{}: &ipc.OpenedKey{Handle: 7}, &ipc.LoadKey{}: handle, &ipc.OpenStream{}: handle, &ipc.CopyStream{}: handle,
	} {
		p.write(answer(abandon(request), reply))
		f := p.read()
		if release, ok := f.request.(*ipc.Release); !ok || release.Value != 7 || f.ID != 0 {
			t.Errorf("after %T came %+v", request, f)
		}
	}
	failed := abandon(&ipc.LoadKey{})
	p.write(ipc.AppendError(nil, failed.ID, failed.Type, op.ErrInvalid), answer(abandon(update(nil)), output(nil)))
	p.serves(l)
	p.serves(l) // a wrong Release could have come after the first
}

func TestSharedMemoryIsSettledAfterItsCallerLeaves(t *testing.T) {
	l, p := connect(t)
	settled := make(chan bool, 2)
	call := func(ctx context.Context) error {
		return l.CallShared(ctx, update(nil), &ipc.Output{}, func(answered bool) { settled <- answered })
	}
	first := p.abandon(call)
	p.abandon(call)
	if p.serves(l); len(settled) > 0 {
		t.Fatal("it was settled while the peer could still write")
	}
	if p.write(answer(first, output(nil))); !<-settled {
		t.Error("the answered call was settled as lost")
	}
	if p.conn.Close(); <-settled {
		t.Error("the lost call was settled as answered")
	}
}

func TestBrokenPeerFailsEveryCall(t *testing.T) {
	for name, misbehave := range map[string]func(*Link, peer, frame){
		"closed here":  func(l *Link, _ peer, _ frame) { l.Close() },
		"closed there": func(_ *Link, p peer, _ frame) { p.conn.Close() },
		"half a reply": func(_ *Link, p peer, f frame) {
			p.write(answer(f, output(nil))[:ipc.HeaderSize+1])
			p.conn.Close()
		},
		"not the protocol": func(_ *Link, p peer, _ frame) { p.write([]byte("HTTP/1.1 400 Bad Request")) },
		"oversized":        func(_ *Link, p peer, _ frame) { p.write([]byte{4, 0, 0, 1, 0, 0, 0, 2, 0x88, 0, 0, 0}) },
		"wrong body":       func(_ *Link, p peer, f frame) { p.write(answer(f, &ipc.Handle{})) },
		"wrong type": func(_ *Link, p peer, f frame) {
			f.Type = ipc.TypeOperate
			p.write(answer(f, output(nil)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, p := connect(t)
			first, second := startCall(t, l, nil), startCall(t, l, nil)
			p.read()
			misbehave(l, p, p.read())
			<-l.Done()
			for _, done := range []<-chan error{first, second, startCall(t, l, nil)} {
				wantError(t, <-done, ErrBroken, op.ErrUnavailable)
			}
		})
	}
}

func TestReplyJustBeforeTheEndIsDelivered(t *testing.T) {
	l, p := connect(t)
	done := startCall(t, l, nil)
	p.write(answer(p.read(), output(nil)))
	p.conn.Close()
	check(t, <-done)
}

// clog sends frames that the peer does not read, until more than size bytes are queued.
func clog(l *Link, size int) (frames int) {
	for queued := 0; queued <= size; frames++ {
		l.Send(update(secret(ipc.MaxInput)))
		l.mu.Lock()
		queued = len(l.unsent)
		l.mu.Unlock()
	}
	return frames
}

func TestCallsWaitForAPeerThatIsNotReading(t *testing.T) {
	l, p := connect(t)
	frames := clog(l, maxUnsent)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	wantError(t, l.Call(ctx, update(nil), &ipc.Output{}), context.DeadlineExceeded)
	for range frames {
		p.read()
	}
	p.serves(l) // so the call that gave up was never queued
}

func TestDescriptorTravelsWithItsFrame(t *testing.T) {
	l, p := connect(t)
	r, w, err := os.Pipe()
	check(t, err)
	defer r.Close()
	defer w.Close()
	frames := clog(l, 0)
	done := start(func() error { return l.Share(t.Context(), int(w.Fd()), 4096) })
	for range frames {
		if f := p.read(); f.descriptors != nil {
			t.Fatalf("it came with %T", f.request)
		}
	}
	f := p.read()
	if share, ok := f.request.(*ipc.ShareMemory); !ok || share.Size != 4096 || len(f.descriptors) != 1 {
		t.Fatalf("got %+v", f)
	}
	defer unix.Close(f.descriptors[0])
	var sent, received unix.Stat_t
	if check(t, errors.Join(unix.Fstat(int(w.Fd()), &sent), unix.Fstat(f.descriptors[0], &received))); sent.Ino != received.Ino {
		t.Error("it is another file")
	}
	p.write(answer(f, &ipc.Empty{}))
	check(t, <-done)
}
