// Command avx2lanes writes the AVX2 kernel's assembly for two requests at once.
// Run it from the folder above.
//
// A vector holds one limb of four numbers: p's half and q's half of each request.
// Limbs are signed, from -2^28 up to 2^28, which leaves a multiplication's 32 bits
// room for three rounds of differences, and a word room for 127 products. Only
// the low 32 bits of a limb's word count.
//
// A number has 2h limbs, Y is 2^(29h), and R is Y*Y. Montgomery's product is
// z = (t + q*m)/R, where t = x*y, and q = -t/m modulo R makes the division exact.
// The multiplier shares its ports with the adders, so each of the three products
// is split until splitting no longer saves instructions:
//
//   - t is Karatsuba's three products of halves (product.go).
//   - q is two triangles and a square of a Toeplitz matrix (matrix.go).
//   - R is 1 modulo R-1, and z is far smaller than either, so z is t + q*m modulo R-1.
//     That product wraps round, and is two of half the size: modulo Y-1 and modulo Y+1.
//
// Between them, columns are carried into limbs (carry.go). Every product of halves
// is written once and run in a loop, so that the code stays in the processor's cache
// of decoded instructions.
package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"

	"github.com/p11accel/p11accel/engine/cpu/internal/gen/emit"
	"github.com/p11accel/p11accel/engine/cpu/internal/gen/flow"
)

const (
	radix = 29
	half  = 1 << (radix - 1)
)

// The places in the working memory, in halves of a number.
const (
	products       = 0 // of the lower halves, the upper halves and the differences, two halves each
	columns        = 0 // of the five matrices, once the products have been gathered
	sharedProducts = 5 // within one of those
	lowUpper       = 6 // t modulo R: its upper half, then its lower
	lowLower       = 7
	sumOfQ         = 8  // q's halves added, then subtracted
	differences    = 8  // of the halves of x and of y, before there is a q
	folded         = 10 // t modulo R-1
	scratch        = 12
	// workHalves and matrixHalves are what callers provide: see ../../avx2/lanes.go.
	workHalves   = 16
	matrixHalves = 8
)

// A generator emits the routines for numbers of 2h limbs.
type generator struct {
	*emit.File
	h    int
	work operand.Mem
}

func main() {
	f := emit.NewFile()
	for _, h := range []int{9, 18, 27, 36} {
		g := generator{File: f, h: h}
		triangle, toeplitz := g.montgomery()
		g.prepare("triangle", triangle)
		g.prepare("toeplitz", toeplitz)
	}
	f.Write("avx2", "../avx2/lanes_amd64")
}

// montgomery returns the constants that its two kinds of matrix need.
func (g generator) montgomery() (triangle, toeplitz []constant) {
	g.Func(fmt.Sprint("lanes", 2*g.h), "(z, x, y, matrices, work []uint64, steps, multiplyAt uint64)",
		fmt.Sprint("lanes", 2*g.h, " sets z to x squared, in Montgomery's way, so many times over. Step multiplyAt multiplies by y instead."),
		"matrices has -1/m modulo R as a triangle and as a square, then m/2 modulo Y-1 and modulo Y+1.")
	g.work = g.Slice("work")
	x, multiplyAt := g.Slice("x"), g.Scalar("multiplyAt")
	g.CountDown(g.Scalar("steps"), func() {
		g.differ(g.place(differences), x)
		g.AtZero(multiplyAt, func() {
			y := g.Slice("y")
			g.differ(g.place(differences+1), y)
			g.karatsuba(x, y)
		}, func() { g.karatsuba(x) })
		g.gather()

		t, v := g.Cursor(g.place(columns)), g.Cursor(g.place(lowLower))
		g.Repeat(2, func() {
			m := matrix{generator: g, memory: g.Slice("matrices")}
			m.triangle(t, v)
			triangle = m.constants
			g.skip(t, 1)
			g.skip(v, lowUpper-lowLower)
		})
		// The first square finishes q, and the other two multiply it by m.
		v, first := g.Cursor(g.place(lowLower)), g.Counter(1)
		m := matrix{generator: g, memory: g.Cursor(flow.At(g.Slice("matrices"), matrixHalves*g.h))}
		g.Repeat(3, func() {
			m.toeplitz(t, v, diagonals(2*g.h-1))
			toeplitz = m.constants
			g.AtZero(first, g.quotient, nil)
			g.Advance(m.memory, (matrixHalves*g.h-len(toeplitz))*flow.VectorBytes)
			g.skip(t, 1)
			g.skip(v, sumOfQ-lowLower)
		})
		g.Load(g.Param("z").Base(), x.Base)
		g.finish(x)
	})
	g.Return()
	return triangle, toeplitz
}

// place returns a place in the working memory.
func (g generator) place(halves int) operand.Mem { return flow.At(g.work, halves*g.h) }

// skip moves a pointer by halves of a number.
func (g generator) skip(m operand.Mem, halves int) { g.Advance(m, halves*g.h*flow.VectorBytes) }

// emit writes a program.
func (g generator) emit(p *flow.Program) {
	if used := p.Emit(g.File, g.place(scratch)); used > (workHalves-scratch)*g.h {
		panic(fmt.Sprint("a routine needs ", used, " vectors of scratch"))
	}
}
