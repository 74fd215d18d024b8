package server

import (
	"sync"
	"time"
	"unsafe"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

// cipherSlack is how much a cipher's output can exceed its input.
const cipherSlack = 32

// Work is an Operate or Update in progress. It and its bytes are the
// session's until Finish.
type Work struct {
	Key     uint32 // an Operate's key handle, or zero
	Update  bool   // this is an Update, and Request holds only Input
	Stream  uint32
	Final   bool
	Timeout time.Duration // zero for the default
	Request op.Request

	// Room is empty, with capacity for the usual result. Appending the output
	// to it saves a copy. It may lie exactly over Request.Input.
	Room []byte
	// Shared says that Input and Room are memory that the client can still
	// write. Unless Room has no capacity, the output must fit in it.
	Shared bool

	conn    *conn
	header  ipc.Header
	cost    charge
	body    []byte
	small   [512]byte // room for an RSA-4096 result
	operate ipc.Operate
	update  ipc.Update
	output  ipc.Output
}

var works = sync.Pool{New: func() any { return new(Work) }}

func (c *conn) startWork(header ipc.Header, body []byte) error {
	w := works.Get().(*Work)
	w.conn, w.header = c, header
	w.body = append(grow(nil, len(body)+cipherSlack), body...)
	span, err := w.decode()
	if err != nil {
		w.free()
		return err
	}
	err = w.place(span)
	c.started(w.cost)
	if err != nil {
		if w.Update { // any failed Update ends its stream
			_, _ = c.session.Answer(c.ctx, &ipc.Release{Handle: ipc.Handle{Value: w.Stream}})
		}
		w.Finish(op.Result{}, c.refuse(err))
		return nil
	}
	c.session.Start(w)
	return nil
}

func (w *Work) decode() (ipc.Span, error) {
	if w.header.Type == ipc.TypeUpdate {
		m := &w.update
		err := ipc.Decode(w.body, m)
		w.Update, w.Stream, w.Final, w.Timeout, w.Request.Input = true, m.Stream, m.Final, m.Timeout, m.Input
		return m.Span, err
	}
	m := &w.operate
	err := ipc.Decode(w.body, m)
	w.Key, w.Timeout, w.Request = m.Key, m.Timeout, m.Request
	return m.Span, err
}

// place finds the input, and picks where the output goes.
func (w *Work) place(span ipc.Span) (err error) {
	class := w.Request.Algorithm.Info().Class
	w.cost.buffered = len(w.body)
	switch {
	case span.Shared && (class == op.ClassPublicKey || class == op.ClassRandom):
		return op.ErrInvalid.Errorf("%s cannot use shared memory", w.Request.Algorithm)
	case span.Shared:
		w.Shared = true
		if w.Request.Input, w.Room, err = w.conn.resolve(span); class == op.ClassDigest || class == op.ClassMAC {
			w.Room = nil
		}
		w.cost.shared = len(w.Request.Input)
	case w.Update || class == op.ClassCipher:
		start := len(w.body) - len(w.Request.Input) // the input ends the body
		w.Room = w.body[start : start : len(w.body)+cipherSlack]
	case class == op.ClassRandom:
		if w.conn.account.overBudget(w.Request.Size) {
			return errBuffersFull
		}
		w.cost.buffered += min(max(w.Request.Size, 0), op.MaxRandom)
	default:
		w.Room = w.small[:0]
	}
	return err
}

// Abandoned reports that the caller has gone, so that the work can be dropped.
func (w *Work) Abandoned() bool { return w.conn.closed.Load() }

// Finish sends the reply, and wipes the request and the result. It does not block.
func (w *Work) Finish(result op.Result, err error) {
	w.output.Result = result
	if room := w.Room[:cap(w.Room)]; w.Shared && len(room) > 0 && err == nil {
		if len(result.Output) > len(room) {
			err = w.conn.refuse(op.ErrInvalid.Errorf("the output needs %d bytes of shared memory, and has %d", len(result.Output), len(room)))
		} else if unsafe.SliceData(result.Output) != &room[0] {
			copy(room, result.Output)
		}
		w.output.SharedLength, w.output.Result.Output = uint32(len(result.Output)), nil
	}
	w.conn.finished(w.header, w.cost, &w.output, err)
	if !within(result.Output, w.Room) { // the room is wiped with the request, or is the client's
		clear(result.Output)
	}
	w.free()
}

func within(part, whole []byte) bool {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(part))) - uintptr(unsafe.Pointer(unsafe.SliceData(whole)))
	return offset < uintptr(cap(whole))
}

func (w *Work) free() {
	recycle(w.body[:len(w.body)+cipherSlack])
	*w = Work{}
	works.Put(w)
}
