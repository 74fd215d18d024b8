package server

import (
	"bytes"
	"context"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

// A builder answers whatever has a goroutine with a reply of one size, once its gate is open.
type builder struct {
	echoSession
	size  int
	gate  chan struct{}
	built atomic.Int64
}

func (b *builder) Connect(Peer) (Session, ipc.Welcome, error) { return b, ipc.Welcome{}, nil }

func (b *builder) Answer(context.Context, ipc.Request) (ipc.Message, error) {
	b.built.Add(1)
	if b.gate != nil {
		<-b.gate
	}
	return &ipc.Document{JSON: make([]byte, b.size)}, nil
}

func (r *rig) building(size int) *builder {
	b := &builder{echoSession: echoSession{r.echo}, size: size}
	r.service.handler = b
	return b
}

// deaf opens a connection that takes only room bytes of replies.
func (r *rig) deaf(uid uint32, room int, data []byte) *pipe {
	p := r.open(uid, hello)
	p.setRoom(room)
	p.write(data)
	return p
}

func TestLargeRepliesAreNotBuiltWhileOthersAreUnread(t *testing.T) {
	const size, callers = 60 << 10, 40
	tight := publicPolicy
	tight.budget.unreadForListings, tight.budget.unreadForCommands = 4*size, 4*size
	for name, c := range map[string]struct {
		request           ipc.Request
		width, room, each int
	}{
		"listings": {&ipc.ListKeys{}, listingsPerUser, 0, 3},
		"commands": {&ipc.Control{}, commandsPerUser, 0, 3},
		// A second reply would move the first one's last bytes, and rightly free its buffer.
		"all but a byte taken": {&ipc.ListKeys{}, listingsPerUser, size, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, tight, func(r *rig) {
				b, frame := r.building(size), request(1, c.request)
				var pipes []*pipe
				for range callers {
					pipes = append(pipes, r.deaf(1, c.room, bytes.Repeat(frame, c.each)))
				}
				if n := b.built.Load(); n > int64(4+c.width) {
					r.Errorf("%d replies were built", n)
				}
				reply := ipc.AppendFrame(nil, 1, c.request.Type()|ipc.Reply, &ipc.Document{JSON: make([]byte, size)})
				r.received(r.open(2, hello, frame), reply)

				for range callers * c.each {
					for _, p := range pipes {
						p.setRoom(math.MaxInt)
					}
				}
				for _, p := range pipes {
					r.received(p, bytes.Repeat(reply, c.each))
				}
				if n := r.service.quota.users[1].unread.Load(); n != 0 {
					r.Errorf("%d bytes still count as unread", n)
				}
			})
		})
	}
}

func TestOneDeafConnectionHoldsUpNoOther(t *testing.T) {
	inMemory(t, publicPolicy, func(r *rig) {
		r.building(100)
		frame := request(1, &ipc.ListKeys{})
		r.deaf(1, 0, bytes.Repeat(frame, 100))
		if p := r.open(1, hello, frame); len(p.out) == 0 {
			r.Error("the listing was not answered")
		}
	})
}

func TestUnreadRepliesGiveWaySoonerToThoseWhoWait(t *testing.T) {
	tight := publicPolicy
	tight.budget.unreadForListings = 1
	inMemory(t, tight, func(r *rig) {
		r.building(100)
		frame := request(1, &ipc.ListKeys{})
		deaf, waiting := r.deaf(1, 0, frame), r.open(1, hello, frame)
		waiting.with(func() { r.received(waiting) })
		time.Sleep(tight.stallTimeout / 2)
		if r.dropped(deaf, errStalled); len(waiting.out) == 0 {
			r.Error("the listing was not answered")
		}
	})
}

