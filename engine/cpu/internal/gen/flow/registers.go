package flow

import (
	"slices"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/p11accel/p11accel/engine/cpu/internal/gen/emit"
)

// A node is a vector, in a register, in memory or in both.
type node struct {
	register reg.VecPhysical
	home     *operand.Mem
	spilled  bool  // home is in the scratch memory
	uses     []int // the steps that have yet to read it
}

// Go keeps zero in X15, and sets it again after a call into assembly.
var registers = []reg.VecPhysical{reg.Y0, reg.Y1, reg.Y2, reg.Y3, reg.Y4, reg.Y5, reg.Y6, reg.Y7,
	reg.Y8, reg.Y9, reg.Y10, reg.Y11, reg.Y12, reg.Y13, reg.Y14, reg.Y15}

// An operand in memory is worth a register if it is read so many times in so many steps.
const worthReads, worthSteps = 3, 40

// An allocator gives registers to nodes. When all are taken, it takes back the one
// that is needed latest, which is Belady's rule.
type allocator struct {
	*emit.File
	held    [16]*node
	scratch operand.Mem
	used    int // vectors of scratch
	free    []*operand.Mem
}

// Emit writes the program, and returns how many vectors of scratch it needs.
func (p *Program) Emit(f *emit.File, scratch operand.Mem) int {
	for i, s := range p.steps {
		for _, n := range s.operands() {
			n.uses = append(n.uses, i)
		}
	}
	a := allocator{File: f, scratch: scratch}
	for i, s := range p.steps {
		a.emit(i, s)
	}
	return a.used
}

func (s step) operands() []*node {
	if s.y == nil {
		return []*node{s.x}
	}
	return []*node{s.x, s.y}
}

func (n *node) readsSoon(now int) int {
	count, _ := slices.BinarySearch(n.uses, now+worthSteps)
	return count
}

func (a *allocator) emit(now int, s step) {
	// Only y can be read from memory.
	x, y := s.x, s.y
	if y != nil && s.op != subtract && x.register == nil && (y.register != nil || y.readsSoon(now) > x.readsSoon(now)) {
		x, y = y, x
	}
	a.load(x, y)
	if s.op == store {
		a.VMOVDQA(x.register, s.to)
		if x.home == nil {
			x.home = &s.to
		}
		if a.release(x) {
			a.reuse(x)
		}
		return
	}
	if y.readsSoon(now) >= worthReads {
		a.load(y, x)
	}
	var second operand.Op = y.register
	if y.register == nil {
		second = *y.home
	}
	first := x.register
	var spent []*node
	for _, n := range s.operands() {
		if a.release(n) {
			spent = append(spent, n)
		}
	}
	a.take(s.result, nil)
	a.reuse(spent...) // not before, or a spill could overwrite an operand
	[...]func(...operand.Op){add: a.VPADDQ, subtract: a.VPSUBQ, multiply: a.VPMULDQ}[s.op](second, first, s.result.register)
}

func (a *allocator) load(n, keep *node) {
	if n.register == nil {
		a.take(n, keep)
		a.VMOVDQA(*n.home, n.register)
	}
}

// take gives n a register, other than keep's.
func (a *allocator) take(n, keep *node) {
	i := slices.Index(a.held[:], nil)
	if i < 0 {
		for j, candidate := range a.held {
			if candidate != keep && (i < 0 || candidate.idleness() > a.held[i].idleness()) {
				i = j
			}
		}
		a.spill(a.held[i])
	}
	a.held[i], n.register = n, registers[i]
}

// idleness favours a node that is already in memory, which saves a store.
func (n *node) idleness() int {
	if n.home != nil {
		return n.uses[0] + 10
	}
	return n.uses[0]
}

func (a *allocator) spill(n *node) {
	if n.home == nil {
		if len(a.free) == 0 {
			slot := At(a.scratch, a.used)
			a.free, a.used = append(a.free, &slot), a.used+1
		}
		last := len(a.free) - 1
		n.home, n.spilled, a.free = a.free[last], true, a.free[:last]
		a.VMOVDQA(n.register, *n.home)
	}
	a.evict(n)
}

func (a *allocator) evict(n *node) {
	if i := slices.Index(a.held[:], n); i >= 0 {
		a.held[i], n.register = nil, nil
	}
}

// release notes that n has been read. After its last use, it frees n's register and reports true.
func (a *allocator) release(n *node) bool {
	if n.uses = n.uses[1:]; len(n.uses) > 0 {
		return false
	}
	a.evict(n)
	return true
}

// reuse frees the scratch memory of nodes.
func (a *allocator) reuse(nodes ...*node) {
	for _, n := range nodes {
		if n.spilled {
			a.free = append(a.free, n.home)
		}
	}
}
