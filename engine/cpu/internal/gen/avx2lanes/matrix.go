package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"

	"github.com/p11accel/p11accel/engine/cpu/internal/gen/flow"
)

const (
	// diagonalReach allows for the top limb of a halved modulus.
	diagonalReach = half + 1<<10
	// Larger matrices are split by a loop. Written out, they would not stay in the cache of decoded instructions.
	longestStraight = 18
)

// A matrix is code that multiplies a half, or a sum or difference of halves, by constants.
type matrix struct {
	generator
	memory    operand.Mem // moves on as constants are read
	constants []constant  // those read so far
}

func factors(x operand.Mem, n int) []flow.Value { return flow.Inputs(x, n, -2*half, 2*half-1) }

// write emits code that sets the columns at t, and returns the constants that it read.
func (m *matrix) write(t operand.Mem, reach int64, columns func(*straight) []flow.Value) []constant {
	s := &straight{memory: m.memory, reach: reach}
	s.StoreAll(t, columns(s))
	m.emit(&s.Program)
	m.Advance(m.memory, len(s.constants)*flow.VectorBytes)
	return s.constants
}

// triangle sets h columns at t.
func (m *matrix) triangle(t, x operand.Mem) {
	d, k := diagonals(m.h), m.h/3
	corner := func(t, x operand.Mem, sums []flow.Value) {
		m.constants = append(m.constants, m.write(t, diagonalReach, func(s *straight) []flow.Value {
			s.triangle(sums, d, factors(x, len(sums)))
			return sums
		})...)
	}
	if m.h <= longestStraight {
		corner(t, x, make([]flow.Value, m.h))
		return
	}
	corner(t, x, make([]flow.Value, k))
	m.toeplitz(flow.At(t, k), x, append(make([]constant, k-1), d...))
	corner(flow.At(t, 2*k), flow.At(x, 2*k), flow.Inputs(flow.At(t, 2*k), k, 0, 0))
}

// toeplitz sets n columns at t, for 2n-1 diagonals.
func (m *matrix) toeplitz(t, x operand.Mem, d []constant) {
	n := (len(d) + 1) / 2
	if m.h <= longestStraight {
		m.constants = append(m.constants, m.write(t, diagonalReach, func(s *straight) []flow.Value {
			sums := make([]flow.Value, n)
			s.toeplitz(sums, d, factors(x, n))
			return sums
		})...)
		return
	}
	// Block i of the reversed x is block 2-i of x. The shared products are for blocks (0, 1), (1, 2) and (2, 0).
	k := n / 3
	first, second, third := m.Cursor(flow.At(x, 2*k)), m.Cursor(flow.At(x, k)), m.Cursor(x)
	shared := m.Cursor(m.place(sharedProducts))
	m.thrice(d, 1, shared, func(s *straight) (sums, x []flow.Value) {
		return make([]flow.Value, k), s.sum(factors(first, k), factors(second, k))
	}, func() {
		m.MOVQ(second.Base, first.Base)
		m.MOVQ(third.Base, second.Base)
		m.LEAQ(flow.At(x, 2*k), third.Base)
	})
	x, t = m.Cursor(flow.At(x, 2*k)), m.Cursor(t)
	this, last := m.Cursor(m.place(sharedProducts)), m.Cursor(flow.At(m.place(sharedProducts), 2*k))
	m.thrice(d, 0, t, func(s *straight) (sums, _ []flow.Value) {
		return s.sum(flow.Inputs(this, k, 0, 0), flow.Inputs(last, k, 0, 0)), factors(x, k)
	}, func() {
		m.MOVQ(this.Base, last.Base)
		m.Advance(this, k*flow.VectorBytes)
		m.Advance(x, -k*flow.VectorBytes)
	})
}

// thrice emits a loop over the blocks (i, i+apart) of a matrix cut three ways.
// Each is multiplied by the x that start gives, added to its sums, and stored at t.
func (m *matrix) thrice(d []constant, apart int, t operand.Mem, start func(*straight) (sums, x []flow.Value), next func()) {
	k := (len(d) + 1) / 6
	var read []constant
	m.Repeat(3, func() {
		read = m.write(t, int64(3-2*apart)*diagonalReach, func(s *straight) []flow.Value {
			sums, x := start(s)
			s.toeplitz(sums, diagonals(2*k-1), x)
			return sums
		})
		m.Advance(t, k*flow.VectorBytes)
		next()
	})
	// The code names its block's own diagonals.
	for i := range 3 {
		own := block(d, 3, i, (i+apart)%3)
		for _, c := range read {
			var whole constant
			for _, t := range c {
				if t.negated {
					whole = whole.minus(own[t.diagonal])
				} else {
					whole = append(whole, own[t.diagonal]...)
				}
			}
			m.constants = append(m.constants, whole)
		}
	}
}

// prepare writes the routine that works out a matrix's constants.
func (g generator) prepare(name string, constants []constant) {
	if len(constants) > matrixHalves*g.h {
		panic("too many constants")
	}
	name = fmt.Sprint(name, 2*g.h)
	g.Func(name, "(constants, diagonals []uint64)", name+" prepares a matrix from its diagonals, the uppermost first.")
	to, diagonals, zero := g.Slice("constants"), g.Slice("diagonals"), other
	g.VPXOR(zero, zero, zero)
	for i, c := range constants {
		sum := zero
		for _, t := range c {
			if t.negated {
				g.VPSUBQ(flow.At(diagonals, t.diagonal), sum, column)
			} else {
				g.VPADDQ(flow.At(diagonals, t.diagonal), sum, column)
			}
			sum = column
		}
		g.VMOVDQA(sum, flow.At(to, i))
	}
	g.Return()
}
