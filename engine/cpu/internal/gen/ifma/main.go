// Command ifma writes the IFMA kernel's assembly. Run it from the folder above.
//
// A number is a list of 52-bit limbs, least significant first, one to a 64-bit
// word. IFMA ignores the top 12 bits of what it multiplies, so results are left
// with rubbish there. Multiplication is Montgomery's with R = 2^(52*limbs). R is
// at least 256m, so inputs below 2m give a result below 2m with no subtraction.
//
// The code uses AVX512F and AVX512IFMA only. Operands are in Go's order, the
// reverse of Intel's: the destination is last.
package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/p11accel/p11accel/engine/cpu/internal/gen/emit"
)

const (
	radix       = 52
	vectorBytes = 64
)

var zmm = func() (all []reg.VecPhysical) {
	for _, r := range reg.Vector.Registers() {
		if r.Size() == vectorBytes {
			all = append(all, r.(reg.VecPhysical))
		}
	}
	return all
}()

// A generator emits the kernel.
type generator struct {
	*emit.File
	// Instructions waiting to be spread among the next slots multiplications.
	filler []func()
	slots  int
}

func main() {
	g := &generator{File: emit.NewFile()}
	for _, limbs := range []int{10, 20, 30, 40} {
		g.mulLanes(limbs)
		g.squareLanes(limbs)
		g.mulPair(limbs)
	}
	g.pick()
	g.clearVectors()
	g.Write("ifma", "../ifma/kernel_amd64")
}

func sized(name string, limbs int) string { return fmt.Sprint(name, limbs) }

// at returns the i'th vector from m.
func at(m operand.Mem, i int) operand.Mem { return m.Offset(i * vectorBytes) }

func (g *generator) zero(r reg.Register) { g.VPXORQ(r, r, r) }

// minusOne sets every bit of r.
func (g *generator) minusOne(r reg.Register) { g.VPTERNLOGQ(operand.U8(0xff), r, r, r) }

// addLow adds the low 52 bits of x*y to sum.
func (g *generator) addLow(sum, x reg.Register, y operand.Op) {
	g.VPMADD52LUQ(y, x, sum)
	g.fill()
}

// addHigh adds the high 52 bits of x*y to sum.
func (g *generator) addHigh(sum, x reg.Register, y operand.Op) {
	g.VPMADD52HUQ(y, x, sum)
	g.fill()
}

// fill emits one slot's share of the filler.
func (g *generator) fill() {
	if g.slots == 0 {
		return
	}
	n := (len(g.filler) + g.slots/2) / g.slots
	for _, instruction := range g.filler[:n] {
		instruction()
	}
	g.filler, g.slots = g.filler[n:], g.slots-1
}

func (g *generator) clearVectors() {
	g.Func("clearVectors", "()", "clearVectors leaves no secret in a vector or mask register.")
	for _, r := range zmm {
		g.zero(r)
	}
	for _, k := range masks {
		g.VPTESTMQ(zmm[0], zmm[0], k)
	}
	g.Return()
}
