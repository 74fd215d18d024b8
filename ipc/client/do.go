package client

import (
	"bytes"
	"context"
	"runtime"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

const gcmTagSize = 16

// Do runs one operation. key is nil for a digest, for random bytes, and for a
// cipher or HMAC whose key is r.Secret. Input may be of any length, except
// that GCM takes at most [op.MaxGCM] bytes, and Ed25519 and ML-DSA [op.MaxMessage]. A signature that does not verify
// is [op.ErrBadSignature].
func (c *Client) Do(ctx context.Context, key *Key, r op.Request) (op.Result, error) {
	return c.do(ctx, nil, key, &r)
}

// DoInto is [Client.Do] with the output written to the start of dst. For a
// cipher, dst must be as long as the input, with any padding that encryption
// adds. It may start where r.Input does, but must not otherwise overlap it.
// What dst holds past the output, or after an error, is undefined. GCM
// encryption is fastest if dst ends a Buffer or has 16 bytes to spare.
//
// Input and dst that lie in a [Buffer] are not copied. A request whose output
// goes to a Buffer is not repeated if the daemon goes away while running it,
// and fails with [op.ErrUnavailable].
func (c *Client) DoInto(ctx context.Context, dst []byte, key *Key, r op.Request) (op.Result, error) {
	if dst == nil {
		dst = []byte{}
	}
	if room := outputRoom(&r); len(dst) < room {
		return op.Result{}, errShortOutput(len(dst), room)
	}
	if overlaps(dst, r.Input) && address(dst) != address(r.Input) {
		return op.Result{}, op.ErrInvalid.Errorf("dst overlaps the input: use the same start, or separate memory")
	}
	return c.do(ctx, dst, key, &r)
}

func errShortOutput(have, need int) error {
	return op.ErrInvalid.Errorf("dst has %d bytes, and the output needs %d", have, need)
}

// outputRoom is the most that a cipher can make of r. It is zero for other
// algorithms, whose output always travels in a frame.
func outputRoom(r *op.Request) int {
	info := r.Algorithm.Info()
	switch {
	case info.Class != op.ClassCipher:
		return 0
	case r.Padding == op.PadPKCS7 && r.Verb == op.Encrypt:
		return len(r.Input) + info.BlockSize - len(r.Input)%info.BlockSize
	}
	return len(r.Input)
}

// spareRoom is what the daemon can use beyond outputRoom: with space for the
// tag, it encrypts GCM where it is instead of copying.
func spareRoom(r *op.Request) int {
	if r.Verb == op.Encrypt && r.Algorithm.Info().Mode == op.ModeGCM {
		return gcmTagSize
	}
	return 0
}

func isBulk(a op.Algorithm) bool {
	class := a.Info().Class
	return class == op.ClassCipher || class == op.ClassDigest || class == op.ClassMAC
}

// do allocates the output if dst is nil.
func (c *Client) do(ctx context.Context, dst []byte, key *Key, r *op.Request) (op.Result, error) {
	defer runtime.KeepAlive(key)
	if len(r.Input) > op.MaxGCM && isBulk(r.Algorithm) {
		return c.doAsStream(ctx, dst, key, r)
	}
	var result op.Result
	err := c.retry(ctx, func(bounded context.Context, conn *connection) error {
		handle, err := c.admit(bounded, conn, key, r)
		if err != nil {
			return err
		}
		t := transfer{encrypting: r.Verb == op.Encrypt}
		if isBulk(r.Algorithm) {
			if err := c.place(bounded, conn, &t, r.Input, dst, outputRoom(r), spareRoom(r)); err != nil {
				return err
			}
			defer t.release()
		}
		request := &ipc.Operate{Key: handle, Timeout: timeLeft(ctx), Request: *r, Span: t.span}
		if result, err = t.run(bounded, conn, request); err != nil {
			if t.direct {
				return unrepeatable(err, "the output buffer may be half written")
			}
			return err
		}
		result.Output, err = t.deliver(dst, result.Output)
		return err
	})
	if err != nil {
		return op.Result{}, err
	}
	return result, nil
}

// admit checks that r may be sent on conn, and returns key's handle there.
func (c *Client) admit(ctx context.Context, conn *connection, key *Key, r *op.Request) (uint32, error) {
	if len(r.Secret) > 0 && conn.untrusted != nil {
		return 0, conn.untrusted
	}
	return key.handle(ctx, c, conn)
}

// doAsStream runs a request that is too long to send whole.
func (c *Client) doAsStream(ctx context.Context, dst []byte, key *Key, r *op.Request) (op.Result, error) {
	if r.Algorithm.Info().Mode == op.ModeGCM {
		return op.Result{}, op.ErrInvalid.Errorf("%d bytes are too long for %s, which takes at most %d: split the message",
			len(r.Input), r.Algorithm, op.MaxGCM)
	}
	room := dst
	if dst == nil {
		room = make([]byte, outputRoom(r))
	}
	repeatable := !overlaps(dst, r.Input)
	var out *bytes.Buffer
	// Each part has the client's timeout, so the whole is not bounded here.
	for firstLoss := (time.Time{}); ; {
		out = bytes.NewBuffer(room[:0:len(room)])
		s, err := c.openStream(ctx, out, key, r)
		if err != nil {
			return op.Result{}, err
		}
		_, _ = s.Write(r.Input) // Close repeats the error
		if err = s.Close(); err == nil {
			break
		}
		if dst == nil {
			clear(out.Bytes())
		}
		if firstLoss.IsZero() {
			firstLoss = time.Now()
		}
		if !repeatable || s.conn.usable() || time.Since(firstLoss) > max(c.options.ReconnectWait, 0) {
			return op.Result{}, err
		}
	}
	if dst != nil && out.Len() > len(dst) {
		return op.Result{}, errShortOutput(len(dst), out.Len())
	}
	return op.Result{Output: out.Bytes()}, nil
}

// Random fills p with a provider's random bytes, mixed with the kernel's.
func (c *Client) Random(ctx context.Context, p []byte) error {
	for len(p) > 0 {
		size := min(len(p), op.MaxRandom)
		result, err := c.Do(ctx, nil, op.Request{Algorithm: op.RAND, Verb: op.Generate, Size: size})
		if err != nil {
			return err
		}
		if len(result.Output) != size {
			return op.ErrFailed.Errorf("the daemon sent %d random bytes instead of %d", len(result.Output), size)
		}
		p = p[copy(p, result.Output):]
		clear(result.Output)
	}
	return nil
}
