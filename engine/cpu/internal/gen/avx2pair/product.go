package main

import "github.com/mmcloughlin/avo/operand"

// clearLow zeroes the columns that every pass takes an earlier one to have written.
func (g generator) clearLow(t operand.Mem) {
	g.VPXOR(sum, sum, sum)
	for c := range g.h - 1 {
		g.VMOVDQA(sum, at(t, c))
	}
}

// accumulate puts terms in a column, adding what it holds if it has been written.
func (g generator) accumulate(column operand.Mem, written bool, terms []term) {
	if written {
		g.total(terms, column)
	} else {
		g.total(terms)
	}
	g.VMOVDQA(sum, column)
}

// mul sets the column sums to x*y.
func (g generator) mul(x operand.Mem) {
	t, y := g.columns(), g.Slice("y")
	g.clearLow(t)
	g.Repeat(2, func() {
		g.Repeat(g.h/group, func() {
			g.hold(y, group)
			for c := range g.h + group - 1 {
				var terms []term
				for i := max(0, c-g.h+1); i <= min(c, group-1); i++ {
					terms = append(terms, term{held[i], at(x, c-i)})
				}
				g.accumulate(at(t, c), c < g.h-1, terms)
			}
			g.Advance(t, group*vectorBytes)
			g.Advance(y, group*vectorBytes)
		})
		g.Advance(y, vectorBytes/2-g.h*vectorBytes) // on to the upper limbs
	})
}

// square multiplies limbs i and i+h by vector i, and by twice each later vector.
// That meets every pair of limbs exactly as often as the square has it.
func (g generator) square(x operand.Mem) {
	t, twice := g.columns(), g.Slice("twice")
	g.clearLow(t)
	for j := 1; j < g.h; j++ {
		g.VMOVDQA(at(x, j), sum)
		g.VPADDQ(sum, sum, sum)
		g.VMOVDQA(sum, at(twice, j))
	}
	limbs := g.Cursor(x)
	g.Repeat(2, func() {
		for first := 0; first < g.h; first += group {
			g.hold(at(limbs, first), group)
			for c := 2 * first; c < first+group+g.h-1; c++ {
				var terms []term
				for i := first; i < first+group; i++ {
					switch j := c - i; {
					case j == i:
						terms = append(terms, term{held[i-first], at(x, j)})
					case j > i && j < g.h:
						terms = append(terms, term{held[i-first], at(twice, j)})
					}
				}
				g.accumulate(at(t, c), c < first+g.h-1, terms)
			}
		}
		g.Advance(t, g.h*vectorBytes)
		g.Advance(limbs, vectorBytes/2)
	})
}
