package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	windowBits = 5
	entries    = 1 << windowBits
)

var (
	masks    = []reg.Register{reg.K1, reg.K2, reg.K3, reg.K4, reg.K5}
	treeRegs = zmm[20:25]
	oddMask  = zmm[30] // masks[0], spread over whole words
)

// A picker reads one entry from a table without showing which. Each row of the
// table holds one vector of all 32 entries. All are loaded, never under a mask,
// and a tree of blends, one level for each bit of the digit, keeps one.
type picker struct {
	*generator
	picked, table operand.Mem
}

const pickParameters = "picked, table, digits []uint64, bit"

// newPicker turns each word's digit, which starts at bit, into masks.
func (g *generator) newPicker() picker {
	digits, bit := treeRegs[0], treeRegs[1]
	g.VMOVDQA64(g.Slice("digits"), digits)
	g.VPBROADCASTQ(g.Scalar("bit"), bit)
	for _, k := range masks {
		g.VPTESTMQ(bit, digits, k)
		g.VPADDQ(bit, bit, bit)
	}
	g.VPTERNLOGQ_Z(operand.U8(0xff), bit, bit, masks[0], oddMask)
	return picker{g, g.Slice("picked"), g.Slice("table")}
}

// rows returns the instructions that pick from the next n rows.
func (p picker) rows(n int) (code []func()) {
	for row := range n {
		code = append(code, p.tree(row*entries, windowBits-1, treeRegs)...)
		code = append(code, func() { p.VMOVDQA64(treeRegs[0], at(p.picked, row)) })
	}
	return append(code, func() {
		p.Advance(p.table, n*entries*vectorBytes)
		p.Advance(p.picked, n*vectorBytes)
	})
}

// tree leaves in regs[0] the one of 2<<level vectors from first that the digit names.
func (p picker) tree(first, level int, regs []reg.VecPhysical) []func() {
	if level == 0 {
		const secondChoosesThird = 0xb8
		return []func(){
			func() { p.VMOVDQA64(at(p.table, first), regs[0]) },
			func() { p.VPTERNLOGQ(operand.U8(secondChoosesThird), at(p.table, first+1), oddMask, regs[0]) },
		}
	}
	code := append(p.tree(first, level-1, regs), p.tree(first+1<<level, level-1, regs[1:])...)
	return append(code, func() { p.VPBLENDMQ(regs[1], regs[0], masks[level], regs[0]) })
}

func (g *generator) pick() {
	g.Func("pick", "("+pickParameters+", rows uint64)",
		"pick sets each word of picked to that of the table entry which its digit names.",
		"A digit is the five bits from bit, a power of two, upwards.")
	p := g.newPicker()
	g.CountDown(g.Scalar("rows"), func() {
		for _, instruction := range p.rows(1) {
			instruction()
		}
	})
	g.Return()
}
