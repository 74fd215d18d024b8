// Package word does constant-time arithmetic on little-endian slices of 64-bit
// words. Lengths and positions are public; no function branches on, or indexes
// by, a value. A condition is a word that is 0 or 1, never a bool, which the
// compiler could turn into a branch.
package word

//go:generate go run -C ../../cpu/internal/gen ./mulx

import (
	"encoding/binary"
	"math/big"
	"math/bits"
)

// Count returns the number of words that hold so many bits.
func Count(bits int) int { return (bits + 63) / 64 }

// FromBig returns x, which must fit, in n words.
func FromBig(x *big.Int, n int) []uint64 {
	b := x.FillBytes(make([]byte, 8*n))
	defer clear(b)
	z := make([]uint64, n)
	Decode(z, b)
	return z
}

// Decode sets z to big-endian b, which must fit.
func Decode(z []uint64, b []byte) {
	i := 0
	for ; len(b) >= 8; i++ {
		z[i] = binary.BigEndian.Uint64(b[len(b)-8:])
		b = b[:len(b)-8]
	}
	// What is left of b is less than a word.
	clear(z[i:])
	for _, v := range b {
		z[i] = z[i]<<8 | uint64(v)
	}
}

// Encode fills b with the low bytes of x, big-endian.
func Encode(b []byte, x []uint64) {
	i := 0
	for ; len(b) >= 8; i++ {
		binary.BigEndian.PutUint64(b[len(b)-8:], x[i])
		b = b[:len(b)-8]
	}
	for j := range b {
		b[len(b)-1-j] = byte(x[i] >> (8 * j))
	}
}

// At returns the 64 bits of x from the given one up.
func At(x []uint64, bit uint) uint64 {
	i, shift := bit/64, bit%64
	switch {
	case i+1 < uint(len(x)):
		// Two shifts, so that neither is by 64 when shift is 0.
		return x[i]>>shift | x[i+1]<<1<<(63-shift)
	case i < uint(len(x)):
		return x[i] >> shift
	}
	return 0
}

// Less returns 1 if x < y, else 0.
func Less(x, y []uint64) (borrow uint64) {
	y = y[:len(x)]
	for i := range x {
		_, borrow = bits.Sub64(x[i], y[i], borrow)
	}
	return borrow
}

// Equal returns 1 if x = y, else 0.
func Equal(x, y []uint64) uint64 {
	var diff uint64
	for i := range x {
		diff |= x[i] ^ y[i]
	}
	_, borrow := bits.Sub64(diff, 1, 0) // only zero borrows
	return borrow
}

// addIf adds y to z if on is 1, and returns the carry. -on is a mask of all ones or none.
func addIf(on uint64, z, y []uint64) (carry uint64) {
	y = y[:len(z)]
	// Four at a time, since the compiler keeps a carry in the flags only within a run of them.
	for ; len(z) >= 4 && len(y) >= 4; z, y = z[4:], y[4:] {
		a, b, c, d := y[0]&-on, y[1]&-on, y[2]&-on, y[3]&-on
		z[0], carry = bits.Add64(z[0], a, carry)
		z[1], carry = bits.Add64(z[1], b, carry)
		z[2], carry = bits.Add64(z[2], c, carry)
		z[3], carry = bits.Add64(z[3], d, carry)
	}
	for i := range z {
		z[i], carry = bits.Add64(z[i], y[i]&-on, carry)
	}
	return carry
}

// subIf subtracts y from z if on is 1, and returns the borrow.
func subIf(on uint64, z, y []uint64) (borrow uint64) {
	y = y[:len(z)]
	for ; len(z) >= 4 && len(y) >= 4; z, y = z[4:], y[4:] {
		a, b, c, d := y[0]&-on, y[1]&-on, y[2]&-on, y[3]&-on
		z[0], borrow = bits.Sub64(z[0], a, borrow)
		z[1], borrow = bits.Sub64(z[1], b, borrow)
		z[2], borrow = bits.Sub64(z[2], c, borrow)
		z[3], borrow = bits.Sub64(z[3], d, borrow)
	}
	for i := range z {
		z[i], borrow = bits.Sub64(z[i], y[i]&-on, borrow)
	}
	return borrow
}

