package server

import (
	"errors"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/server/internal/transport"
)

// share maps the file that came with a ShareMemory.
func (c *conn) share(size int) error {
	file := c.transport.TakeFile()
	if file == nil {
		return op.ErrInvalid.Errorf("ShareMemory came without a descriptor")
	}
	defer file.Discard()
	if c.shared != nil {
		return op.ErrInvalid.Errorf("this connection already has shared memory")
	}
	if size == 0 || size > ipc.MaxShared {
		return op.ErrInvalid.Errorf("shared memory must be 1 to %d bytes, not %d", ipc.MaxShared, size)
	}
	memory, unmap, err := file.Map(size)
	if errors.Is(err, transport.ErrUnsafeFile) {
		return op.ErrInvalid.Errorf("shared memory must be a memfd of at least %d bytes, sealed against shrinking and growing", size)
	}
	if err != nil {
		return op.ErrInvalid.Errorf("cannot map the shared memory for reading and writing: %w", err)
	}
	if err := c.account.share(int64(size)); err != nil {
		unmap()
		return err
	}
	c.shared, c.unmap = memory, unmap
	return nil
}

// resolve turns a Span into the input, and the empty room for the output.
func (c *conn) resolve(s ipc.Span) (input, room []byte, err error) {
	in, inEnd := int(s.InOffset), int(s.InOffset)+int(s.InLength)
	out, outEnd := int(s.OutOffset), int(s.OutOffset)+int(s.OutRoom)
	switch {
	case c.shared == nil:
		return nil, nil, op.ErrInvalid.Errorf("this connection has no shared memory: send ShareMemory first")
	case inEnd > len(c.shared) || outEnd > len(c.shared):
		return nil, nil, op.ErrInvalid.Errorf("the request reaches past the %d bytes of shared memory", len(c.shared))
	case in != out && max(in, out) < min(inEnd, outEnd):
		return nil, nil, op.ErrInvalid.Errorf("input and output overlap in shared memory: give them one offset, or separate ranges")
	}
	return c.shared[in:inEnd:inEnd], c.shared[out:out:outEnd], nil
}
