// Package crt does RSA private operations on a vector [Arithmetic], in constant
// time: request r has lane 2r for p, and lane 2r+1 for q. A [Machine]
//
//  1. loads each request's key into its lanes,
//  2. reduces the input and raises it to the secret exponents,
//  3. recombines the two halves,
//  4. checks the result with the public exponent, and only then releases it.
//
// Every multiplication also divides by R, a power of two above the primes, which
// is what spares Montgomery's method a division. So x is kept as x*R, its
// Montgomery form, which a product of two such keeps. Multiplying by R*R enters
// that form, and multiplying by plain 1 leaves it.
//
// Sizes, the number of requests, the public exponent and whether a request failed
// are public. Nothing else steers a branch or an address.
package crt

import (
	"math/bits"

	"github.com/p11accel/p11accel/engine/internal/word"
)

// An Op is one raw private operation. In and Out are big-endian and as long as
// the modulus. Out is written only if OK comes back true.
type Op struct {
	Key     *Key
	In, Out []byte
	OK      bool
}

// A Machine is an Arithmetic with its scratch memory, for one goroutine. The memory
// is zero between calls.
type Machine struct {
	shape   Shape
	arith   Arithmetic
	arena   Arena
	offsets []int // Shape.Offset of each limb

	// Numbers in the Arithmetic's layout.
	unit, one, rr, rrr []uint64 // 1, R, R*R and R*R*R: one is the Montgomery form of unit
	base, acc          []uint64 // what is being raised, and its power so far
	x, y               []uint64 // scratch
	digits             []uint64 // one vector

	// Numbers in plain words: a, b and multiple have one more than a prime.
	a, b, multiple, wide []uint64
	results              [][]uint64
}

// machineNumbers bounds a Machine's memory, in numbers.
const machineNumbers = 16

// NewMachine returns a Machine that takes what is left of arena. It wipes the
// whole of it after each call, the Arithmetic's share included.
func NewMachine(shape Shape, arith Arithmetic, arena Arena) *Machine {
	m := &Machine{shape: shape, arith: arith}
	for limb := range shape.Limbs {
		m.offsets = append(m.offsets, shape.Offset(limb))
	}
	for _, number := range []*[]uint64{&m.acc, &m.x, &m.y, &m.base, &m.unit, &m.one, &m.rr, &m.rrr} {
		*number = arena.Take(shape.Words())
	}
	m.digits = arena.Take(shape.Width)
	n := shape.primeWords()
	m.a, m.b, m.multiple, m.wide = arena.Take(n+1), arena.Take(n+1), arena.Take(n+1), arena.Take(2*n)
	for range shape.Lanes / 2 {
		m.results = append(m.results, arena.Take(2*n))
	}
	m.arena = arena
	return m
}

// Private performs at most half as many operations as there are lanes. One with
// a key of another size, a wrong length, or an input not below its modulus fails alone.
func (m *Machine) Private(ops []Op) {
	for r := range ops {
		ops[r].OK = m.accepts(&ops[r])
	}
	steadyMultipliers()
	m.load(ops)
	m.shrinkInputs(m.base, ops)
	m.arith.Mul(m.base, m.base, m.rrr) // from input/R to input*R
	m.raiseSecret(ops)
	m.recombine(ops)
	m.check(ops)
	for r, op := range accepted(ops) {
		word.Encode(op.Out, m.results[r])
	}
	m.arena.wipe()
}

// accepts reports whether op fits this machine, with an input below its modulus.
func (m *Machine) accepts(op *Op) bool {
	size := 8 * len(m.wide)
	if op.Key == nil || len(op.Key.n) != len(m.wide) || len(op.In) != size || len(op.Out) != size {
		return false
	}
	word.Decode(m.wide, op.In)
	return word.Less(m.wide, op.Key.n) == 1
}