// Settle reduces z, with carry as one more word, from below 2m to below m.
func Settle(z []uint64, carry uint64, m []uint64) { subIf(carry|(1^Less(z, m)), z, m) }

// AddMod adds y to z modulo m. Both must be below m.
func AddMod(z, y, m []uint64) { Settle(z, addIf(1, z, y), m) }

// SubMod subtracts y from z modulo m. Both must be below m.
func SubMod(z, y, m []uint64) { addIf(subIf(1, z, y), z, m) }

// AddMul adds x*y to the first len(x) words of z, and returns the word carried out.
func AddMul(z, x []uint64, y uint64) (carry uint64) {
	z = z[:len(x)]
	for i := range x {
		hi, lo := bits.Mul64(x[i], y)
		lo, c := bits.Add64(lo, z[i], 0)
		hi, _ = bits.Add64(hi, 0, c) // cannot overflow: a product and two words fit in two words
		z[i], c = bits.Add64(lo, carry, 0)
		carry, _ = bits.Add64(hi, 0, c)
	}
	return carry
}

// block is the words that the assembly takes at a time.
const block = 8

// AddProduct adds x*y to z, which must have room, and be zero from word len(x) up.
func AddProduct(z, x, y []uint64) {
	z = z[:len(x)+len(y)]
	if fast(x, y) {
		for i := 0; i < len(y); i += block {
			addStripMULX(z[i:], x, y[i:], z[i+len(x):], uint64(len(x)/block))
		}
		return
	}
	for i, v := range y {
		z[i+len(x)] = AddMul(z[i:], x, v)
	}
}

// Square sets z, which must be zero, to x*x. spare is as long as z, and zero too.
// It finds the product of each two different blocks once, and doubles them.
func Square(z, x, spare []uint64) {
	if len(x)%block != 0 {
		AddProduct(z, x, x)
		return
	}
	for i := 0; i < len(x); i += block {
		these := x[i : i+block]
		AddProduct(z[2*i:], these, these)
		if later := x[i+block:]; len(later) > 0 {
			AddProduct(spare[2*i+block:], later, these)
		}
	}
	var top uint64
	for i, v := range spare {
		spare[i], top = v<<1|top, v>>63
	}
	addIf(1, z, spare)
}

// Reduce sets z to t/R mod m, where R is 2^(64*len(m)) and k0 is NegInverse(m[0]).
// t, which must be below R*m, is overwritten.
//
// Row i adds m times t[i]*k0, the multiple that makes word i zero, and that word then keeps
// what the row carries out. After the last row, t's top half and those carries add up to below 2m.
func Reduce(z, t, m []uint64, k0 uint64) {
	low, high := t[:len(m)], t[len(m):2*len(m)]
	if len(m) > block && fast(m, m) {
		for i := 0; i < len(m); i += block {
			reduceStripMULX(t[i:], m, k0, uint64(len(m)/block-1))
		}
	} else {
		for i := range low {
			low[i] = AddMul(t[i:], m, t[i]*k0)
		}
	}
	copy(z, high)
	Settle(z, addIf(1, z, low), m)
}

// NegInverse returns -1/x mod 2^64 for an odd x.
func NegInverse(x uint64) uint64 {
	inverse := x // right in 3 bits; each of Newton's steps doubles that
	for range 5 {
		inverse *= 2 - x*inverse
	}
	return -inverse
}

// PowerOfTwo returns 2^n mod m, for an odd m of the given number of bits, at most n.
// It doubles its way up from the highest power below m, since division is not constant-time.
func PowerOfTwo(n int, m []uint64, bits int) []uint64 {
	z := make([]uint64, len(m))
	top := bits - 1
	z[top/64] = 1 << (top % 64)
	for range n - top {
		AddMod(z, z, m)
	}
	return z
}
