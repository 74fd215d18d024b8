package scheme

import (
	"encoding/binary"
	"math/bits"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
)

// blockScheme is for ECB, CBC and CTR. The daemon keeps the IV and any odd
// bytes itself, so each task stands alone: it can go to any provider, be
// retried, and holds no token session between a stream's pieces.
type blockScheme struct{}

// A chain is what a block-cipher stream carries from one piece to the next.
type chain struct {
	iv [16]byte
	// held is input short of a block, or the block that may turn out to be
	// padding. For CTR it is zeros in place of the used part of a block.
	held    [16]byte
	holding int
}

func (blockScheme) accept(o *Operation) (done bool, err error) {
	if err := checkSecret(o); err != nil {
		return false, err
	}
	r, info := &o.Request, o.Request.Algorithm.Info()
	var before chain
	if copy(before.iv[:], r.IV); o.piece {
		before = o.stream.chain
	}
	held, total := before.held[:before.holding], before.holding+len(r.Input)
	o.iv = before.iv

	// take is how much of held and the input goes to the provider now.
	take, padding := total, 0
	switch size := info.BlockSize; {
	case info.Mode == op.ModeCTR:
		o.skip = len(held)
	case !o.ends():
		if take -= total % size; take == total && total > 0 && r.Padding == op.PadPKCS7 && r.Verb == op.Decrypt {
			take -= size
		}
	case r.Padding == op.PadPKCS7 && r.Verb == op.Encrypt:
		padding = size - total%size
	case total%size != 0 || total == 0 && r.Padding == op.PadPKCS7:
		return false, op.ErrInvalid.Errorf("%s takes whole blocks of %d bytes, and the input ends %d bytes into one", r.Algorithm, size, total%size)
	}
	if err := o.reserve(take+padding, take+padding-o.skip); err != nil {
		return false, err
	}
	if o.piece {
		o.stream.hold(held, r.Input, take, info.Mode)
	}
	if take+padding == o.skip {
		return true, nil
	}

	if o.rest = r.Input[:take-len(held)]; len(held) > 0 || padding > 0 {
		joined := o.Result.Output[:take]
		copy(joined[len(held):], o.rest) // first, as it may only be moving along
		copy(joined, held)
		if o.rest = joined; padding > 0 {
			o.rest = pad.AppendPKCS7(joined, info.BlockSize)
		}
	}
	return false, nil
}

// hold keeps what is left of held and input after the first take bytes.
func (c *chain) hold(held, input []byte, take int, mode op.Mode) {
	switch {
	case mode == op.ModeCTR:
		c.holding = take % len(c.held)
	case take == 0:
		c.holding += copy(c.held[len(held):], input)
	default:
		c.holding = copy(c.held[:], input[take-len(held):])
	}
}

func (blockScheme) prepare(o *Operation) error {
	t, info := &o.Task, o.Request.Algorithm.Info()
	n := min(len(o.rest), sliceSize(t.Algorithm))
	if info.Mode == op.ModeCTR {
		// Some tokens wrap the counter's low 32 bits and some carry, so no task crosses there.
		blocksLeft := 1<<32 - int(binary.BigEndian.Uint32(o.iv[12:]))
		n = min(n, 16*blocksLeft)
	}
	t.Padding, t.Input, t.IV = op.PadNone, o.rest[:n], o.iv[:info.IVSize]
	t.Result.Output = o.Result.Output[len(o.Result.Output):]
	if info.Mode == op.ModeCBC && t.Verb == op.Decrypt {
		copy(o.nextIV[:], t.Input[n-info.BlockSize:]) // the output may overwrite it
	}
	return nil
}

func (blockScheme) collect(o *Operation) (done bool, err error) {
	t, info := &o.Task, o.Request.Algorithm.Info()
	n := len(t.Input)
	if err := expect(t, n); err != nil {
		return false, err
	}
	switch {
	case info.Mode == op.ModeCTR:
		low, carry := bits.Add64(binary.BigEndian.Uint64(o.iv[8:]), uint64(n/16), 0)
		binary.BigEndian.PutUint64(o.iv[:8], binary.BigEndian.Uint64(o.iv[:8])+carry)
		binary.BigEndian.PutUint64(o.iv[8:], low)
	case info.Mode == op.ModeCBC && t.Verb == op.Encrypt:
		copy(o.iv[:], t.Result.Output[n-info.BlockSize:])
	case info.Mode == op.ModeCBC:
		o.iv = o.nextIV
	}
	o.Result.Output = extend(o.Result.Output, t.Result.Output)
	if o.rest = o.rest[n:]; len(o.rest) > 0 {
		return false, nil
	}

	if o.piece {
		o.stream.iv = o.iv
	}
	out := o.Result.Output[o.skip:]
	if o.ends() && o.Request.Padding == op.PadPKCS7 && t.Verb == op.Decrypt {
		last := len(out) - info.BlockSize
		kept, err := pad.TrimPKCS7(out[last:])
		if err != nil {
			clear(out)
			return true, err
		}
		out = out[:last+len(kept)]
	}
	o.Result.Output = out
	return true, nil
}
