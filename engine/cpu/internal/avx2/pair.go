package avx2

import (
	"github.com/p11accel/p11accel/engine/cpu/internal/crt"
	"github.com/p11accel/p11accel/engine/internal/word"
)

// folds is the number of powers of 2^-radix that a reduction multiplies by.
const folds = 9

// pairCode is the assembly for a lone request of one size. The generator, in
// ../gen/avx2pair, describes the layout, and pair_amd64.go each routine.
type pairCode func(z, x, y, t, twice, folds, m []uint64, steps, multiplyAt, givenAt uint64)

// pairShape puts limb j of p and of q in words 0 and 1 of vector j, and limb j+h of
// each in words 2 and 3, where h is half the limbs.
func (s *size) pairShape() crt.Shape {
	h := s.limbs / 2
	return crt.Shape{
		PrimeBits: s.bits / 2,
		Radix:     radix,
		Limbs:     s.limbs,
		LimbMask:  1<<32 - 1, // a limb may keep a small carry
		Excess:    4,         // results are below 11m
		Width:     width,
		Lanes:     2,
		Offset:    func(limb int) int { return limb%h*width + limb/h*2 },
	}
}

// A pairLayout is a [crt.Arithmetic] for a lone request, whose two halves fill a vector.
type pairLayout struct {
	code pairCode
	table
	m       []uint64 // the moduli, then a vector of their negated inverses
	folds   []uint64 // 2^-radix, 2^(-2*radix) and so on, modulo each
	columns []uint64 // a product before its reduction
	twice   []uint64 // scratch for squaring, and for SetModuli
}

func newPairLayout(s *size) (crt.Shape, *pairLayout, crt.Arena) {
	shape := s.pairShape()
	n := shape.Words()
	arena := crt.NewArena(shape, folds+crt.Entries)
	k := &pairLayout{code: s.pair}
	k.m, k.folds = arena.Take(n+width), arena.Take(folds*n)
	k.columns, k.twice = arena.Take(4*n), arena.Take(n)
	k.table = newTable(&arena, n)
	return shape, k, arena
}

// SetModuli also works out the folds. Montgomery's reduction clears one column at
// a time, and each must wait for the last. A low column times 2^(-radix*d) mod m is
// worth the same d columns higher, so with these powers nine are cleared at once.
func (k *pairLayout) SetModuli(m []uint64) {
	n := copy(k.m, m)
	power := k.twice
	clear(power)
	for lane := range 2 {
		k.m[n+lane], power[lane] = word.NegInverse(m[lane]), 1
	}
	// power starts at 1. The powers are interleaved, in the order that reduce reads them.
	for d := range folds {
		k.dropLimb(power, 0)
		k.dropLimb(power, 1)
		for i := 0; i < n; i += width {
			*(*[width]uint64)(k.folds[i*folds+d*width:]) = [width]uint64(power[i:])
		}
	}
}

// dropLimb divides a lane of x by 2^radix modulo its prime, with Montgomery's step.
func (k *pairLayout) dropLimb(x []uint64, lane int) {
	m := k.m[:len(x)]
	// Adding q*m changes nothing modulo m, and makes the lowest limb zero.
	q := x[lane] * k.m[len(x)+lane] & limbMask
	var carry uint64
	below := lane // where each limb goes; the first, a zero, is then overwritten
	// The low half of the limbs comes first, then the high half: see pairShape.
	for half := lane; half < width; half += 2 {
		for i := half; i < len(x); i += width {
			carry += x[i] + q*m[i]
			x[below], carry, below = carry&limbMask, carry>>radix, i
		}
	}
	x[below] = carry
}

func (k *pairLayout) run(z, x, y []uint64, steps, multiplyAt uint64) {
	k.code(z, x, y, k.columns, k.twice, k.folds, k.m, steps, multiplyAt, never)
}

func (k *pairLayout) Mul(z, x, y []uint64) { k.run(z, x, y, 1, 1) }

func (k *pairLayout) Square(z, x []uint64) { k.run(z, x, nil, 1, never) }

func (k *pairLayout) Window(x, picked, digits []uint64, shift uint64) {
	k.Pick(picked, digits, shift)
	k.run(x, x, picked, crt.WindowBits+1, crt.WindowBits+1)
}
