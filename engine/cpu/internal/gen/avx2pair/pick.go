package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	windowBits = 5
	entries    = 1 << windowBits
)

// pick loads every entry, and keeps one with a tree of blends. A row of the table
// has two vectors of each entry, packed in the halves of each word. A multiplication
// ignores the upper half, so the first of them needs no unpacking.
func (g generator) pick() {
	g.Func("pick", "(picked, table, digits []uint64, shift, rows uint64)",
		"pick sets each word of picked, two vectors for each row, to that of the entry named by its digit, from bit shift up.")
	picked, table := g.Slice("picked"), g.Slice("table")
	signs := []reg.Register{reg.Y9, reg.Y10, reg.Y11, reg.Y12, reg.Y13}
	digits, shift := held[0], held[1].AsX()
	g.VMOVDQA(g.Slice("digits"), digits)
	g.VMOVQ(g.Scalar("shift"), shift)
	g.VPSRLQ(shift, digits, digits)
	for bit, sign := range signs {
		g.VPSLLQ(operand.U8(uint8(63-bit)), digits, sign)
	}

	// tree leaves in regs[0] the one of 2<<level vectors from first that the digit names.
	var tree func(first, level int, regs []reg.VecPhysical)
	tree = func(first, level int, regs []reg.VecPhysical) {
		if level == 0 {
			g.VMOVDQA(at(table, first), regs[0])
			g.VBLENDVPD(signs[0], at(table, first+1), regs[0], regs[0])
			return
		}
		tree(first, level-1, regs)
		tree(first+1<<level, level-1, regs[1:])
		g.VBLENDVPD(signs[level], regs[1], regs[0], regs[0])
	}
	g.CountDown(g.Scalar("rows"), func() {
		tree(0, windowBits-1, held)
		g.VMOVDQA(held[0], picked)
		g.VPSRLQ(operand.U8(32), held[0], held[0])
		g.VMOVDQA(held[0], at(picked, 1))
		g.Advance(picked, 2*vectorBytes)
		g.Advance(table, entries*vectorBytes)
	})
	g.Return()
}