// accepted yields the operations that have not failed. The others' lanes compute rubbish.
func accepted(ops []Op) func(func(int, *Op) bool) {
	return func(yield func(int, *Op) bool) {
		for r := range ops {
			if ops[r].OK && !yield(r, &ops[r]) {
				return
			}
		}
	}
}

// load gives each lane its prime and its powers of R. It is done for every batch,
// because the next one may hold other keys.
func (m *Machine) load(ops []Op) {
	for r, op := range accepted(ops) {
		for half := range 2 {
			lane := 2*r + half
			m.put(m.x, lane, op.Key.prime[half])
			m.put(m.rr, lane, op.Key.rr[half])
		}
	}
	m.arith.SetModuli(m.x)
	m.setUnit()
	m.arith.Mul(m.one, m.rr, m.unit)
	m.arith.Mul(m.rrr, m.rr, m.rr)
}

func (m *Machine) setUnit() {
	clear(m.unit)
	for lane := range m.shape.Lanes {
		m.unit[m.offsets[0]+lane] = 1
	}
}

// shrinkInputs sets z to the inputs divided by R, modulo each prime. An input is
// twice as long as a lane, and this reduces it with one multiplication.
func (m *Machine) shrinkInputs(z []uint64, ops []Op) {
	for r, op := range accepted(ops) {
		word.Decode(m.wide, op.In)
		m.split(r, m.wide)
	}
	m.shrink(z)
}

// split puts the part of v below R in request r's lanes of x, and the rest in y.
func (m *Machine) split(r int, v []uint64) {
	m.putFrom(m.y, 2*r, v, m.shape.rBits(), m.putFrom(m.x, 2*r, v, 0, 0))
	// q's lane starts with the same number as p's.
	for _, offset := range m.offsets {
		i := offset + 2*r
		m.x[i+1], m.y[i+1] = m.x[i], m.y[i]
	}
}

// shrink sets z to what was split, divided by R: (x + y*R)/R is x/R + y.
func (m *Machine) shrink(z []uint64) {
	m.arith.Mul(z, m.x, m.unit)
	m.add(z, m.y)
}

// raiseSecret sets acc to base raised to each lane's exponent, padded to full width.
// From the top digit down, it squares WindowBits times and multiplies by the digit's
// power of base. A zero digit multiplies by one, so that all digits take the same time.
func (m *Machine) raiseSecret(ops []Op) {
	m.fillTable()
	const perWord = 64 / WindowBits
	top := (m.shape.PrimeBits - 1) / WindowBits
	for i := top; i >= 0; i-- {
		// One word in each lane holds the next perWord digits.
		if i == top || i%perWord == perWord-1 {
			m.loadDigits(ops, i/perWord*perWord*WindowBits)
		}
		shift := uint64(i % perWord * WindowBits)
		if i == top { // there is nothing to square yet
			m.arith.Pick(m.acc, m.digits, shift)
			continue
		}
		m.arith.Window(m.acc, m.x, m.digits, shift)
	}
}

// fillTable stores base's powers. Each odd one is squared to give its even multiples,
// since squaring is cheaper than multiplying. It overwrites base.
func (m *Machine) fillTable() {
	odd, square := m.base, m.y
	m.arith.Square(square, odd)
	m.arith.SetEntry(0, m.one)
	for i := 1; i < Entries; i += 2 {
		if i > 1 {
			m.arith.Mul(odd, odd, square)
		}
		m.arith.SetEntry(i, odd)
		for j, last := 2*i, odd; j < Entries; j, last = 2*j, m.x {
			m.arith.Square(m.x, last)
			m.arith.SetEntry(j, m.x)
		}
	}
}

// loadDigits gives every word of digits its lane's exponent, from the given bit up.
func (m *Machine) loadDigits(ops []Op, bit int) {
	for r, op := range accepted(ops) {
		for half, exponent := range op.Key.exponent {
			for i := 2*r + half; i < len(m.digits); i += m.shape.Lanes {
				m.digits[i] = word.At(exponent, uint(bit))
			}
		}
	}
}

