package engine

import (
	"encoding/binary"
	"math/bits"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
)

// blockRecipe is for ECB, CBC and CTR. The engine keeps the IV and any odd
// bytes itself, so each task stands alone: it can go to any provider, be
// retried, and holds no token session between a stream's pieces.
type blockRecipe struct{}

// A chain is what a block-cipher stream carries from one piece to the next.
type chain struct {
	iv [16]byte
	// held is input short of a block, or the block that may turn out to be
	// padding. For CTR it is zeros in place of the used part of a block.
	held    [16]byte
	holding int
}

func (blockRecipe) accept(j *job) (done bool, err error) {
	if err := checkSecret(j); err != nil {
		return false, err
	}
	r, info := &j.Request, j.Request.Algorithm.Info()
	var before chain
	if copy(before.iv[:], r.IV); j.Update {
		before = j.stream.chain
	}
	held, total := before.held[:before.holding], before.holding+len(r.Input)
	j.iv = before.iv

	// take is how much of held and the input goes to the provider now.
	take, padding := total, 0
	switch size := info.BlockSize; {
	case info.Mode == op.ModeCTR:
		j.skip = len(held)
	case !j.ends():
		if take -= total % size; take == total && total > 0 && r.Padding == op.PadPKCS7 && r.Verb == op.Decrypt {
			take -= size
		}
	case r.Padding == op.PadPKCS7 && r.Verb == op.Encrypt:
		padding = size - total%size
	case total%size != 0 || total == 0 && r.Padding == op.PadPKCS7:
		return false, op.ErrInvalid.Errorf("%s takes whole blocks of %d bytes, and the input ends %d bytes into one", r.Algorithm, size, total%size)
	}
	if err := j.reserve(take+padding, take+padding-j.skip); err != nil {
		return false, err
	}
	if j.Update {
		j.stream.hold(held, r.Input, take, info.Mode)
	}
	if take+padding == j.skip {
		return true, nil
	}

	if j.rest = r.Input[:take-len(held)]; len(held) > 0 || padding > 0 {
		joined := j.result.Output[:take]
		copy(joined[len(held):], j.rest) // first, as it may only be moving along
		copy(joined, held)
		if j.rest = joined; padding > 0 {
			j.rest = pad.AppendPKCS7(joined, info.BlockSize)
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

func (blockRecipe) prepare(j *job) error {
	t, info := &j.task, j.Request.Algorithm.Info()
	n := min(len(j.rest), sliceSize(t.Algorithm))
	if info.Mode == op.ModeCTR {
		// Some tokens wrap the counter's low 32 bits and some carry, so no task crosses there.
		blocksLeft := 1<<32 - int(binary.BigEndian.Uint32(j.iv[12:]))
		n = min(n, 16*blocksLeft)
	}
	t.Padding, t.Input, t.IV = op.PadNone, j.rest[:n], j.iv[:info.IVSize]
	t.Result.Output = j.result.Output[len(j.result.Output):]
	if info.Mode == op.ModeCBC && t.Verb == op.Decrypt {
		copy(j.nextIV[:], t.Input[n-info.BlockSize:]) // the output may overwrite it
	}
	return nil
}

func (blockRecipe) collect(j *job) (done bool, err error) {
	t, info := &j.task, j.Request.Algorithm.Info()
	n := len(t.Input)
	if err := expect(t, n); err != nil {
		return false, err
	}
	switch {
	case info.Mode == op.ModeCTR:
		low, carry := bits.Add64(binary.BigEndian.Uint64(j.iv[8:]), uint64(n/16), 0)
		binary.BigEndian.PutUint64(j.iv[:8], binary.BigEndian.Uint64(j.iv[:8])+carry)
		binary.BigEndian.PutUint64(j.iv[8:], low)
	case info.Mode == op.ModeCBC && t.Verb == op.Encrypt:
		copy(j.iv[:], t.Result.Output[n-info.BlockSize:])
	case info.Mode == op.ModeCBC:
		j.iv = j.nextIV
	}
	j.result.Output = extend(j.result.Output, t.Result.Output)
	if j.rest = j.rest[n:]; len(j.rest) > 0 {
		return false, nil
	}

	if j.Update {
		j.stream.iv = j.iv
	}
	out := j.result.Output[j.skip:]
	if j.ends() && j.Request.Padding == op.PadPKCS7 && t.Verb == op.Decrypt {
		last := len(out) - info.BlockSize
		kept, err := pad.TrimPKCS7(out[last:])
		if err != nil {
			clear(out)
			return true, err
		}
		out = out[:last+len(kept)]
	}
	j.result.Output = out
	return true, nil
}
