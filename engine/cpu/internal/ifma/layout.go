package ifma

import (
	"github.com/p11accel/p11accel/engine/cpu/internal/crt"
	"github.com/p11accel/p11accel/engine/internal/word"
)

const (
	width = 8  // words in a vector
	radix = 52 // the bits of a word that IFMA multiplies
	// layoutNumbers bounds the memory that a layout takes, in numbers.
	layoutNumbers = crt.Entries + 4
)

type (
	mulLanesFunc    func(z, x, y, m, t []uint64)
	squareLanesFunc func(z, x, m, t, picked, table, digits []uint64, bit, times uint64)
	mulPairFunc     func(z, x, y, m []uint64)
)

// routines is the assembly, indexed like sizes. kernel_amd64.go describes each.
type routines struct {
	mulLanes     [len(sizes)]mulLanesFunc
	squareLanes  [len(sizes)]squareLanesFunc
	mulPair      [len(sizes)]mulPairFunc
	pick         func(picked, table, digits []uint64, bit, rows uint64)
	clearVectors func()
}

// shape describes both layouts: limb i of each lane, then limb i+1 of each lane.
func shape(size, lanes int) crt.Shape {
	return crt.Shape{
		PrimeBits: sizes[size].bits / 2,
		Radix:     radix,
		Limbs:     sizes[size].limbs,
		LimbMask:  1<<radix - 1, // the assembly leaves rubbish above these
		Excess:    1,            // results are below 2m
		Width:     width,
		Lanes:     lanes,
		Offset:    func(limb int) int { return limb * lanes },
	}
}

// A layout is what the two implementations of crt.Arithmetic share.
type layout struct {
	code        *routines
	size, lanes int
	m           []uint64 // the moduli, then a vector of their negated inverses
	table       []uint64 // the first vector of every entry, then the second, and so on
}

func newLayout(code *routines, size int, s crt.Shape, arena *crt.Arena) layout {
	return layout{code, size, s.Lanes, arena.Take(s.Words() + width), arena.Take(crt.Entries * s.Words())}
}

func (l *layout) SetModuli(m []uint64) {
	inverses := l.m[copy(l.m, m):]
	for lane := range l.lanes {
		inverses[lane] = word.NegInverse(m[lane])
	}
}

// SetEntry spreads x out, so that Pick reads straight through the table. It loads
// every entry, so that no address depends on a digit.
func (l *layout) SetEntry(entry int, x []uint64) {
	for i := 0; i < len(x); i += width {
		vector := [width]uint64(x[i:]) // by value, which compiles to no call
		*(*[width]uint64)(l.table[i*crt.Entries+entry*width:]) = vector
	}
}

func (l *layout) Pick(z, digits []uint64, shift uint64) {
	l.code.pick(z, l.table, digits, 1<<shift, uint64(len(z)/width))
}

// A laneLayout gives each of four requests two lanes of every vector.
type laneLayout struct {
	layout
	product []uint64 // before its reduction
	unused  []uint64 // takes the look-up that a plain squaring does not want
}

func newLaneMachine(code *routines, size int, arena crt.Arena) *crt.Machine {
	s := shape(size, width)
	l := &laneLayout{layout: newLayout(code, size, s, &arena)}
	l.product = arena.Take(2 * s.Words())
	l.unused = arena.Take(s.Words())
	return crt.NewMachine(s, l, arena)
}

func (l *laneLayout) Mul(z, x, y []uint64) { l.code.mulLanes[l.size](z, x, y, l.m, l.product) }

func (l *laneLayout) Square(z, x []uint64) {
	// The routine always picks, on ports that would stand idle.
	l.code.squareLanes[l.size](z, x, l.m, l.product, l.unused, l.table, l.unused, 1, 1)
}

func (l *laneLayout) Window(x, picked, digits []uint64, shift uint64) {
	l.code.squareLanes[l.size](x, x, l.m, l.product, picked, l.table, digits, 1<<shift, crt.WindowBits)
	l.Mul(x, x, picked)
}

// A pairLayout spreads one request's limbs across the vectors, four of p's half and
// four of q's in each, so that a lone request does not pay for six empty lanes.
type pairLayout struct{ layout }

func newPairMachine(code *routines, size int, arena crt.Arena) *crt.Machine {
	s := shape(size, 2)
	l := &pairLayout{newLayout(code, size, s, &arena)}
	return crt.NewMachine(s, l, arena)
}

func (l *pairLayout) Mul(z, x, y []uint64) { l.code.mulPair[l.size](z, x, y, l.m) }

func (l *pairLayout) Square(z, x []uint64) { l.Mul(z, x, x) }

func (l *pairLayout) Window(x, picked, digits []uint64, shift uint64) {
	for range crt.WindowBits {
		l.Mul(x, x, x)
	}
	l.Pick(picked, digits, shift)
	l.Mul(x, x, picked)
}
