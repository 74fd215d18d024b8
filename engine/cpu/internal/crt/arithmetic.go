package crt

import (
	"unsafe"

	"github.com/p11accel/p11accel/engine/internal/word"
)

// An Arithmetic is the part of a kernel that is written for its instructions. It
// does Montgomery multiplication on every lane of a number at once, in constant
// time. Results may overwrite operands, and are not fully reduced: see Shape.Excess.
type Arithmetic interface {
	// SetModuli gives each lane its modulus.
	SetModuli(m []uint64)
	// Mul sets z to x*y/R.
	Mul(z, x, y []uint64)
	// Square sets z to x*x/R.
	Square(z, x []uint64)
	// SetEntry stores x in the table of powers.
	SetEntry(entry int, x []uint64)
	// Pick sets each lane of z to the entry that its digit names. digits is one
	// vector, each word of which has its lane's digit from bit shift up.
	Pick(z, digits []uint64, shift uint64)
	// Window squares x in place WindowBits times, and multiplies it by what Pick gives.
	// They are one call so that the loads can hide behind the multiplications. picked is scratch.
	Window(x, picked, digits []uint64, shift uint64)
}

// WindowBits is the size of an exponent's digits, and Entries that of a table of powers.
const (
	WindowBits = 5
	Entries    = 1 << WindowBits
)

// A Shape says how an Arithmetic lays out numbers, with R = 2^(Radix*Limbs).
type Shape struct {
	PrimeBits    int // a multiple of 64
	Radix, Limbs int
	// LimbMask has the bits of a word that count, which may be more than Radix.
	LimbMask uint64
	// Signed limbs run from -2^(Radix-1) up to 2^(Radix-1), and a result may be negative, though above -m.
	Signed bool
	// Excess bounds results by m<<Excess, for operands whose product is below R*m.
	// A signed result has m added first.
	Excess int
	// Width is the words in a vector. Word i belongs to lane i%Lanes.
	Width, Lanes int
	// Offset returns the word that holds a limb of lane 0.
	Offset func(limb int) int
}

// Words returns the length of a number, in whole vectors.
func (s Shape) Words() int { return (s.Limbs*s.Lanes + s.Width - 1) / s.Width * s.Width }

// lift returns what makes a limb unsigned.
func (s Shape) lift() uint64 {
	if s.Signed {
		return 1 << (s.Radix - 1)
	}
	return 0
}

func (s Shape) rBits() int      { return s.Radix * s.Limbs }
func (s Shape) primeWords() int { return word.Count(s.PrimeBits) }

// An Arena hands out scratch memory aligned for vectors. Go's heap does not
// move, so it stays aligned. Copies of an Arena hand out the same memory.
type Arena struct {
	words []uint64
	used  int
}

// lineWords is a cache line, which is also the widest vector.
const lineWords = 8

// NewArena returns an Arena with room for a Machine of this shape, and for
// an Arithmetic that takes so many numbers.
func NewArena(s Shape, kernelNumbers int) Arena {
	words := make([]uint64, (machineNumbers+kernelNumbers)*(s.Words()+lineWords))
	// The words from here to the start of the next line.
	skip := -uintptr(unsafe.Pointer(&words[0])) / 8 % lineWords
	return Arena{words: words[skip:]}
}

// Take returns n zero words that start a cache line.
func (a *Arena) Take(n int) []uint64 {
	start := a.used
	a.used += (n + lineWords - 1) / lineWords * lineWords
	return a.words[start : start+n : start+n]
}

func (a *Arena) wipe() { clear(a.words[:a.used]) }
