package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// In the lane layout, vector i holds limb i of eight independent numbers.
//
// Work is cut into blocks of ten limbs. One block of an operand stays in
// registers while the other operand streams past it, and ten column sums rotate
// through ten more registers. So 20 multiplications cost two loads and a store.
// Columns of the double-length product t are not carried until the very end: the
// largest is below 2^60.
const (
	block      = 10
	blockBytes = block * vectorBytes
)

var (
	held     = zmm[0:10]
	columns  = zmm[10:20]
	lowPrime = zmm[20:30] // only while quotients are found; then treeRegs and streamed
	streamed = zmm[25]
	carry    = zmm[31]
)

func column(i int) reg.VecPhysical { return columns[i%block] }

func (g *generator) load(regs []reg.VecPhysical, from operand.Mem) {
	for i, r := range regs {
		g.VMOVDQA64(at(from, i), r)
	}
}

func (g *generator) store(regs []reg.VecPhysical, to operand.Mem) {
	for i, r := range regs {
		g.VMOVDQA64(r, at(to, i))
	}
}

// mulBlock adds held times the block at y to the columns. When column j is
// complete, turn must dispose of it and start column j+10 in the same register.
func (g *generator) mulBlock(y operand.Mem, turn func(j int)) {
	for j := range block {
		g.VMOVDQA64(at(y, j), streamed)
		for i, x := range held {
			g.addLow(column(i+j), x, streamed)
		}
		turn(j)
		for i, x := range held {
			g.addHigh(column(i+j+1), x, streamed)
		}
	}
}

// mulStrip writes to t the block at x times some blocks at y. With add, it adds
// what t held, except in the last block, which no earlier strip has reached.
func (g *generator) mulStrip(t, x, y operand.Mem, blocks int, add bool) {
	g.load(held, x)
	for _, c := range columns {
		g.zero(c)
	}
	t, y = g.Cursor(t), g.Cursor(y)
	g.Repeat(blocks, func() {
		g.mulBlock(y, func(j int) {
			if add {
				g.VPADDQ(at(t, j), column(j), column(j))
			}
			g.VMOVDQA64(column(j), at(t, j))
			g.zero(column(j))
		})
		g.Advance(t, blockBytes)
		g.Advance(y, blockBytes)
	})
	g.store(columns, t)
}

func (g *generator) mulLanes(limbs int) {
	name := sized("mulLanes", limbs)
	g.Func(name, "(z, x, y, m, t []uint64)",
		name+" sets z to x*y/R mod m in each of eight lanes. z may be x or y.",
		"The vector after m's limbs holds -1/m mod 2^52, and t is twice as long as z.")
	x, y, t := g.Slice("x"), g.Slice("y"), g.Slice("t")
	blocks := limbs / block
	g.mulStrip(t, x, y, blocks, false)
	g.Repeat(blocks-1, func() {
		g.Advance(x, blockBytes)
		g.Advance(t, blockBytes)
		g.mulStrip(t, x, y, blocks, true)
	})
	g.reduce(limbs, func() {})
	g.Return()
}

func (g *generator) squareLanes(limbs int) {
	name := sized("squareLanes", limbs)
	g.Func(name, "(z, x, m, t, "+pickParameters+", times uint64)",
		name+" sets z to x squared, in Montgomery's way, one to five times over.",
		"Each squaring also does a fifth of pick, on the ports that it leaves idle.")
	blocks := limbs / block
	p := g.newPicker()

	// Two rows are due for each block. The reduction has the most room for them,
	// if they divide evenly among its turns.
	inDiagonal := func() { g.filler, g.slots = p.rows(2), block*(block+1) }
	inReduction := func() {}
	if blocks == 2 || blocks == 3 {
		inDiagonal = func() {}
		inReduction = func() { g.filler, g.slots = p.rows(2/(blocks-1)), 2*block*block }
	}

	x, t := g.Slice("x"), g.Slice("t")
	g.CountDown(g.Scalar("times"), func() {
		for i := range blocks - 1 {
			g.mulStrip(at(t, (2*i+1)*block), at(x, i*block), at(x, (i+1)*block), blocks-1-i, i > 0)
		}
		for i := range blocks {
			g.load(held, at(x, i*block))
			inDiagonal()
			g.diagonal(at(t, 2*i*block), 0, i > 0)
			g.diagonal(at(t, 2*i*block), block, i < blocks-1)
		}
		g.reduce(limbs, inReduction)
		g.Load(g.Param("z").Base(), x.Base)
	})
	g.Return()
}

// diagonal finishes ten columns, from first, of the square of the held block. With
// crossed, t holds products between different blocks, which are yet to be doubled.
func (g *generator) diagonal(t operand.Mem, first int, crossed bool) {
	var chains [block][]func()
	for n := range chains {
		c, sum := first+n, column(n)
		if crossed {
			g.VMOVDQA64(at(t, c), sum)
		} else {
			g.zero(sum)
		}
		for i, x := range held {
			if j := c - i; i < j && j < block {
				chains[n] = append(chains[n], func() { g.addLow(sum, x, held[j]) })
			}
			if j := c - i - 1; i < j && j < block {
				chains[n] = append(chains[n], func() { g.addHigh(sum, x, held[j]) })
			}
		}
		chains[n] = append(chains[n], func() {
			g.VPADDQ(sum, sum, sum)
			if x := held[c/2]; c%2 == 0 {
				g.addLow(sum, x, x)
			} else {
				g.addHigh(sum, x, x)
			}
			g.VMOVDQA64(sum, at(t, c))
		})
	}
	interleave(chains[:])
}

// interleave emits chains of dependent steps, longest first, leaving each chain
// alone for a multiplication's latency whenever another has work.
func interleave(chains [][]func()) {
	const latency = 5
	ready := make([]int, len(chains))
	for now := 0; ; now++ {
		best := -1
		for i, chain := range chains {
			if len(chain) == 0 {
				continue
			}
			if best < 0 {
				best = i
			}
			if wait := max(ready[i], now) - max(ready[best], now); wait < 0 || wait == 0 && len(chain) > len(chains[best]) {
				best = i
			}
		}
		if best < 0 {
			return
		}
		chains[best][0]()
		chains[best], ready[best] = chains[best][1:], now+latency
	}
}
