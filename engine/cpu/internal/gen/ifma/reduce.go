package main

import (
	"github.com/mmcloughlin/avo/operand"
)

// reduce sets z to t/R mod m. It calls beforeBlock before each block of
// multiplications that leaves treeRegs free.
//
// Montgomery's step adds q*m to make the lowest column c a multiple of 2^52, so
// that column's carry is c/2^52 rounded up, whatever q is. We keep c-1 instead
// of c: the carry, less one, is then a signed shift, which leaves the next
// column one short in its turn. That saves the low half of q*m[0], and the one
// is given back at the end.
func (g *generator) reduce(limbs int, beforeBlock func()) {
	z, m, t := g.Slice("z"), g.Slice("m"), g.Slice("t")
	blocks := limbs / block

	// round clears ten columns of t, handing those above them to finish.
	round := func(out operand.Mem, finish func(out operand.Mem, j int)) {
		rest, in := g.Cursor(at(m, block)), g.Cursor(at(t, 2*block))
		g.Repeat(blocks-1, func() {
			beforeBlock()
			g.mulBlock(rest, func(j int) {
				finish(out, j)
				g.VMOVDQA64(at(in, j), column(j))
			})
			g.Advance(rest, blockBytes)
			g.Advance(in, blockBytes)
			g.Advance(out, blockBytes)
		})
		for j := range block {
			finish(out, j)
		}
	}

	g.load(columns, t)
	g.minusOne(carry)
	g.VPADDQ(carry, column(0), column(0))
	g.Repeat(blocks-1, func() {
		g.quotients(t, m, at(m, limbs))
		round(g.Cursor(at(t, block)), func(out operand.Mem, j int) { g.VMOVDQA64(column(j), at(out, j)) })
		g.Advance(t, blockBytes)
		g.load(columns, t)
	})
	g.quotients(t, m, at(m, limbs))
	g.VPSRLQ(operand.U8(63), carry, carry) // the one to give back
	round(z, func(out operand.Mem, j int) {
		g.VPADDQ(carry, column(j), column(j))
		g.VPSRLQ(operand.U8(radix), column(j), carry)
		g.VMOVDQA64(column(j), at(out, j))
	})
}

// quotients finds the ten multiples of m that clear the columns, leaves them in
// held, and adds their products with m's lowest block. The columns move on by ten.
func (g *generator) quotients(t, m, k0 operand.Mem) {
	find := func(j int) {
		g.VMOVDQA64(k0, held[j]) // c*k0 = (c-1)*k0 + k0
		g.addLow(held[j], column(j), k0)
	}
	find(0)
	g.load(lowPrime, m)
	for j, q := range held {
		g.VPSRAQ(operand.U8(radix), column(j), column(j))
		g.VPADDQ(column(j), column(j+1), column(j+1))
		g.VMOVDQA64(at(t, block+j), column(j))
		products := func(from, to int) {
			for i := from; i < min(to, block-1); i++ {
				g.addLow(column(j+i+1), q, lowPrime[i+1])
			}
			for i := from; i < to; i++ {
				g.addHigh(column(j+i+1), q, lowPrime[i])
			}
		}
		// The next quotient is started early, so that the rest of this row hides its latency.
		const early = 4
		products(0, early)
		if j+1 < block {
			find(j + 1)
		}
		products(early, block)
	}
}
