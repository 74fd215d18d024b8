package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

func (r *rig) dropped(p *pipe, cause error) {
	r.Helper()
	if !p.isShut() || len(r.refusals) != 1 {
		r.Fatalf("shut is %v, after %d refusals", p.isShut(), len(r.refusals))
	}
	if err := <-r.refusals; !errors.Is(err, cause) {
		r.Errorf("dropped for %v, want %v", err, cause)
	}
}

func (r *rig) holds(want int) {
	r.Helper()
	if len(r.held) != want {
		r.Fatalf("%d requests were started, want %d", len(r.held), want)
	}
}

func TestFramesMayBeCutAnywhere(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		stream := slices.Concat(hello, request(1, operate(0, []byte("ab"))), request(2, operate(0, []byte("cde"))))
		for cut := range stream {
			p := r.open(1, stream[:cut])
			p.write(stream[cut:])
			r.received(p, output(1, []byte("ba")), output(2, []byte("edc")))
		}
	})
}

func TestRepliesLeaveAsWorkFinishes(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		p := r.open(1, hello, request(1, operate(1, nil)), request(0, operate(0, nil)), request(3, operate(0, []byte("x"))))
		r.received(p, output(3, []byte("x")))
		r.finishHeld()
		r.received(p, output(1, nil))
	})
}

func TestRepliesWaitForRoom(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		p := r.open(1, hello)
		p.setRoom(5)
		p.write(request(1, operate(0, []byte("ab"))), request(2, operate(0, []byte("cd"))))
		for range 20 {
			p.setRoom(3)
		}
		r.received(p, output(1, []byte("ba")), output(2, []byte("dc")))
		if p.watchingRoom {
			r.Error("room is still watched with nothing to write")
		}
	})
}

func TestFailedWriteEndsTheConnection(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		p := r.open(1, hello, request(1, operate(1, nil)))
		p.sendErr = io.ErrClosedPipe
		p.write(request(2, operate(0, nil)))
		w := <-r.held
		if !p.isShut() || !w.Abandoned() || p.released {
			r.Errorf("shut %v, abandoned %v, released before its work ended %v", p.shut, w.Abandoned(), p.released)
		}
		w.Finish(op.Result{}, nil)
	})
}

func TestReadingPausesWhileTooMuchIsPending(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		p := r.open(1, hello, repeated(maxPending+10, operate(1, nil)))
		r.holds(maxPending)
		time.Sleep(10 * publicPolicy.stallTimeout) // the wait is not the peer's fault
		r.finishHeld()
		p.settle()
		r.holds(10)
	})
}

func TestReadingPausesWhileRepliesAreUnread(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		const size, count = 64 << 10, 40
		p := r.open(1, hello)
		p.setRoom(0)
		p.write(bytes.Repeat(request(1, operate(0, make([]byte, size))), count))
		if n := r.operation.Load(); n != maxUnsent/size {
			r.Errorf("%d requests were started", n)
		}
		p.setRoom(math.MaxInt)
		r.received(p, bytes.Repeat(output(1, make([]byte, size)), count))
	})
}

func TestHangUpWhilePausedEndsTheConnection(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		p := r.open(1, hello, repeated(maxPending+1, operate(1, nil)))
		if p.hangUp(); !p.isShut() {
			r.Error("it is still open")
		}
	})
}

func TestStalledPeerIsDropped(t *testing.T) {
	frame := request(1, operate(0, nil))
	for name, sent := range map[string][][]byte{"no greeting": nil, "half a frame": {hello, frame[:20]}, "unread reply": {hello, frame}} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, publicPolicy, func(r *rig) {
				idle, p := r.open(1, hello), r.open(1)
				p.setRoom(0)
				p.write(sent...)
				if time.Sleep(publicPolicy.stallTimeout); p.isShut() {
					r.Fatal("it was dropped early")
				}
				time.Sleep(publicPolicy.stallTimeout / 2)
				if r.dropped(p, errStalled); idle.isShut() {
					r.Error("an idle connection was dropped")
				}
			})
		})
	}
}

