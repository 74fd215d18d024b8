package client

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

const (
	// streamChunk is the most that a stream sends at once. It stays in the
	// processor's cache between the copy and the cipher.
	streamChunk = 256 << 10
	// streamSlack is how much longer a block cipher's output can be than one
	// part's input.
	streamSlack = 2 * 16
)

// A Stream is a cipher, digest or HMAC over input of any length, split at any
// byte, in constant memory. Each Write is a round trip, so put a
// [bufio.Writer] in front of small ones. It is not safe for concurrent use.
//
// A Stream cannot outlive its connection: if the daemon restarts, it fails
// with [op.ErrUnavailable]. After any error, every call returns that error.
type Stream struct {
	binding
	client *Client
	ctx    context.Context
	out    io.Writer

	cipher, encrypting bool

	err     error
	abandon func()      // frees the daemon's state; only its first call counts
	unwatch func() bool // stops ctx from calling abandon
	cleanup runtime.Cleanup
}

// NewStream starts r, which has no Input, as a stream whose output goes to w:
// a cipher's as it comes, and a digest at [Stream.Close]. key is as for
// [Client.Do]. ctx covers the stream's whole life; cancel it to abandon the
// stream. GCM cannot be a stream.
func (c *Client) NewStream(ctx context.Context, w io.Writer, key *Key, r op.Request) (*Stream, error) {
	if len(r.Input) > 0 {
		return nil, op.ErrInvalid.Errorf("a stream's request has no Input: pass it to Write")
	}
	if w == nil {
		return nil, op.ErrInvalid.Errorf("a stream needs a writer for its output")
	}
	return c.openStream(ctx, w, key, &r)
}

func (c *Client) openStream(ctx context.Context, w io.Writer, key *Key, r *op.Request) (*Stream, error) {
	defer runtime.KeepAlive(key)
	s := &Stream{client: c, ctx: ctx, out: w, cipher: r.Algorithm.Info().Class == op.ClassCipher, encrypting: r.Verb == op.Encrypt}
	err := c.retry(ctx, func(ctx context.Context, conn *connection) error {
		handle, err := c.admit(ctx, conn, key, r)
		if err != nil {
			return err
		}
		var opened ipc.Handle
		err = conn.Call(ctx, &ipc.OpenStream{Key: handle, Request: *r}, &opened)
		s.binding = binding{conn, opened.Value}
		return err
	})
	if err != nil {
		return nil, err
	}
	s.abandon = sync.OnceFunc(s.release)
	s.unwatch = context.AfterFunc(ctx, s.abandon)
	s.cleanup = runtime.AddCleanup(s, func(abandon func()) { abandon() }, s.abandon)
	return s, nil
}

// Write feeds p to the stream.
func (s *Stream) Write(p []byte) (n int, err error) {
	for n < len(p) {
		part := p[n:min(n+streamChunk, len(p))]
		if err := s.update(part, false); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, s.err
}

// ReadFrom feeds the stream all of r. [io.Copy] calls it, and so sends larger
// parts than it would by itself.
func (s *Stream) ReadFrom(r io.Reader) (total int64, err error) {
	part := make([]byte, streamChunk)
	defer clear(part)
	for {
		n, readErr := r.Read(part)
		n, err = s.Write(part[:n])
		total += int64(n)
		switch {
		case err != nil:
			return total, err
		case errors.Is(readErr, io.EOF):
			return total, nil
		case readErr != nil:
			return total, readErr
		}
	}
}

// Close ends the input and writes the last block or the digest. Its error
// matters: bad padding and a partial block show only here. It does not close
// the stream's writer.
func (s *Stream) Close() error { return s.update(nil, true) }

func (s *Stream) update(input []byte, final bool) error {
	if s.err != nil {
		return s.err
	}
	err := s.send(input, final)
	if err == nil && !final {
		return nil
	}
	s.unwatch()
	s.cleanup.Stop()
	if err == nil {
		s.err = ErrClosed
		return nil
	}
	s.abandon()
	s.err = err
	return err
}

func (s *Stream) send(input []byte, final bool) error {
	t := transfer{encrypting: s.encrypting}
	defer t.release()
	output, err := s.exchange(&t, input, final)
	if err != nil {
		if s.ctx.Err() != nil {
			err = s.ctx.Err() // which is why the handle is gone
		}
		return s.client.explain(unrepeatable(err, "the stream cannot go on"))
	}
	if len(output) == 0 {
		return nil
	}
	defer t.wipe(output)
	n, err := s.out.Write(output)
	if err == nil && n < len(output) {
		return io.ErrShortWrite
	}
	return err
}

func (s *Stream) exchange(t *transfer, input []byte, final bool) ([]byte, error) {
	if !s.conn.usable() {
		return nil, op.ErrUnavailable.Errorf("the stream cannot go on: the connection that it began on has ended")
	}
	ctx, cancel := s.client.bound(s.ctx)
	defer cancel()
	room := 0
	if s.cipher {
		room = len(input) + streamSlack
	}
	if err := s.client.place(ctx, s.conn, t, input, nil, room, 0); err != nil {
		return nil, err
	}
	result, err := t.run(ctx, s.conn, &ipc.Update{Stream: s.handle, Timeout: timeLeft(s.ctx), Final: final, Input: input, Span: t.span})
	return result.Output, err
}
