package main

import (
	"slices"

	"github.com/mmcloughlin/avo/operand"

	"github.com/p11accel/p11accel/engine/cpu/internal/gen/flow"
)

// Some columns of a product with a constant are a Toeplitz matrix times a vector:
// one number fills each diagonal. With the vector reversed it is Hankel's, in which
// element (i, j) depends only on i+j. So do whole blocks, and blocks (i, j) and (j, i)
// can share one product, with x[i]+x[j]. What that adds in excess is taken off block (i, i).
// This is Karatsuba's method transposed. It is the cheaper, because the differences of
// constants are worked out once for each batch.

// A constant is a sum of a matrix's diagonals, some negated. It is zero if there are none.
type constant []term

type term struct {
	diagonal int
	negated  bool
}

func (c constant) minus(other constant) constant {
	c = slices.Clone(c)
	for _, t := range other {
		c = append(c, term{t.diagonal, !t.negated})
	}
	return c
}

// diagonals returns the first n.
func diagonals(n int) []constant {
	d := make([]constant, n)
	for i := range d {
		d[i] = constant{{diagonal: i}}
	}
	return d
}

// block returns the constants by which blocks i and j of x are multiplied together, or block i alone.
func block(d []constant, ways, i, j int) []constant {
	k := (len(d) + 1) / 2 / ways
	b := slices.Clone(d[(i+j)*k:][:2*k-1])
	for other := range ways {
		if i == j && other != i {
			for c := range b {
				b[c] = b[c].minus(d[(i+other)*k+c])
			}
		}
	}
	return b
}

// straight is code without loops that multiplies by constants.
type straight struct {
	flow.Program
	memory    operand.Mem
	reach     int64      // bounds each diagonal
	constants []constant // in the order that it reads them
}

// toeplitz adds to sums. It takes all 2n-1 diagonals.
func (s *straight) toeplitz(sums []flow.Value, d []constant, x []flow.Value) {
	s.hankel(sums, d, reversed(x))
}

func reversed(x []flow.Value) []flow.Value {
	x = slices.Clone(x)
	slices.Reverse(x)
	return x
}

// triangle adds to sums. It takes the main diagonal and the n-1 below it. A square of two
// thirds the size, though it has a corner of zeros, leaves least to the slower method.
func (s *straight) triangle(sums []flow.Value, d []constant, x []flow.Value) {
	n := len(x)
	if n%3 != 0 || n < 6 {
		s.toeplitz(sums, append(make([]constant, n-1), d[:n]...), x)
		return
	}
	k := n / 3
	s.triangle(sums[:k], d, x[:k])
	s.toeplitz(sums[k:], append(make([]constant, k-1), d[:n]...), x[:2*k])
	s.triangle(sums[2*k:], d, x[2*k:])
}

// hankel adds d[i+j]*x[j] to sums[i], for every i and j.
func (s *straight) hankel(sums []flow.Value, d []constant, x []flow.Value) {
	ways := s.splits(d, x)
	if ways == 1 {
		s.schoolHankel(sums, d, x)
		return
	}
	k := len(x) / ways
	for i := range ways {
		for j := i + 1; j < ways; j++ {
			shared := make([]flow.Value, k)
			s.hankel(shared, block(d, ways, i, j), s.sum(x[i*k:][:k], x[j*k:][:k]))
			copy(sums[i*k:], s.sum(sums[i*k:][:k], shared))
			copy(sums[j*k:], s.sum(sums[j*k:][:k], shared))
		}
		s.hankel(sums[i*k:][:k], block(d, ways, i, i), x[i*k:][:k])
	}
}

func (s *straight) sum(x, y []flow.Value) []flow.Value {
	z := make([]flow.Value, len(x))
	for i := range z {
		z[i] = s.Add(x[i], y[i])
	}
	return z
}

// splits returns into how many blocks to cut x: 1 if that would not pay, or if
// the sums of x or the differences of d might not fit the multiplier.
func (s *straight) splits(d []constant, x []flow.Value) int {
	terms := len(slices.MaxFunc(d, func(a, b constant) int { return len(a) - len(b) }))
	for _, ways := range []int{2, 3} {
		if len(x) >= 4 && len(x)%ways == 0 && flow.Fits(2*x[0].Low, 2*x[0].High) && flow.Fits(0, int64(ways*terms)*s.reach) {
			return ways
		}
	}
	return 1
}

// schoolHankel goes through three rows at a time by diagonals, so that a constant is loaded once for them.
func (s *straight) schoolHankel(sums []flow.Value, d []constant, x []flow.Value) {
	const rows = 3
	values := make([]flow.Value, len(d))
	for c, terms := range d {
		if reach := int64(len(terms)) * s.reach; reach > 0 {
			values[c] = flow.Input(flow.At(s.memory, len(s.constants)), -reach, reach)
			s.constants = append(s.constants, terms)
		}
	}
	for first := 0; first < len(sums); first += rows {
		for c, value := range values {
			for i := first; i < min(first+rows, len(sums)); i++ {
				sums[i] = s.Add(sums[i], s.Mul(at(x, c-i), value))
			}
		}
	}
}
