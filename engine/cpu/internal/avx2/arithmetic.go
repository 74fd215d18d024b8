package avx2

import (
	"sync"

	"github.com/p11accel/p11accel/engine/cpu/internal/crt"
	"github.com/p11accel/p11accel/engine/cpu/internal/word"
)

const (
	width    = 4  // words in a vector
	radix    = 29 // of the 32 bits that AVX2 multiplies, so that a column of products fits a word
	limbMask = 1<<radix - 1
	folds    = 9 // powers of 2^-radix that a reduction multiplies by
)

// A size is the AVX2 code for one size of key. The generator, in
// ../gen/avx2, describes the layout, and kernel_amd64.go each routine.
type size struct {
	bits, limbs int
	product     func(t, x, y []uint64)
	square      func(t, x, twice []uint64)
	reduce      func(z, t, folds, m []uint64)
	pick        func(picked, table, digits []uint64, shift uint64)
	workers     sync.Pool // of *worker
}

// shape puts limb j of p and of q in words 0 and 1 of vector j, and limb j+h of
// each in words 2 and 3, where h is half the limbs.
func (s *size) shape() crt.Shape {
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

// An arithmetic is a [crt.Arithmetic] on AVX2.
type arithmetic struct {
	*size
	m       []uint64 // the moduli, then a vector of their negated inverses
	folds   []uint64 // 2^-radix, 2^(-2*radix) and so on, modulo each
	table   []uint64 // the first packed vector of every entry, then the second, and so on
	columns []uint64 // a product before its reduction
	twice   []uint64 // scratch for squaring, and for SetModuli
}

func newArithmetic(s *size) (crt.Shape, *arithmetic, crt.Arena) {
	shape := s.shape()
	n := shape.Words()
	arena := crt.NewArena(shape, folds+crt.Entries)
	k := &arithmetic{size: s}
	k.m, k.folds = arena.Take(n+width), arena.Take(folds*n)
	k.columns, k.twice = arena.Take(4*n), arena.Take(n)
	k.table = arena.Take((n + width) / (2 * width) * width * crt.Entries)
	return shape, k, arena
}

// SetModuli also works out the folds. Montgomery's reduction clears one column at
// a time, and each must wait for the last. A low column times 2^(-radix*d) mod m is
// worth the same d columns higher, so with these powers nine are cleared at once.
func (k *arithmetic) SetModuli(m []uint64) {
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
func (k *arithmetic) dropLimb(x []uint64, lane int) {
	m := k.m[:len(x)]
	// Adding q*m changes nothing modulo m, and makes the lowest limb zero.
	q := x[lane] * k.m[len(x)+lane] & limbMask
	var carry uint64
	below := lane // where each limb goes; the first, a zero, is then overwritten
	// The low half of the limbs comes first, then the high half: see shape.
	for half := lane; half < width; half += 2 {
		for i := half; i < len(x); i += width {
			carry += x[i] + q*m[i]
			x[below], carry, below = carry&limbMask, carry>>radix, i
		}
	}
	x[below] = carry
}

func (k *arithmetic) Mul(z, x, y []uint64) {
	k.product(k.columns, x, y)
	k.reduce(z, k.columns, k.folds, k.m)
}

func (k *arithmetic) Square(z, x []uint64) {
	k.square(k.columns, x, k.twice)
	k.reduce(z, k.columns, k.folds, k.m)
}

// SetEntry packs two vectors into one, which halves what Pick must read:
// it loads every entry, so that no address depends on a digit.
func (k *arithmetic) SetEntry(entry int, x []uint64) {
	for i := 0; i < len(x); i += 2 * width {
		row := (*[width]uint64)(k.table[i/2*crt.Entries+entry*width:])
		*row = [width]uint64(x[i:])
		for j, v := range x[i+width : min(i+2*width, len(x))] {
			row[j] |= v << 32
		}
	}
}

func (k *arithmetic) Pick(z, digits []uint64, shift uint64) { k.pick(z, k.table, digits, shift) }

func (k *arithmetic) SquareAndPick(x, picked, digits []uint64, shift uint64) {
	k.Pick(picked, digits, shift)
	for range crt.WindowBits {
		k.Square(x, x)
	}
}
