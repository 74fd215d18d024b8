package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/p11accel/p11accel/engine/cpu/internal/gen/flow"
)

// AVX2 has no signed shift of words, so a column is carried with 2^63 added. Its carry
// is then 2^34 too large, which leaves bias to add to the next column. For a signed
// limb, half is added as well, and taken off the low bits afterwards.
const (
	carryExcess = 1 << (63 - radix)
	bias        = 1<<63 - carryExcess
	// room is how many products of two limbs a column can hold, with one to spare for carries.
	room = 1<<(63-2*(radix-1)) - 2
)

var (
	column, other, third = reg.Y0, reg.Y1, reg.Y2
	carry, limbMask      = reg.Y3, reg.Y4
	// These hold carryExcess, half, bias and bias+half.
	excess, lift, plainBias, liftedBias = reg.Y5, reg.Y6, reg.Y7, reg.Y8
	top                                 = [2]reg.VecPhysical{reg.Y9, reg.Y10}
)

// startCarrying sets the registers above, which the products between overwrite.
func (g generator) startCarrying() {
	g.Broadcast(carryExcess, excess)
	g.Broadcast(carryExcess, carry)
	g.Broadcast(1<<radix-1, limbMask)
	g.Broadcast(half, lift)
	g.Broadcast(bias, plainBias)
	g.Broadcast(bias+half, liftedBias)
}

// settle leaves the low bits of a biased column in it, and carries the rest.
func (g generator) settle(r reg.VecPhysical) {
	g.VPADDQ(carry, r, r)
	g.VPSRLQ(operand.U8(radix), r, carry)
	g.VPAND(limbMask, r, r)
}

// A row finds vector i of a place in the working memory, as i goes up.
type row func(halves int) operand.Mem

// each runs body for n vectors from the first, and moves the other pointers along too.
func (g generator) each(first, n int, body func(row), others ...operand.Mem) {
	cursor := g.Cursor(flow.At(g.work, first))
	g.Repeat(n, func() {
		body(func(halves int) operand.Mem { return flow.At(cursor, halves*g.h) })
		for _, m := range append(others, cursor) {
			g.Advance(m, flow.VectorBytes)
		}
	})
}

// gather joins Karatsuba's three products, into limbs modulo R and into biased columns modulo R-1.
func (g generator) gather() {
	const lower, upper, middle = products, products + 2, products + 4
	n := 2 * g.h
	// Unsigned limbs save a step, but their products with constants take twice the room.
	biased, signed := plainBias, 2*n > room
	if signed {
		biased = liftedBias
	}
	limb := func(to operand.Mem) {
		if g.settle(column); signed {
			g.VPSUBQ(lift, column, column)
		}
		g.VMOVDQA(column, to)
	}
	g.startCarrying()
	g.each(0, g.h, func(at row) {
		g.VPADDQ(at(lower), biased, column)
		g.VMOVDQA(column, at(lower))
		limb(at(lowLower))
	})
	g.each(0, g.h, func(at row) {
		shared, highest := other, third
		g.VMOVDQA(at(lower+1), shared)
		g.VPADDQ(at(upper), shared, shared)
		g.VPADDQ(at(lower), shared, column)
		g.VPSUBQ(at(middle), column, column)
		limb(at(lowUpper))
		g.VPADDQ(at(upper+1), liftedBias, highest)
		g.VPADDQ(highest, column, column)
		g.VMOVDQA(column, at(folded+1))
		g.VPADDQ(highest, shared, column)
		g.VPSUBQ(at(middle+1), column, column)
		g.VPADDQ(at(lowLower), column, column)
		g.VMOVDQA(column, at(folded))
	})
	// Each column is to take n products with m. Those that have no room for them are carried now.
	crowded := max(0, 2*n-1-room)
	if crowded > 0 {
		g.each(0, crowded, func(at row) {
			g.VMOVDQA(at(folded), column)
			g.settle(column)
			g.VPADDQ(plainBias, column, column)
			g.VMOVDQA(column, at(folded))
		})
	}
	next := flow.At(g.place(folded), crowded)
	g.VPSUBQ(excess, carry, carry)
	g.VPADDQ(next, carry, carry)
	g.VMOVDQA(carry, next)
}

// quotient carries the first three matrices' columns into q, as the sum and the difference of its halves.
func (g generator) quotient() {
	g.startCarrying()
	g.each(0, g.h, func(at row) {
		g.VPADDQ(at(columns), liftedBias, column)
		g.settle(column)
		g.VMOVDQA(column, at(sumOfQ))
	})
	g.VPADDQ(lift, lift, third)
	g.each(0, g.h, func(at row) {
		g.VPADDQ(at(columns+1), liftedBias, column)
		g.VPADDQ(at(columns+2), column, column)
		g.settle(column)
		g.VMOVDQA(at(sumOfQ), other)
		g.VPSUBQ(column, other, top[0])
		g.VMOVDQA(top[0], at(sumOfQ+1))
		g.VPADDQ(column, other, other)
		g.VPSUBQ(third, other, other)
		g.VMOVDQA(other, at(sumOfQ))
	})
}

// finish sets z to folded + (u+v) + (u-v)*Y, from the last two matrices' columns. It
// carries round the circle that R = 1 makes, and starts and ends at the top two limbs:
// z is small, so the last carry goes no further than them.
func (g generator) finish(z operand.Mem) {
	const u, v = columns + 3, columns + 4
	total := func(at row, upper int, r reg.VecPhysical) {
		g.VMOVDQA(at(u), r)
		[]func(...operand.Op){g.VPADDQ, g.VPSUBQ}[upper](at(v), r, r)
		g.VPADDQ(at(folded+upper), r, r)
		g.settle(r)
	}
	g.startCarrying()
	for i, r := range top {
		total(func(halves int) operand.Mem { return flow.At(g.place(halves), g.h-len(top)+i) }, 1, r)
	}
	z = g.Cursor(z)
	for upper, n := range []int{g.h, g.h - len(top)} {
		g.each(0, n, func(at row) {
			total(at, upper, column)
			g.VPSUBQ(lift, column, column)
			g.VMOVDQA(column, z)
		}, z)
	}
	for i, r := range top {
		g.VPADDQ(plainBias, r, r)
		g.settle(r)
		g.VPSUBQ(lift, r, r)
		g.VMOVDQA(r, flow.At(z, i))
	}
}
