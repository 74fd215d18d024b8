// Package link is the calling end of one connection: it pipelines requests
// from many goroutines and matches replies to them. It knows nothing of keys
// or reconnection. Start at [New].
//
// A caller queues its frame and writes what the socket takes (write.go). One
// goroutine reads the replies and wakes their callers (read.go). Every buffer
// is wiped once used, except the body of a reply that a call returns: that is
// the caller's to wipe.
//
// Link.mu is the only lock. It is not held while the socket is read or written.
package link

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

// ErrBroken is in the chain of every error that means the connection is gone.
// Such errors are also op.ErrUnavailable.
var ErrBroken = errors.New("connection lost")

type brokenError struct{ cause error }

func (e brokenError) Error() string   { return "connection lost: " + e.cause.Error() }
func (e brokenError) Unwrap() []error { return []error{op.ErrUnavailable, ErrBroken} }

// maxUnsent is how much a link buffers for a peer that is not reading, before callers wait.
const maxUnsent = 4 << 20

// A Link is safe for concurrent use.
type Link struct {
	Welcome ipc.Welcome

	conn *net.UnixConn
	raw  rawSocket
	done chan struct{} // closed by fail

	waking atomic.Int32 // callers that have been answered and have yet to run

	mu      sync.Mutex
	err     error
	lastID  uint32
	waiting map[uint32]chan reply
	unsent  []byte
	spare   []byte
	idle    chan struct{} // non-nil while someone is writing; closed when they stop
}

type reply struct {
	header ipc.Header
	body   []byte
}

// answers holds empty channels that no link knows of.
var answers = sync.Pool{New: func() any { return make(chan reply, 1) }}

// New says hello on conn, which the link then owns, even if New fails.
func New(ctx context.Context, conn *net.UnixConn, client string) (*Link, error) {
	l, err := newLink(conn)
	if err != nil {
		return nil, err
	}
	go func() { l.fail(l.readReplies(l.raw)) }()
	hello := &ipc.Hello{MinVersion: ipc.MinVersion, MaxVersion: ipc.MaxVersion, Client: client, Takes: ipc.TakesChains | ipc.TakesAnyKey}
	if err := l.Call(ctx, hello, &l.Welcome); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func newLink(conn *net.UnixConn) (*Link, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		conn.Close()
		return nil, brokenError{err}
	}
	return &Link{conn: conn, raw: rawSocket{raw}, done: make(chan struct{}), waiting: map[uint32]chan reply{}}, nil
}

// Done is closed when the connection is gone.
func (l *Link) Done() <-chan struct{} { return l.done }

// Close fails every waiting call.
func (l *Link) Close() error {
	l.fail(net.ErrClosed)
	return nil
}

func (l *Link) fail(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = brokenError{cause}
		l.conn.Close()
		close(l.done)
	}
}

// Call sends request and decodes the answer into response. An error that the
// peer sent is an *op.Error. If ctx ends first, the peer may still do the work.
func (l *Link) Call(ctx context.Context, request ipc.Request, response ipc.Message) error {
	return l.call(ctx, request, response, nil, nil)
}

// CallShared is Call for a request that uses shared memory. It calls settled
// once, and later than it returns if ctx ends first: with true when the peer is
// done with the memory, or with false if the link breaks before it says so.
func (l *Link) CallShared(ctx context.Context, request ipc.Request, response ipc.Message, settled func(answered bool)) error {
	return l.call(ctx, request, response, nil, settled)
}

// Share registers a sealed memfd as the connection's shared memory.
func (l *Link) Share(ctx context.Context, fd, size int) error {
	return l.call(ctx, &ipc.ShareMemory{Size: uint32(size)}, &ipc.Empty{}, unix.UnixRights(fd), nil)
}

// Send sends a request that wants no reply. It does not wait for the peer,
// so it ends the link to one that has long stopped reading.
func (l *Link) Send(request ipc.Request) {
	if !l.send(request) {
		l.fail(errors.New("the peer does not read"))
	}
}

func (l *Link) send(request ipc.Request) (reading bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.queue(0, request, ipc.BodySize(request))
		l.startWriting(nil)
	}
	return len(l.unsent) <= 2*maxUnsent
}

func (l *Link) call(ctx context.Context, request ipc.Request, response ipc.Message, rights []byte, settled func(bool)) error {
	answer := answers.Get().(chan reply)
	id, err := l.enqueue(ctx, request, answer, rights)
	if err != nil {
		if settled != nil {
			settled(true)
		}
		return err
	}
	r, answered := l.await(answer, ctx.Done())
	if !answered && settled != nil && ctx.Err() != nil {
		go l.settleLater(id, answer, settled)
		return ctx.Err()
	}
	if !answered {
		r, answered = l.withdraw(id, answer)
	}
	if settled != nil {
		settled(answered)
	}
	if !answered {
		if err := ctx.Err(); err != nil {
			return err
		}
		return l.err
	}
	answers.Put(answer)
	if r.header.Status != 0 {
		return &op.Error{Code: r.header.Status, Message: string(r.body)}
	}
	if r.header.Type != request.Type()|ipc.Reply || ipc.Decode(r.body, response) != nil {
		clear(r.body)
		l.fail(ipc.ErrMalformed)
		return l.err
	}
	return nil
}

// settleLater waits in place of a caller that has left.
func (l *Link) settleLater(id uint32, answer chan reply, settled func(bool)) {
	r, answered := l.await(answer, nil)
	if !answered {
		r, answered = l.withdraw(id, answer)
	}
	clear(r.body)
	settled(answered)
}

// await returns the answer, unless the link breaks or stop closes first.
func (l *Link) await(answer chan reply, stop <-chan struct{}) (r reply, answered bool) {
	select {
	case r = <-answer:
		return l.taken(r)
	case <-l.done:
	case <-stop:
	}
	if len(answer) == 0 {
		return reply{}, false
	}
	return l.taken(<-answer)
}

func (l *Link) taken(r reply) (reply, bool) {
	l.waking.Add(-1)
	return r, true
}

// withdraw stops waiting for id, unless its answer is already on its way.
func (l *Link) withdraw(id uint32, answer chan reply) (r reply, answered bool) {
	if l.claim(id) != nil {
		return reply{}, false
	}
	return l.taken(<-answer)
}

// claim returns id's channel to the first who asks: the reader, which then
// sends on it, or a caller that is giving up.
func (l *Link) claim(id uint32) chan reply {
	l.mu.Lock()
	defer l.mu.Unlock()
	answer := l.waiting[id]
	delete(l.waiting, id)
	return answer
}

func (l *Link) enqueue(ctx context.Context, request ipc.Request, answer chan reply, rights []byte) (uint32, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A descriptor must start a write of its own.
	for l.idle != nil && (len(l.unsent) > maxUnsent || rights != nil) && ctx.Err() == nil {
		idle := l.idle
		l.mu.Unlock()
		select {
		case <-idle:
		case <-ctx.Done():
		}
		l.mu.Lock()
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	if l.err != nil {
		return 0, l.err
	}
	size := ipc.BodySize(request)
	if size > ipc.MaxRequest {
		return 0, op.ErrInvalid.Errorf("a request of %d bytes is over the limit of %d for one frame", size, ipc.MaxRequest)
	}
	for l.lastID++; l.lastID == 0 || l.waiting[l.lastID] != nil; {
		l.lastID++
	}
	id := l.lastID
	l.queue(id, request, size)
	l.waiting[id] = answer
	l.startWriting(rights)
	return id, nil
}
