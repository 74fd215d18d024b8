package ossl

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A secret is a cipher's or HMAC's key. It enters the module with each request.
type secret struct {
	public op.Key
	value  []byte
}

func (s *secret) Facts() provider.KeyFacts { return provider.KeyFacts{Public: s.public} }
func (s *secret) Close()                   { clear(s.value) }

// bulkCall returns the call that starts a cipher, digest or HMAC, with no input.
func bulkCall(k provider.Key, r *op.Request) (call, error) {
	info := r.Algorithm.Info()
	c := call{secret: r.Secret, hash: info.Hash}
	if s, ok := k.(*secret); ok {
		c.secret = s.value
	}
	switch {
	case info.Class == op.ClassCipher:
		c.step, c.algorithm, c.encrypt = stepCipher, r.Algorithm, r.Verb == op.Encrypt
		c.iv, c.extra, c.tag, c.tagSize = r.IV, r.Extra, r.Tag, r.Size
		if c.tagSize < 0 || c.tagSize > 16 || len(c.iv) != info.IVSize && info.Mode != op.ModeGCM {
			return c, op.ErrInvalid.Errorf("%s takes no such IV or tag", r.Algorithm)
		}
	case hashes[info.Hash] == 0:
		return c, op.ErrUnsupported.Errorf("p11accel does not ask OpenSSL for %s", r.Algorithm)
	case info.Class == op.ClassMAC:
		c.step = stepHMAC
	default:
		c.step = stepDigest
	}
	return c, nil
}

func (d *Device) runBulk(t *provider.Task) error {
	if t.Algorithm == op.RAND {
		c := call{step: stepRandom, room: t.Size}
		err := d.do(&c, t.Deadline)
		deliver(t, c.out)
		return err
	}
	c, err := bulkCall(t.Key, &t.Request)
	if err != nil {
		return err
	}
	c.final = true
	err = d.feed(&c, t)
	d.free(nil, c.state)
	return err
}

// feed makes c with a task's input, and gives the task the output.
func (d *Device) feed(c *call, t *provider.Task) error {
	if c.in, c.room = t.Input, 0; c.step == stepCipher {
		c.room = len(t.Input)
	}
	switch err := d.do(c, t.Deadline); {
	case errors.Is(err, errRejected):
		return op.ErrDecrypt.Errorf("the tag does not match")
	case err != nil:
		return err
	}
	if c.step == stepCipher && len(c.out) > len(t.Input) {
		c.out, t.Result.Tag = c.out[:len(t.Input)], bytes.Clone(c.out[len(t.Input):])
	}
	deliver(t, c.out)
	return nil
}

// A stream is a digest, HMAC or RC4 whose state is in the module.
type stream struct {
	d      *Device
	copies bool

	mu   sync.Mutex // a daemon that has given up on a piece may close the stream while it runs
	call call
	over bool
}

// OpenStream implements provider.Provider.
func (d *Device) OpenStream(ctx context.Context, k provider.Key, r op.Request) (provider.Stream, error) {
	o, err := d.offer(r.Algorithm)
	if err != nil {
		return nil, err
	}
	if !o.streams {
		return nil, op.ErrUnsupported.Errorf("the module takes the input of %s only whole", r.Algorithm)
	}
	return d.openStream(ctx, k, r, o.copies)
}

// openStream enters the module at once, so that a refusal comes while another provider can still take over.
func (d *Device) openStream(ctx context.Context, k provider.Key, r op.Request, copies bool) (provider.Stream, error) {
	c, err := bulkCall(k, &r)
	if err != nil {
		return nil, err
	}
	deadline, _ := ctx.Deadline()
	err = d.do(&c, deadline)
	return d.adopt(call{step: c.step, state: c.state}, copies, err)
}

func (d *Device) adopt(c call, copies bool, err error) (provider.Stream, error) {
	if err != nil {
		d.free(nil, c.state)
		return nil, err
	}
	d.streams.Add(1)
	return &stream{d: d, copies: copies, call: c}, nil
}

var errStreamOver = op.ErrUnavailable.Errorf("the stream has ended")

func (s *stream) feed(t *provider.Task) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.over {
		return errStreamOver
	}
	c := s.call
	c.final = t.Final
	err := s.d.feed(&c, t)
	s.over = t.Final || err != nil
	return err
}

func (s *stream) Copy(ctx context.Context) (provider.Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.copies:
		return nil, op.ErrUnsupported.Errorf("the module cannot copy this stream")
	case s.over:
		return nil, errStreamOver
	}
	c := call{step: stepCopy, from: s.call.state}
	deadline, _ := ctx.Deadline()
	err := s.d.do(&c, deadline)
	return s.d.adopt(call{step: s.call.step, state: c.state}, true, err)
}

func (s *stream) Close() {
	go func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.over = true
		_ = s.d.do(&call{step: stepFree, state: s.call.state}, time.Time{}) // it cannot fail
		s.d.streams.Add(-1)
	}()
}

// widen restores the leading zeros of a number, and wipes the original.
func widen(number []byte, width int) []byte {
	if len(number) >= width {
		return number
	}
	defer clear(number)
	return slices.Concat(make([]byte, width-len(number)), number)
}