func TestManyConnectionsGetOneRequestEach(t *testing.T) {
	const callers, allowed = 50, 20
	random := &ipc.Operate{Key: 1, Request: op.Request{Algorithm: op.RAND, Verb: op.Generate, Size: smallFrame}}
	for name, c := range map[string]struct {
		tighten func(*budget)
		request ipc.Request
	}{
		"bytes":      {func(b *budget) { b.swampedPerUser = allowed * smallFrame }, random},
		"requests":   {func(b *budget) { b.mostPendingPerUser = allowed }, operate(1, nil)},
		"goroutines": {func(b *budget) { b.answeringPerUser = allowed }, &ipc.OpenKey{}},
	} {
		t.Run(name, func(t *testing.T) {
			tight := publicPolicy
			c.tighten(&tight.budget)
			inMemory(t, tight, func(r *rig) {
				b := r.building(0)
				b.gate = make(chan struct{})
				defer close(b.gate)
				started := func() int { return len(r.held) + int(b.built.Load()) }
				for range callers {
					r.open(1, hello, repeated(10, c.request))
				}
				flood := started()
				if flood < callers || flood > callers+allowed {
					r.Errorf("%d requests were started", flood)
				}
				if r.open(2, hello, repeated(10, c.request)); started() != flood+10 {
					r.Errorf("%d of another user's were started", started()-flood)
				}
			})
		})
	}
}

func TestEachRefusalIsReportedOnceWithItsCode(t *testing.T) {
	large := make([]byte, 2*smallFrame)
	full := func(r *rig) { r.open(1, hello, request(1, operate(1, large))) }
	crowded := func(r *rig) {
		r.service.quota.setLimits(Limits{Connections: 1})
		r.open(1, hello)
	}
	shared := operate(0, nil)
	shared.Span.Shared = true
	tight := publicPolicy
	tight.budget.bufferedPerUser = smallFrame
	for name, c := range map[string]struct {
		before func(*rig)
		sent   [][]byte
		want   op.Code
	}{
		"malformed":          {nil, [][]byte{hello, hello}, op.ErrInvalid},
		"version":            {nil, [][]byte{request(1, &ipc.Hello{MinVersion: 9, MaxVersion: 9})}, op.ErrVersion},
		"stalled":            {nil, [][]byte{hello[:5]}, op.ErrDeadline},
		"no file to share":   {nil, [][]byte{hello, request(1, &ipc.ShareMemory{Size: 1})}, op.ErrInvalid},
		"no shared memory":   {nil, [][]byte{hello, request(1, shared)}, op.ErrInvalid},
		"large frame":        {full, [][]byte{hello, request(1, operate(0, large))}, op.ErrOverloaded},
		"large update":       {full, [][]byte{hello, request(1, &ipc.Update{Input: large})}, op.ErrOverloaded},
		"large draw":         {full, [][]byte{hello, request(1, &ipc.Operate{Request: op.Request{Algorithm: op.RAND, Size: len(large)}})}, op.ErrOverloaded},
		"large reply":        {func(r *rig) { r.building(ipc.MaxReply) }, [][]byte{hello, request(1, &ipc.Control{})}, op.ErrOverloaded},
		"past a limit":       {crowded, [][]byte{hello}, op.ErrOverloaded},
		"past it and silent": {crowded, nil, op.ErrOverloaded},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, tight, func(r *rig) {
				if c.before != nil {
					c.before(r)
				}
				r.open(1, c.sent...)
				if time.Sleep(2 * tight.stallTimeout); len(r.refusals) != 1 {
					r.Fatalf("%d refusals", len(r.refusals))
				}
				if err := <-r.refusals; op.CodeOf(err) != c.want {
					r.Errorf("%v has the code %q, want %q", err, op.CodeOf(err), c.want)
				}
			})
		})
	}
}

func TestConnectionsStayWithinTheDescriptors(t *testing.T) {
	const descriptors = 32
	inMemory(t, publicPolicy, func(r *rig) {
		r.service.quota.setLimits(Limits{Connections: 1000, Descriptors: descriptors})
		greeting := request(1, &ipc.Hello{MinVersion: 1, MaxVersion: 1})
		for uid := range uint32(2) {
			p := r.open(uid, greeting)
			if p.isShut() {
				r.Fatalf("user %d got no connection", uid)
			}
			for i := 0; i < descriptors && !p.isShut(); i++ {
				p = r.open(uid, greeting)
			}
			if !strings.Contains(string(p.out), "LimitNOFILE") {
				r.Fatalf("user %d was told %q", uid, p.out)
			}
		}
		for uid := range uint32(descriptors) {
			r.open(uid) // silent, so it waits to be told
		}
		open := 0
		for _, p := range r.pipes {
			if !p.isShut() {
				open++
			}
		}
		if open != descriptors {
			r.Errorf("%d connections are open", open)
		}
	})
}
