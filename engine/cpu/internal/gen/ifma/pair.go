package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// In the pair layout, the limbs of two numbers alternate, so that a vector holds
// four limbs of each. It serves one request: its halves modulo p and q.
const (
	pairBytes      = 16
	limbsPerVector = 4
)

// A pair emits one multiplication in that layout.
type pair struct {
	*generator
	x, y, m operand.Mem
	// sum is the running total. next is what joins it once it has moved down a
	// limb; kept apart, it stays off the chain from one quotient to the next.
	sum, next []reg.VecPhysical
}

var (
	thisLimb, nextLimb = zmm[20], zmm[21]
	quotient, inverse  = zmm[22], zmm[23]
	loaded, spare      = zmm[24], zmm[25]
	zeros, limbMask    = zmm[26], zmm[27]
	lowestPair         = reg.K1
)

func (g *generator) mulPair(limbs int) {
	name := sized("mulPair", limbs)
	g.Func(name, "(z, x, y, m []uint64)",
		name+" sets z to x*y/R mod m for two interleaved numbers. z may be x or y.",
		"The vector after m's limbs starts with -1/m mod 2^52.")
	vectors := (limbs + limbsPerVector - 1) / limbsPerVector
	p := pair{g, g.Slice("x"), g.Slice("y"), g.Slice("m"), zmm[:vectors], zmm[10 : 10+vectors]}

	r := g.GP64()
	g.MOVQ(operand.U32(0b11), r)
	g.KMOVW(r.As32(), lowestPair)
	g.zero(zeros)
	g.VMOVDQA64(at(p.m, vectors), inverse)
	g.VBROADCASTI32X4(p.y, nextLimb)
	for v, sum := range p.sum {
		g.zero(sum)
		g.addLow(sum, nextLimb, at(p.x, v))
	}
	g.Repeat(limbs-1, func() { p.row(true) })
	p.row(false)
	p.carry()
	g.store(p.sum, g.Slice("z"))
	g.Return()
}

// row divides the sum by 2^52 modulo m. It adds the high half of x times this
// limb of y and, if there is more, the low half of x times the next.
func (p pair) row(more bool) {
	p.zero(quotient)
	p.addLow(quotient, p.sum[0], inverse)
	p.VSHUFI64X2(operand.U8(0), quotient, quotient, quotient)

	p.VMOVDQA64(nextLimb, thisLimb)
	if more {
		p.Advance(p.y, pairBytes)
		p.VBROADCASTI32X4(p.y, nextLimb)
	}
	for v, next := range p.next {
		p.VMOVDQA64(at(p.x, v), loaded)
		p.zero(next)
		p.addHigh(next, loaded, thisLimb)
		if more {
			p.addLow(next, loaded, nextLimb)
		}
	}

	down := func(v int, above reg.Register) {
		p.VALIGNQ(operand.U8(2), p.sum[v], above, p.sum[v])
		p.VPADDQ(p.next[v], p.sum[v], p.sum[v])
	}
	for v, sum := range p.sum {
		p.VMOVDQA64(at(p.m, v), loaded)
		p.addLow(sum, loaded, quotient)
		p.addHigh(p.next[v], loaded, quotient)
		if v == 0 {
			p.VPSRLQ_Z(operand.U8(radix), sum, lowestPair, spare)
			p.VPADDQ(spare, p.next[0], p.next[0])
		} else {
			down(v-1, sum)
		}
	}
	down(len(p.sum)-1, zeros)
}

// carry brings every limb of the sum down to 52 bits. One parallel step leaves
// carries of a single bit, and integer addition on masks finds how far each ripples.
func (p pair) carry() {
	p.minusOne(limbMask)
	p.VPSRLQ(operand.U8(64-radix), limbMask, limbMask)
	below := zeros
	for v, sum := range p.sum {
		p.VPSRLQ(operand.U8(radix), sum, p.next[v])
		p.VPANDQ(limbMask, sum, sum)
		p.VALIGNQ(operand.U8(6), below, p.next[v], spare)
		p.VPADDQ(spare, sum, sum)
		below = p.next[v]
	}

	const perWord = 5 // vectors whose masks, with a carry out, fit in a register
	var carries reg.Register
	for v := 0; v < len(p.sum); v += perWord {
		carries = p.ripple(p.sum[v:min(v+perWord, len(p.sum))], carries)
	}
}

// ripple settles the carries within sums, given the two that come in, if any.
// It returns the two that go out.
func (p pair) ripple(sums []reg.VecPhysical, in reg.Register) reg.Register {
	const equal, above = 0, 6 // predicates of VPCMPUQ
	arrives, passes := p.compare(sums, above), p.compare(sums, equal)
	p.SHLQ(operand.U8(2), arrives)
	if in != nil {
		p.ORQ(in, arrives)
	}

	// The other number's bits are set in passes, so that a carry steps over them.
	var carries [2]reg.GPVirtual
	for i, own := range []uint64{0x5555555555555555, 0xaaaaaaaaaaaaaaaa} {
		mask, through, c := p.GP64(), p.GP64(), p.GP64()
		p.MOVQ(operand.U64(own), mask)
		p.MOVQ(operand.U64(^own), through)
		p.ORQ(passes, through)
		p.MOVQ(arrives, c)
		p.ANDQ(mask, c)
		p.ADDQ(through, c)
		p.XORQ(through, c)
		p.ANDQ(mask, c)
		carries[i] = c
	}
	all := carries[0]
	p.ORQ(carries[1], all)
	for _, sum := range sums {
		p.KMOVW(all.As32(), reg.K2)
		p.VPSUBQ(limbMask, sum, reg.K2, sum) // adds one, modulo 2^52
		p.SHRQ(operand.U8(8), all)
	}
	return all
}

// compare returns a bit for each word of sums: how it compares with the limb mask.
func (p pair) compare(sums []reg.VecPhysical, predicate uint8) reg.Register {
	all := p.GP64()
	for v, sum := range sums {
		p.VPCMPUQ(operand.U8(predicate), limbMask, sum, reg.K2)
		if v == 0 {
			p.KMOVW(reg.K2, all.As32())
			continue
		}
		bits := p.GP64()
		p.KMOVW(reg.K2, bits.As32())
		p.SHLQ(operand.U8(uint8(8*v)), bits)
		p.ORQ(bits, all)
	}
	return all
}
