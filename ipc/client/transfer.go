package client

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/link"
)

const (
	// sharedFrom is the length from which two copies through shared memory
	// cost less than the socket's.
	sharedFrom = 4 << 10
	// quarantine is how long memory rests after its connection broke, since a
	// daemon that is still alive may be finishing a slice of work in it.
	quarantine = 2 * time.Second
	// askAgain is how long a refusal to map shared memory stands.
	askAgain = time.Second
)

// A transfer is where one request's payload travels. The zero transfer is the
// frame itself.
type transfer struct {
	span    ipc.Span
	in, out *block // each holds a reference; they may be the same block
	room    []byte // where the daemon writes the output
	direct  bool   // room is the caller's dst

	encrypting bool // the output is no secret
}

// place moves a request's payload to shared memory, if it is there already or
// is worth moving. room is how much output to expect, and spare how much
// more the daemon is given if that is easy.
func (c *Client) place(ctx context.Context, conn *connection, t *transfer, input, dst []byte, room, spare int) error {
	if len(input) < sharedFrom {
		return nil
	}
	mayWait := len(input) > ipc.MaxInput
	err := c.share(ctx, conn)
	if err == nil {
		err = t.stage(ctx, &c.memory, input, dst, room, spare, mayWait)
	}
	if err != nil {
		t.release()
		if mayWait || errors.Is(err, link.ErrBroken) {
			return err
		}
	}
	return nil // a frame will do where shared memory could not be had
}

func (t *transfer) stage(ctx context.Context, memory *arena, input, dst []byte, room, spare int, mayWait bool) (err error) {
	t.in = memory.find(input)
	if room > 0 && len(dst) >= room {
		t.out = memory.find(dst)
	}
	switch t.direct = t.out != nil; {
	case t.direct:
		tail := t.out.bytes[int(memory.offset(dst))-t.out.offset:]
		if len(tail) == len(dst)+gcmTagSize { // dst ends its Buffer
			dst = tail
		}
		t.room = dst[:min(room+spare, len(dst))]
	case t.in != nil && room == 0:
		t.room = input[:0]
	default:
		if t.out, err = memory.borrow(ctx, max(room+spare, len(input)), mayWait); err != nil {
			return err
		}
		t.room = t.out.bytes[:room+spare]
	}
	if t.in == nil {
		staged := t.room[:len(input)]
		copy(staged, input)
		input = staged
	}
	t.span = ipc.Span{
		Shared:   true,
		InOffset: memory.offset(input), InLength: uint32(len(input)),
		OutOffset: memory.offset(t.room), OutRoom: uint32(len(t.room)),
	}
	return nil
}

// run sends request and returns its result. Output in shared memory is good
// until release.
func (t *transfer) run(ctx context.Context, conn *connection, request ipc.Request) (op.Result, error) {
	var reply ipc.Output
	if !t.span.Shared {
		err := conn.Call(ctx, request, &reply)
		return reply.Result, err
	}
	// If the caller gives up, the memory stays reserved until the daemon has too.
	in, out := t.in.retain(), t.out.retain()
	err := conn.CallShared(ctx, request, &reply, func(answered bool) {
		if !answered {
			in.releaseAfter(quarantine)
			out.releaseAfter(quarantine)
			return
		}
		in.release()
		out.release()
	})
	switch length := uint64(reply.SharedLength); {
	case err != nil:
		return op.Result{}, err
	case length > uint64(len(t.room)):
		return op.Result{}, op.ErrFailed.Errorf("the daemon claims %d bytes of output in room for %d", length, len(t.room))
	case length > 0:
		reply.Result.Output = t.room[:length]
		if t.encrypting && !t.direct { // ciphertext has replaced that much of the input
			t.out.secret = t.out.secret[length:]
		}
	}
	return reply.Result, nil
}

// deliver moves run's output to dst, or if that is nil to memory of its own.
func (t *transfer) deliver(dst, output []byte) ([]byte, error) {
	if dst != nil || t.span.Shared {
		defer t.wipe(output)
	}
	switch {
	case dst == nil && t.span.Shared:
		return bytes.Clone(output), nil
	case dst == nil:
		return output, nil
	case len(output) > len(dst):
		return nil, errShortOutput(len(dst), len(output))
	case address(output) != address(dst):
		copy(dst, output)
	}
	return dst[:len(output)], nil
}

// wipe clears run's output if it came in a frame. Shared memory is either the
// caller's Buffer, or wiped on release.
func (t *transfer) wipe(output []byte) {
	if !overlaps(output, t.room) {
		clear(output)
	}
}

func (t *transfer) release() {
	t.in.release()
	t.out.release()
	*t = transfer{}
}

// share has the daemon map the client's arena, once for each connection.
func (c *Client) share(ctx context.Context, conn *connection) error {
	if conn.shared.Load() {
		return nil
	}
	if err := conn.sharing.enter(ctx); err != nil {
		return err
	}
	// A connection may register memory only once, so the answer is awaited
	// even if this caller leaves.
	answer := make(chan error, 1)
	go func() {
		defer conn.sharing.leave()
		if !conn.shared.Load() && time.Now().After(conn.refusedUntil) {
			conn.refused = c.memory.withFile(func(fd int) error {
				return conn.Share(context.WithoutCancel(ctx), fd, arenaSize)
			})
			conn.refusedUntil = time.Now().Add(askAgain)
			conn.shared.Store(conn.refused == nil)
		}
		answer <- conn.refused
	}()
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
