package server

import (
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

// idleBuffer is the largest reply buffer that a connection keeps between replies.
const idleBuffer = 2 << 10

// A writer is a connection's replies. conn.mu guards it.
type writer struct {
	unsent, spare []byte
	writing       bool // someone is in flush, and will write what is queued meanwhile
	blocked       bool // the transport is full
	watchingRoom  bool
	lastWrite     time.Time // set while blocked
	// held is the largest buffer since the peer fell behind, or zero. A buffer's
	// last byte keeps all of it in memory.
	held     int
	caughtUp chan struct{} // if not nil, closed when held returns to zero
}

// reply answers a request that needed no waiting.
func (c *conn) reply(request ipc.Header, reply ipc.Message, err error) {
	size, err := c.measure(request, reply, err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue(request, reply, size, err)
	c.flush()
}

// measure returns the size of a reply's body, or the error to send instead.
func (c *conn) measure(request ipc.Header, reply ipc.Message, err error) (int, error) {
	if err != nil || request.ID == 0 {
		return 0, err
	}
	size := ipc.BodySize(reply)
	if size > ipc.MaxReply {
		return 0, c.refuse(op.ErrOverloaded.Errorf("the reply is over the limit of %d bytes", ipc.MaxReply))
	}
	return size, nil
}

func (c *conn) queue(request ipc.Header, reply ipc.Message, size int, err error) {
	if request.ID == 0 || c.closed.Load() {
		return
	}
	start := len(c.unsent)
	// Only grow may move the buffer, since append would not wipe the old one.
	if err == nil {
		c.unsent = ipc.AppendFrame(grow(c.unsent, ipc.HeaderSize+size), request.ID, request.Type|ipc.Reply, reply)
	} else {
		c.unsent = ipc.AppendError(grow(c.unsent, ipc.HeaderSize+len(err.Error())), request.ID, request.Type, err)
	}
	c.account.buffer(len(c.unsent) - start)
	// Behind a write that is under way, nobody has yet seen that the peer is not reading.
	if c.held > 0 || c.writing && size > idleBuffer {
		c.hold(cap(c.unsent))
	}
}

func (c *conn) hold(capacity int) {
	if capacity > c.held {
		c.account.holdUnread(capacity - c.held)
		c.held = capacity
	}
}

func (c *conn) catchUp() {
	c.account.holdUnread(-c.held)
	if c.caughtUp != nil {
		close(c.caughtUp)
	}
	c.held, c.caughtUp = 0, nil
}

// flush writes what the transport takes. It is called with c.mu held by one of
// c's holders, and unlocks while it writes so that other replies can join.
func (c *conn) flush() {
	for !c.writing && !c.blocked && len(c.unsent) > 0 && !c.closed.Load() {
		frames := c.unsent
		c.unsent, c.spare, c.writing = c.spare, nil, true
		c.mu.Unlock()
		n, err := c.transport.Send(frames)
		clear(frames[:n]) // replies hold plaintext
		c.account.buffer(-n)
		c.mu.Lock()
		c.writing = false

		if n == len(frames) && c.held > 0 {
			c.catchUp()
		}
		switch {
		case n < len(frames):
			queued := c.unsent
			c.unsent = append(grow(frames[n:], len(queued)), queued...)
			recycle(queued)
			c.hold(max(cap(frames), cap(c.unsent)))
			c.waitForRoom(n > 0, err)
		case cap(frames) <= idleBuffer:
			c.spare = frames[:0]
		default:
			recycle(frames[:0])
		}
	}
	if c.watchingRoom && !c.blocked && !c.writing && !c.closed.Load() {
		c.watchingRoom = false
		_ = c.transport.WatchRoom(false) // at worst, needless wake-ups
	}
	if c.blocked && c.account.hoarding() {
		go c.drop(errHoarding)
	}
	c.progressed()
}

func (c *conn) waitForRoom(advanced bool, sendErr error) {
	if advanced || !c.watchingRoom {
		c.lastWrite = time.Now()
	}
	c.blocked, c.watchingRoom = true, true
	c.armStall()
	// Asking again also reports room that appeared while we wrote.
	if sendErr != nil || c.transport.WatchRoom(true) != nil {
		c.closeLocked()
	}
}
