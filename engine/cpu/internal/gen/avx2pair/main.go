// Command avx2pair writes the AVX2 kernel's assembly for a lone request. Run it from the folder above.
//
// The AVX2 code works modulo p and q at once. A number has 2h limbs of 29 bits,
// and its vector j holds limb j of both halves, then limb j+h of both halves.
// Broadcasting one limb and multiplying by vector j therefore feeds columns c and
// c+h together, with no shuffling. Column sums have the same layout.
//
// Multiplication is Montgomery's with R = 2^(58h), at least 1024m. Operands
// below 16m give a result below 11m. A limb may exceed 29 bits by a small carry.
//
// Operands are in Go's order, the reverse of Intel's: the destination is last.
package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/p11accel/p11accel/engine/cpu/internal/gen/emit"
)

const (
	radix       = 29
	vectorBytes = 32
	// group limbs are held in registers while the other operand streams past them.
	group = 9
)

var (
	held            = []reg.VecPhysical{reg.Y0, reg.Y1, reg.Y2, reg.Y3, reg.Y4, reg.Y5, reg.Y6, reg.Y7, reg.Y8}
	sum, product    = reg.Y9, reg.Y10
	carry, limbMask = reg.Y11, reg.Y12
	lowest          = reg.Y13
)

// A generator emits the routines for numbers of h vectors.
type generator struct {
	*emit.File
	h int
}

func main() {
	f := emit.NewFile()
	for h := group; h <= 4*group; h += group {
		generator{f, h}.montgomery()
	}
	generator{File: f}.pick()
	f.Write("avx2", "../avx2/pair_amd64")
}

// montgomery is one routine, because each return to Go costs as much as a hundred instructions.
func (g generator) montgomery() {
	name := fmt.Sprint("pair", 2*g.h)
	g.Func(name, "(z, x, y, t, twice, folds, m []uint64, steps, multiplyAt, givenAt uint64)",
		name+" sets z to x squared, in Montgomery's way, so many times over. Step multiplyAt multiplies by y instead.",
		"Step givenAt only reduces what is in t, which lets a test forge the worst case.",
		"t is for column sums, and twice is scratch, as long as x. Vector 9j+d-1 of folds is vector j",
		"of 2^(-29d) mod m. The vector after m's holds -1/m mod 2^29.")
	x, multiplyAt, givenAt := g.Slice("x"), g.Scalar("multiplyAt"), g.Scalar("givenAt")
	g.CountDown(g.Scalar("steps"), func() {
		g.AtZero(givenAt, func() {}, func() {
			g.AtZero(multiplyAt, func() { g.mul(x) }, func() { g.square(x) })
		})
		g.Load(g.Param("z").Base(), x.Base)
		g.reduce(x)
	})
	g.Return()
}

// at returns the i'th vector from m.
func at(m operand.Mem, i int) operand.Mem { return m.Offset(i * vectorBytes) }

// A term is a held limb times a vector in memory.
type term struct {
	limb   reg.Register
	vector operand.Mem
}

// total sets sum to the terms plus any addends.
func (g generator) total(terms []term, addends ...operand.Op) {
	g.VPMULUDQ(terms[0].vector, terms[0].limb, sum)
	for _, t := range terms[1:] {
		g.VPMULUDQ(t.vector, t.limb, product)
		g.VPADDQ(product, sum, sum)
	}
	for _, addend := range addends {
		g.VPADDQ(addend, sum, sum)
	}
}

// hold broadcasts the first half of each of n vectors.
func (g generator) hold(from operand.Mem, n int) {
	for i, r := range held[:n] {
		g.VBROADCASTI128(at(from, i), r)
	}
}

// columns returns the start of the column sums in parameter t. The h vectors
// before them stay zero.
func (g generator) columns() operand.Mem { return g.Cursor(at(g.Slice("t"), g.h)) }