// recombine sets each result to mq + q*((mp-mq)/q mod p), from the halves in acc.
// That is Garner's formula: it is mq modulo q, mp modulo p, and below p*q.
func (m *Machine) recombine(ops []Op) {
	m.arith.Mul(m.acc, m.acc, m.unit) // leave Montgomery form
	for r, op := range accepted(ops) {
		p, q := op.Key.prime[0], op.Key.prime[1]
		mp, mq := m.get(m.a, m.acc, 2*r, p), m.get(m.b, m.acc, 2*r+1, q)
		copy(m.results[r], mq)
		word.Settle(mq, 0, p) // q < 2p, since they are equally long
		word.SubMod(mp, mq, p)
		m.put(m.x, 2*r, mp)
		m.put(m.y, 2*r, op.Key.qInv)
	}
	// Only p's lanes matter here. The second product restores the R that the first divides by.
	m.arith.Mul(m.x, m.x, m.y)
	m.arith.Mul(m.x, m.x, m.rr)
	for r, op := range accepted(ops) {
		word.AddProduct(m.results[r], op.Key.prime[1], m.get(m.a, m.x, 2*r, op.Key.prime[0]))
	}
}

// check fails each request unless result < n, n = p*q, and result^e = input
// modulo both p and q. That is the check modulo n, at a quarter of its cost.
// A result that is wrong modulo one prime only would reveal the other.
//
// It starts again from the finished result and the input's bytes. The input's side
// uses no power of R, so that a damaged one cannot spoil both sides alike.
func (m *Machine) check(ops []Op) {
	// unit is set afresh, in case the fault struck it.
	m.setUnit()
	for r := range accepted(ops) {
		m.split(r, m.results[r])
	}
	m.shrink(m.base)
	m.arith.Mul(m.base, m.base, m.rrr)
	m.raisePublicVarTime(ops)
	// From result^e * R down to result^e / R, to match what shrinkInputs gives.
	m.arith.Mul(m.acc, m.acc, m.unit)
	m.arith.Mul(m.acc, m.acc, m.unit)
	m.shrinkInputs(m.base, ops)
	for r, op := range accepted(ops) {
		clear(m.wide)
		word.AddProduct(m.wide, op.Key.prime[0], op.Key.prime[1])
		good := word.Equal(m.wide, op.Key.n) & word.Less(m.results[r], op.Key.n)
		for half, p := range op.Key.prime {
			good &= word.Equal(m.get(m.a, m.acc, 2*r+half, p), m.get(m.b, m.base, 2*r+half, p))
		}
		op.OK = good == 1
	}
}

// raisePublicVarTime sets acc to base raised to each lane's public exponent.
// Its time depends on those exponents, and not on base. All lanes move together, so
// it multiplies wherever any exponent has a bit set, and the others multiply by one.
func (m *Machine) raisePublicVarTime(ops []Op) {
	var all uint64
	for _, op := range accepted(ops) {
		all |= op.Key.e
	}
	top := bits.Len64(all) - 1
	for i := top; i >= 0; i-- {
		if i == top {
			m.factorVarTime(m.acc, ops, i)
			continue
		}
		m.arith.Square(m.acc, m.acc)
		if all>>i&1 == 1 {
			m.factorVarTime(m.x, ops, i)
			m.arith.Mul(m.acc, m.acc, m.x)
		}
	}
}

// factorVarTime sets z to base where the public exponent has the given bit, and to one elsewhere.
func (m *Machine) factorVarTime(z []uint64, ops []Op, bit int) {
	copy(z, m.base)
	for r, op := range accepted(ops) {
		if op.Key.e>>bit&1 == 0 {
			for i := 2 * r; i < len(z); i += m.shape.Lanes {
				z[i], z[i+1] = m.one[i], m.one[i+1]
			}
		}
	}
}
