package server

import (
	"bytes"
	"io"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/server/internal/transport"
)

// A pipe is a transport in memory. Its test plays both the peer and the poller.
type pipe struct {
	receiver   transport.Receiver
	duringSend func()

	mu             sync.Mutex
	events         transport.Events // not yet reported
	in, out        []byte
	file           transport.File
	room           int // what Send will still take
	sendErr        error
	lent           [][]byte // every buffer that Send or Receive was given
	watchingRoom   bool
	ended          bool // by the peer
	shut, released bool
}

func (p *pipe) with(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *pipe) Start(r transport.Receiver) error {
	p.receiver = r
	return nil
}

func (p *pipe) Receive(into []byte) (n int, more bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.in) == 0 && p.ended {
		return 0, false, io.EOF
	}
	n = copy(into, p.in)
	p.in, p.lent = p.in[n:], append(p.lent, into[:n])
	return n, len(p.in) > 0, nil
}

func (p *pipe) Send(b []byte) (int, error) {
	if p.duringSend != nil {
		p.duringSend()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent = append(p.lent, b)
	if p.sendErr != nil {
		return 0, p.sendErr
	}
	n := min(len(b), p.room)
	p.out, p.room = append(p.out, b[:n]...), p.room-n
	return n, nil
}

func (p *pipe) TakeFile() (f transport.File) {
	p.with(func() { f, p.file = p.file, nil })
	return f
}

func (p *pipe) WatchRoom(on bool) error {
	p.with(func() { p.watchingRoom = on })
	return nil
}

func (p *pipe) Schedule() { p.with(func() { p.events |= transport.Readable }) }
func (p *pipe) Shutdown() { p.with(func() { p.shut = true }) }
func (p *pipe) Close()    { p.with(func() { p.released = true }) }

// settle reports events until the server has nothing left to do.
func (p *pipe) settle() {
	scratch := make([]byte, transport.ScratchSize)
	for {
		synctest.Wait()
		var events transport.Events
		p.with(func() {
			if events, p.events = p.events, 0; p.watchingRoom && p.room > 0 && !p.shut {
				events |= transport.Writable
			}
		})
		if events == 0 {
			return
		}
		p.receiver.Ready(events, scratch)
	}
}

func (p *pipe) write(data ...[]byte) {
	p.with(func() { p.in, p.events = append(p.in, slices.Concat(data...)...), p.events|transport.Readable })
	p.settle()
}

func (p *pipe) setRoom(room int) {
	p.with(func() { p.room = room })
	p.settle()
}

func (p *pipe) hangUp() {
	p.with(func() { p.ended, p.events = true, transport.Readable|transport.HungUp })
	p.settle()
}

func (p *pipe) isShut() (shut bool) {
	synctest.Wait()
	p.with(func() { shut = p.shut })
	return shut
}

// A memoryFile is a file that is already in memory.
type memoryFile struct {
	bytes             []byte
	mapped, discarded bool
}

func (f *memoryFile) Map(size int) ([]byte, func(), error) {
	if size > len(f.bytes) {
		return nil, nil, transport.ErrUnsafeFile
	}
	f.mapped = true
	return f.bytes[:size], func() { f.mapped = false }, nil
}

func (f *memoryFile) Discard() { f.discarded = true }

// A rig is an echo over pipes, with no socket or poller, and a false clock.
type rig struct {
	*stepper
	service *service
	pipes   []*pipe
}

func inMemory(t *testing.T, p policy, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{stepper: &stepper{echo: &echo{T: t, held: make(chan *Work, 4*maxPending), refusals: make(chan error, 100)}}}
		r.service = newService(r.stepper, p, func(_ Peer, err error) { r.refusals <- err })
		defer r.end()
		test(r)
	})
}

func (r *rig) end() {
	r.service.closeAll()
	r.finishHeld()
	<-r.service.drained
	total := &r.service.quota.total
	if total.buffered.Load() != 0 || total.shared != 0 || len(r.service.quota.users) != 0 {
		r.Errorf("%d bytes, %d shared and %d users are left", total.buffered.Load(), total.shared, len(r.service.quota.users))
	}
	if slices.ContainsFunc(r.pipes, func(p *pipe) bool { return !p.released }) {
		r.Error("a transport was not closed")
	}
}

func (r *rig) finishHeld() {
	for len(r.held) > 0 {
		(<-r.held).Finish(op.Result{}, nil)
	}
}

func (r *rig) open(uid uint32, data ...[]byte) *pipe {
	p := &pipe{room: math.MaxInt}
	r.pipes = append(r.pipes, p)
	r.ok(r.service.add(p, Peer{UID: uid}))
	p.write(data...)
	return p
}

// received checks what the server has written since the last call.
func (r *rig) received(p *pipe, frames ...[]byte) {
	r.Helper()
	if want := slices.Concat(frames...); !bytes.Equal(p.out, want) {
		r.Errorf("got %d bytes %.80q, want %d bytes %.80q", len(p.out), p.out, len(want), want)
	}
	p.out = nil
}

func request(id uint32, m ipc.Request) []byte { return ipc.AppendFrame(nil, id, m.Type(), m) }

func output(id uint32, b []byte) []byte {
	return ipc.AppendFrame(nil, id, ipc.TypeOperate|ipc.Reply, &ipc.Output{Result: op.Result{Output: b}})
}