func TestBudgetIsEachUsersOwn(t *testing.T) {
	tight := publicPolicy
	tight.budget.bufferedPerUser = smallFrame
	inMemory(t, tight, func(r *rig) {
		large := make([]byte, 2*smallFrame)
		p := r.open(1, hello, request(1, operate(1, large)))
		p.write(request(2, operate(0, large)), request(3, operate(0, nil)))
		r.received(p, ipc.AppendError(nil, 2, ipc.TypeOperate, errBuffersFull), output(3, nil))
		if err := <-r.refusals; !errors.Is(err, errBuffersFull) {
			r.Error(err)
		}
		r.received(r.open(2, hello, request(1, operate(0, large))), output(1, large))

		p.write(request(4, &ipc.Update{Input: large}))
		if !p.isShut() {
			r.Error("a stream went on without one of its parts")
		}
	})
}

func TestHoarderIsDropped(t *testing.T) {
	tight := publicPolicy
	tight.budget.hoardedPerUser = 1000
	inMemory(t, tight, func(r *rig) {
		p := r.open(1, hello)
		p.setRoom(0)
		p.write(request(1, operate(0, make([]byte, 2000))))
		r.dropped(p, errHoarding)
	})
}

func TestOnlyAWorkerTakesWorkerFrames(t *testing.T) {
	frame := request(1, &ipc.Worker{})
	inMemory(t, Options{}.policy(), func(r *rig) { r.dropped(r.open(1, hello, frame), ipc.ErrMalformed) })
	inMemory(t, Options{Worker: true}.policy(), func(r *rig) {
		r.received(r.open(1, hello, frame), ipc.AppendFrame(nil, 1, ipc.TypeWorker|ipc.Reply, &ipc.Empty{}))
	})
}

func TestAWorkersPeerIsNeitherTimedNorRationed(t *testing.T) {
	inMemory(t, Options{Worker: true}.policy(), func(r *rig) {
		r.service.quota.total.buffered.Add(1 << 40)
		defer r.service.quota.total.buffered.Add(-1 << 40)
		p := r.open(1, hello, repeated(2*publicPolicy.maxAnswering, &ipc.Control{}), repeated(2*fewPending, operate(1, make([]byte, 2*smallFrame))), hello[:5])
		r.holds(2 * fewPending)
		if time.Sleep(time.Hour); p.isShut() {
			r.Error("it was dropped")
		}
	})
}

func TestSharedMemoryLastsAsLongAsItsWork(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		r.service.quota.setLimits(Limits{SharedMemoryPerUser: 4})
		p := r.open(1, hello)
		share := func(content string, size uint32) (*memoryFile, op.Code) {
			f := &memoryFile{bytes: []byte(content)}
			p.file, p.out = f, nil
			p.write(request(1, &ipc.ShareMemory{Size: size}))
			if !f.discarded {
				r.Errorf("the file %q was kept", content)
			}
			return f, op.Code(p.out[9])
		}
		if _, code := share("ab", 3); code != op.ErrInvalid {
			r.Errorf("a short file: %v", code)
		}
		if f, code := share("abcde", 5); code != op.ErrOverloaded || f.mapped {
			r.Errorf("past the limit: %v, mapped %v", code, f.mapped)
		}
		f, _ := share("abc", 3)
		m := operate(1, nil)
		m.Span = ipc.Span{Shared: true, InLength: 3, OutRoom: 3}
		p.write(request(2, m))
		if p.hangUp(); !f.mapped {
			r.Error("the memory was unmapped under its work")
		}
		(<-r.held).Finish(op.Result{Output: []byte("xyz")}, nil)
		if p.settle(); f.mapped || string(f.bytes) != "xyz" {
			r.Errorf("mapped %v, holding %q", f.mapped, f.bytes)
		}
	})
}

func TestDrainWaitsForRepliesToBeRead(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		p := r.open(1, hello)
		p.setRoom(0)
		p.write(request(1, operate(0, nil)))
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		if err := r.service.drain(ctx); !errors.Is(err, context.DeadlineExceeded) {
			r.Errorf("with a reply unread: %v", err)
		}
		late := new(pipe)
		if r.ok(r.service.add(late, Peer{})); !late.released {
			r.Error("a new connection was taken")
		}
		p.write(request(2, operate(0, nil)))
		p.setRoom(math.MaxInt)
		r.ok(r.service.drain(r.Context()))
		r.received(p, output(1, nil))
	})
}
