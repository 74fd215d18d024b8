package server

import (
	"bytes"
	"fmt"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

// framesPerTurn keeps a flood of tiny frames from holding a poller, which is also a worker.
const framesPerTurn = 256

var errBuffersFull = op.ErrOverloaded.Errorf("too many large requests are outstanding: wait for replies, or use shared memory")

// A reader is a connection's requests on their way in.
type reader struct {
	session Session   // nil before Hello
	takes   ipc.Takes // set by Hello
	partial []byte    // read, but not yet a request
	backlog bool      // partial may hold whole frames
	skip    int       // what is still to come of a refused frame
	shared  []byte
	unmap   func() // non-nil with shared
}

// read takes one turn: one Receive, and the frames that it completes.
// It reports whether there may be more.
func (c *conn) read(scratch []byte) (more bool) {
	if !c.mayStart() {
		return false
	}
	if c.backlog {
		c.keepPartial(c.consume(c.partial))
		return true
	}
	data := scratch[:0]
	inPlace := len(c.partial) > len(scratch)/2
	if inPlace {
		c.setPartial(grow(c.partial, len(scratch)))
		data = c.partial
	} else {
		data = append(data, c.partial...)
	}
	room := data[len(data):cap(data)]
	if c.account.overBudget(len(room)) { // what is read ahead stays in memory if the connection pauses
		room = room[:min(len(room), c.skip+smallFrame)]
	}
	n, more, err := c.transport.Receive(room)
	data = data[:len(data)+n]
	if inPlace {
		c.partial = data
	}
	if n > 0 {
		if rest := c.consume(data); !inPlace || len(rest) < len(data) {
			c.keepPartial(rest)
		}
	} else if err != nil {
		c.close()
	}
	if !inPlace {
		clear(data)
	}
	// No further event will announce the end that follows a hang-up.
	return n > 0 && (more || c.backlog || c.hungUp.Load())
}

// keepPartial saves rest, which may lie within the old partial.
func (c *conn) keepPartial(rest []byte) {
	old := c.partial
	c.setPartial(append(grow(nil, len(rest)), rest...))
	recycle(old)
}

func (c *conn) setPartial(b []byte) {
	if change := cap(b) - cap(c.partial); change != 0 {
		c.account.buffer(change)
	}
	c.partial = b
}

// consume starts each whole frame in data, and returns what is left.
func (c *conn) consume(data []byte) (rest []byte) {
	frames := 0
	c.backlog = false
	for {
		skipped := min(c.skip, len(data))
		data, c.skip = data[skipped:], c.skip-skipped
		if len(data) < ipc.HeaderSize {
			break
		}
		if frames == framesPerTurn || frames > 0 && !c.mayStart() {
			c.backlog = true
			break
		}
		size, err := c.frame(data)
		if err != nil {
			c.reject(err)
			return nil
		}
		if size == 0 {
			break
		}
		c.skip = size
		frames++
	}
	c.noteProgress(frames > 0, len(data) > 0 || c.skip > 0 || c.session == nil)
	return data
}

func (c *conn) noteProgress(completedFrame, midFrame bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if midFrame {
		if completedFrame || !c.midFrame {
			c.lastFrame = time.Now()
		}
		c.armStall()
	}
	c.midFrame = midFrame
}

// frame acts on the frame that data starts with, and returns its size, or
// zero if it must wait for the rest. An error ends the connection.
func (c *conn) frame(data []byte) (size int, err error) {
	limit := ipc.MaxRequest
	if c.session == nil {
		limit = smallFrame
	}
	header, err := ipc.ParseHeader(data, limit)
	if err != nil {
		return 0, err
	}
	if !c.service.policy.takes(header.Type) || header.Status != 0 || (header.Type == ipc.TypeHello) != (c.session == nil) {
		return 0, fmt.Errorf("%w: type %d is not allowed here", ipc.ErrMalformed, header.Type)
	}
	size = ipc.HeaderSize + header.Length
	switch {
	case c.account.overBudget(size):
		if header.Type == ipc.TypeUpdate {
			return 0, errBuffersFull // skipping it would leave a hole in the stream
		}
		c.reply(header, nil, c.refuse(errBuffersFull))
		return size, nil
	case len(data) < size:
		return 0, nil
	case header.Type == ipc.TypeOperate || header.Type == ipc.TypeUpdate:
		return size, c.startWork(header, data[ipc.HeaderSize:size])
	}
	return size, c.answer(header, bytes.Clone(data[ipc.HeaderSize:size]))
}
