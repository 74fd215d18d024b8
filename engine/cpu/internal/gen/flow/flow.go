// Package flow builds straight-line AVX2 code from arithmetic on vectors. A
// generator says what to compute, and [Program.Emit] finds the registers.
package flow

import (
	"github.com/mmcloughlin/avo/operand"
)

// VectorBytes is the size of a vector: four 64-bit lanes.
const VectorBytes = 32

// A Value is a vector, or its negation, which costs nothing until it is added.
// The zero Value is the number zero, and no code is written for it.
type Value struct {
	node    *node
	negated bool
	// Low and High bound what a multiplication would read from each lane. Sums
	// of products wrap modulo 2^64, and their bounds mean nothing.
	Low, High int64
}

// IsZero reports whether v is known to be zero.
func (v Value) IsZero() bool { return v.node == nil }

// Neg returns -v.
func (v Value) Neg() Value { return Value{v.node, !v.negated, -v.High, -v.Low} }

// Fits reports whether a multiplication, which reads a signed 32 bits, can take [low, high].
func Fits(low, high int64) bool { return low >= -1<<31 && high < 1<<31 }

type opcode int

const (
	add opcode = iota
	subtract
	multiply
	store
)

// A step sets result to x op y, or stores x.
type step struct {
	op           opcode
	x, y, result *node
	to           operand.Mem
}

// A Program is a list of steps, which are emitted in the order given.
type Program struct{ steps []step }

// At returns the i'th vector from m.
func At(m operand.Mem, i int) operand.Mem { return m.Offset(i * VectorBytes) }

// Input returns the vector at m, which must not change while it is still needed.
func Input(m operand.Mem, low, high int64) Value {
	return Value{node: &node{home: &m}, Low: low, High: high}
}

// Inputs is Input for n vectors in a row.
func Inputs(m operand.Mem, n int, low, high int64) []Value {
	values := make([]Value, n)
	for i := range values {
		values[i] = Input(At(m, i), low, high)
	}
	return values
}

func (p *Program) step(op opcode, x, y *node) *node {
	result := new(node)
	p.steps = append(p.steps, step{op: op, x: x, y: y, result: result})
	return result
}

// Add returns the sum of its terms.
func (p *Program) Add(sum Value, terms ...Value) Value {
	for _, term := range terms {
		low, high := sum.Low+term.Low, sum.High+term.High
		switch {
		case term.IsZero():
		case sum.IsZero():
			sum = term
		case sum.negated == term.negated:
			sum = Value{p.step(add, sum.node, term.node), sum.negated, low, high}
		case sum.negated:
			sum = Value{p.step(subtract, term.node, sum.node), false, low, high}
		default:
			sum = Value{p.step(subtract, sum.node, term.node), false, low, high}
		}
	}
	return sum
}

// Sub returns x-y.
func (p *Program) Sub(x, y Value) Value { return p.Add(x, y.Neg()) }

// Mul returns x*y. It panics if either might not fit the multiplier, so code that
// was generated cannot overflow one.
func (p *Program) Mul(x, y Value) Value {
	if x.IsZero() || y.IsZero() {
		return Value{}
	}
	for _, v := range []Value{x, y} {
		if v.negated {
			v = v.Neg()
		}
		if !Fits(v.Low, v.High) {
			panic("a factor may need more than 32 bits")
		}
	}
	return Value{node: p.step(multiply, x.node, y.node), negated: x.negated != y.negated}
}

func (p *Program) store(m operand.Mem, x Value) {
	p.steps = append(p.steps, step{op: store, x: plain(x), to: m})
}

// StoreAll writes values in a row, each as soon as it has been computed.
func (p *Program) StoreAll(m operand.Mem, values []Value) {
	places := map[*node][]operand.Mem{}
	for i, v := range values {
		places[plain(v)] = append(places[plain(v)], At(m, i))
	}
	computing := p.steps
	p.steps = nil
	flush := func(n *node) {
		for _, to := range places[n] {
			p.store(to, Value{node: n})
		}
		delete(places, n)
	}
	for _, s := range computing {
		p.steps = append(p.steps, s)
		flush(s.result)
	}
	for _, v := range values { // those that are inputs
		flush(v.node)
	}
}

func plain(v Value) *node {
	if v.IsZero() || v.negated {
		panic("only a sum can take zero or a negated value")
	}
	return v.node
}
