package interp

import (
	"errors"
	"math/bits"
)

type vector [8]uint64

//go:norace
func (c *CPU) stepVector(in *instruction) error {
	dst, a, b := &c.vectors[in.dst%32], &c.vectors[in.src1%32], &c.vectors[in.src2%32]
	if in.memory {
		if in.op == opBroadcastPair {
			pair, err := c.address(in, 2)
			if err == nil {
				*dst = vector{pair[0], pair[1], pair[0], pair[1], pair[0], pair[1], pair[0], pair[1]}
			}
			return err
		}
		words, err := c.address(in, 8)
		if err != nil {
			return err
		}
		if in.op == opVectorStore {
			*(*vector)(words) = *b
			return nil
		}
		b = (*vector)(words)
	}

	const low52 = 1<<52 - 1
	switch in.op {
	case opMulLow:
		c.Multiplications++
		for i := range dst {
			dst[i] += a[i] * b[i] & low52
		}
	case opMulHigh:
		c.Multiplications++
		for i := range dst {
			high, _ := bits.Mul64(a[i]<<12, b[i]&low52)
			dst[i] += high
		}
	case opVectorMove:
		*dst = *b
	case opTest, opCompare:
		return c.compare(in, a, b)
	default:
		c.compute(in, dst, a, b)
	}
	return nil
}

// compute does the instructions that may write under a mask.
//
//go:norace
func (c *CPU) compute(in *instruction, dst, a, b *vector) {
	var r vector
	switch in.op {
	case opVectorAdd:
		for i := range r {
			r[i] = a[i] + b[i]
		}
	case opVectorSub:
		for i := range r {
			r[i] = a[i] - b[i]
		}
	case opVectorAnd:
		for i := range r {
			r[i] = a[i] & b[i]
		}
	case opVectorXor:
		for i := range r {
			r[i] = a[i] ^ b[i]
		}
	case opVectorShift:
		for i := range r {
			r[i] = b[i] >> in.imm
		}
	case opVectorShiftSigned:
		for i := range r {
			r[i] = uint64(int64(b[i]) >> in.imm)
		}
	case opTernary: // bits of dst, src1 and src2, most significant first, index the immediate
		for rows := uint8(in.imm); rows != 0; rows &= rows - 1 {
			row := uint64(bits.TrailingZeros8(rows))
			flipDst, flipA, flipB := row>>2-1, row>>1&1-1, row&1-1
			for i := range r {
				r[i] |= (dst[i] ^ flipDst) & (a[i] ^ flipA) & (b[i] ^ flipB)
			}
		}
	case opBlend:
		r = *b
	case opAlign: // src1 above src2, moved down
		for i := range r {
			if j := i + int(in.imm%8); j < 8 {
				r[i] = b[j]
			} else {
				r[i] = a[j-8]
			}
		}
	case opShuffle: // two quarters of src1, then two of src2
		for quarter, from := range [...]*vector{a, a, b, b} {
			j := in.imm >> (2 * quarter) % 4
			r[2*quarter], r[2*quarter+1] = from[2*j], from[2*j+1]
		}
	case opBroadcastScalar:
		for i := range r {
			r[i] = c.scalars[in.src2].value
		}
	}
	if in.mask != 0 {
		otherwise := dst
		if in.zeroing {
			otherwise = &vector{}
		} else if in.op == opBlend {
			otherwise = a
		}
		for i := range r {
			if c.masks[in.mask]>>i&1 == 0 {
				r[i] = otherwise[i]
			}
		}
	}
	*dst = r
}

//go:norace
func (c *CPU) compare(in *instruction, a, b *vector) error {
	const equal, notLessOrEqual = 0, 6
	var mask uint16
	for i := range a {
		var holds bool
		switch {
		case in.op == opTest:
			holds = a[i]&b[i] != 0
		case in.imm == equal:
			holds = a[i] == b[i]
		case in.imm == notLessOrEqual:
			holds = a[i] > b[i]
		default:
			return errors.New("has an unknown predicate")
		}
		if holds {
			mask |= 1 << i
		}
	}
	c.masks[in.dst] = mask
	return nil
}
