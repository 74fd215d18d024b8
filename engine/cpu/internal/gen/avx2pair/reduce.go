package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// reduce divides the column sums by R modulo m.
//
// Montgomery's quotients depend on one another, which would leave the multipliers
// waiting. So nine columns at a time are folded instead: the column d below the
// next group is multiplied by 2^(-29d) mod m, and added to that group. Only the
// very last column takes Montgomery's step, which brings the size back down.
func (g generator) reduce(z operand.Mem) {
	t, folds, m := g.columns(), g.Slice("folds"), g.Slice("m")
	foldTerms := func(j, n int) (terms []term) {
		for i, limb := range held[:n] {
			terms = append(terms, term{limb, at(folds, group*j+n-1-i)})
		}
		return terms
	}

	g.VPCMPEQQ(limbMask, limbMask, limbMask)
	g.VPSRLQ(operand.U8(64-radix), limbMask, limbMask)
	g.relieve(t)
	g.VPXOR(carry, carry, carry)
	for c := range group {
		g.VMOVDQA(at(t, c), sum)
		g.settle(at(t, c))
	}

	g.Repeat(2*g.h/group-1, func() {
		g.hold(t, group)
		g.Advance(t, group*vectorBytes)
		for j := range g.h {
			g.total(foldTerms(j, group), at(t, j))
			if j < group {
				g.addUpper(at(t, j-g.h))
				g.settle(at(t, j))
			} else {
				g.VMOVDQA(sum, at(t, j))
			}
		}
	})

	// Eight columns are folded into the last, whose quotient joins them in held.
	g.hold(t, group-1)
	t = at(t, group-1)
	q := held[group-1]
	g.total(foldTerms(0, group-1), t)
	g.VPMULUDQ(at(m, g.h), sum, q)
	g.VPAND(limbMask, q, q)
	g.VINSERTI128(operand.U8(1), q.AsX(), q, q)
	g.VPMULUDQ(m, q, product)
	g.VPADDQ(product, sum, sum)
	g.VPAND(limbMask, sum, product)
	g.VMOVDQA(product, t)
	g.VPSRLQ(operand.U8(radix), sum, sum)
	g.VPADDQ(sum, carry, carry)
	for j := 1; j <= g.h; j++ {
		if j < g.h {
			g.total(append(foldTerms(j, group-1), term{q, at(m, j)}), at(t, j))
		} else {
			g.VPXOR(sum, sum, sum)
		}
		g.addUpper(at(t, j-g.h))
		g.settle(at(z, j-1))
		if j == 1 {
			g.VMOVDQA(sum, lowest)
		}
	}

	// What the lower limbs carry out, a few bits, belongs to the first of the upper.
	const lowerToUpper = 0x08
	g.VPERM2I128(operand.U8(lowerToUpper), carry, carry, carry)
	g.VPADDQ(carry, lowest, lowest)
	g.VMOVDQA(lowest, z)
}

// addUpper adds the upper half of a settled vector to the lower half of sum:
// h vectors later, they are the same column.
func (g generator) addUpper(settled operand.Mem) {
	g.VMOVDQA(settled.Offset(vectorBytes/2), product.AsX())
	g.VPADDQ(product, sum, sum)
}

// settle adds the carry to sum, stores its low 29 bits, and carries the rest.
func (g generator) settle(to operand.Mem) {
	g.VPADDQ(carry, sum, sum)
	g.VPSRLQ(operand.U8(radix), sum, carry)
	g.VPAND(limbMask, sum, sum)
	g.VMOVDQA(sum, to)
}

// relieve carries early from the columns that could otherwise overflow.
func (g generator) relieve(t operand.Mem) {
	const room = 1<<(64-2*radix) - 1 // products in a word, leaving some for carries
	first, last := -1, -1
	for c := range 3*g.h - 1 {
		products := min(c+1, g.h, 3*g.h-1-c)
		for landing := group; landing <= 2*g.h; landing += group {
			if from := min(landing, 2*g.h-1); from <= c && c < from+g.h {
				products += group
			}
		}
		if products > room {
			if last = c; first < 0 {
				first = c
			}
		}
	}
	if first < 0 {
		return
	}
	var in, out reg.Register = carry, product
	for c := first; c <= last; c++ {
		g.VMOVDQA(at(t, c), sum)
		g.VPSRLQ(operand.U8(radix), sum, out)
		g.VPAND(limbMask, sum, sum)
		if c > first {
			g.VPADDQ(in, sum, sum)
		}
		g.VMOVDQA(sum, at(t, c))
		in, out = out, in
	}
	g.VPADDQ(at(t, last+1), in, sum)
	g.VMOVDQA(sum, at(t, last+1))
}
