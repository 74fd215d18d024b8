package avx2

import (
	"github.com/p11accel/p11accel/engine/cpu/internal/crt"
	"github.com/p11accel/p11accel/engine/internal/word"
)

// laneCode is the assembly for two requests of one size. The generator, in
// ../gen/avx2lanes, describes the layout, and lanes_amd64.go each routine.
type laneCode struct {
	montgomery         func(z, x, y, matrices, work []uint64, steps, multiplyAt uint64)
	triangle, toeplitz func(constants, diagonals []uint64)
}

const (
	half = 1 << (radix - 1)
	// The assembly's memory, in numbers. The generator checks that it fits.
	workNumbers, matrixNumbers, matrices = 8, 4, 4
)

// laneShape gives each limb a vector: p's half and q's half of one request, then of the other.
func (s *size) laneShape() crt.Shape {
	return crt.Shape{
		PrimeBits: s.bits / 2,
		Radix:     radix,
		Limbs:     s.limbs,
		LimbMask:  limbMask,
		Signed:    true,
		Excess:    1,
		Width:     width,
		Lanes:     width,
		Offset:    func(limb int) int { return limb * width },
	}
}

// A laneLayout is a [crt.Arithmetic] for two requests. Whole lanes let every product
// be split in halves, and then further, which saves a third of the instructions.
type laneLayout struct {
	code laneCode
	table
	matrices, work []uint64
}

func newLaneLayout(s *size) (crt.Shape, *laneLayout, crt.Arena) {
	shape := s.laneShape()
	n := shape.Words()
	arena := crt.NewArena(shape, matrices*matrixNumbers+workNumbers+crt.Entries/2)
	l := &laneLayout{code: s.lanes, table: newTable(&arena, n)}
	l.matrices, l.work = arena.Take(matrices*matrixNumbers*n), arena.Take(workNumbers*n)
	return shape, l, arena
}

func (l *laneLayout) run(z, x, y []uint64, steps, multiplyAt uint64) {
	l.code.montgomery(z, x, y, l.matrices, l.work, steps, multiplyAt)
}

func (l *laneLayout) Mul(z, x, y []uint64) { l.run(z, x, y, 1, 1) }

func (l *laneLayout) Square(z, x []uint64) { l.run(z, x, nil, 1, never) }

func (l *laneLayout) Window(x, picked, digits []uint64, shift uint64) {
	l.Pick(picked, digits, shift)
	l.run(x, x, picked, crt.WindowBits+1, crt.WindowBits+1)
}

// SetModuli works out the matrices. In a Toeplitz matrix of n rows, diagonal k
// has the elements whose row less column is k-(n-1).
func (l *laneLayout) SetModuli(m []uint64) {
	h, d := len(m)/2, l.work[:len(m)]
	matrix := func(i int) []uint64 { return l.matrices[i*matrixNumbers*len(m):] }
	negatedInverse(d, m)
	l.code.triangle(matrix(0), d)
	l.code.toeplitz(matrix(1), d[width:])

	// What a product pushes past Y comes round again, added or subtracted.
	for i, sign := range [...]int64{1, -1} {
		halve(d[h:], m, sign)
		for j, limb := range d[h:] {
			d[j] = uint64(sign * int64(limb))
		}
		l.code.toeplitz(matrix(2+i), d[width:])
	}
}

// signedLimb returns the low bits of x as a limb.
func signedLimb(x int64) int64 { return x << (64 - radix) >> (64 - radix) }

// negatedInverse sets each lane of w to -1/m modulo R. Each limb is chosen to clear one column of 1 + w*m.
func negatedInverse(w, m []uint64) {
	var factor [width]uint64
	for lane := range factor {
		factor[lane] = word.NegInverse(m[lane])
	}
	column := [width]uint64{1, 1, 1, 1}
	for c := 0; c < len(m); c += width {
		c0, c1, c2, c3 := column[0], column[1], column[2], column[3] // so that they stay in registers
		for i := 0; i < c; i += width {
			x, y := (*[width]uint64)(w[i:]), (*[width]uint64)(m[c-i:])
			c0, c1, c2, c3 = c0+x[0]*y[0], c1+x[1]*y[1], c2+x[2]*y[2], c3+x[3]*y[3]
		}
		for lane, sum := range [width]uint64{c0, c1, c2, c3} {
			w[c+lane] = uint64(signedLimb(int64(sum * factor[lane])))
			column[lane] = uint64(int64(sum+w[c+lane]*m[lane]) >> radix)
		}
	}
}

// halve sets each lane of z to m/2 modulo Y-sign. It folds m's upper half onto its lower,
// and if that is odd, takes the modulus off or puts it on, whichever leads towards zero.
// m's upper half is small, so the top limb of z is at most 2^9 outside a limb's range.
func halve(z, m []uint64, sign int64) {
	h := len(z)
	for lane := range width {
		folded := func(i int) int64 { return int64(m[i+lane]) + sign*int64(m[h+i+lane]) }
		times := (int64(m[h-width+lane])>>63 | 1) * (folded(0) & 1)
		// Halving is multiplying by 2^28, and dropping the lowest limb, which is then zero.
		carry := (folded(0) + sign*times) >> 1
		for i := width; i < h; i += width {
			carry += folded(i) * half
			z[i-width+lane] = uint64(signedLimb(carry))
			carry = (carry + half) >> radix
		}
		z[h-width+lane] = uint64(carry - times*half)
	}
}
