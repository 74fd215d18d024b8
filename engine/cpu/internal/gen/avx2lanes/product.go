package main

import (
	"github.com/mmcloughlin/avo/operand"

	"github.com/p11accel/p11accel/engine/cpu/internal/gen/flow"
)

// Below these sizes, Karatsuba's extra additions cost more than the products saved.
const smallestProduct, smallestSquare = 12, 13

// differ sets d to the lower half of x less the upper, limb by limb.
func (g generator) differ(d, x operand.Mem) {
	var p flow.Program
	limbs := flow.Inputs(x, 2*g.h, -half, half-1)
	p.StoreAll(d, difference(&p, limbs[:g.h], limbs[g.h:]))
	g.emit(&p)
}

// karatsuba sets the three products of halves, for two factors or for one to square.
func (g generator) karatsuba(factors ...operand.Mem) {
	var p flow.Program
	var queues [][3]operand.Mem
	var halves [2][]flow.Value
	for i, x := range factors {
		queue := [3]operand.Mem{g.Cursor(x), g.Cursor(flow.At(x, g.h)), g.Cursor(g.place(differences + i))}
		queues, halves[i] = append(queues, queue), flow.Inputs(queue[0], g.h, 1-2*half, 2*half-1)
	}
	t := g.Cursor(g.place(products))
	p.StoreAll(t, multiply(&p, halves[0], halves[1]))
	g.Repeat(3, func() {
		g.emit(&p)
		g.VPXOR(column, column, column) // gather reads one column more than there are
		g.VMOVDQA(column, flow.At(t, 2*g.h-1))
		g.skip(t, 2)
		for _, queue := range queues {
			g.MOVQ(queue[1].Base, queue[0].Base)
			g.MOVQ(queue[2].Base, queue[1].Base)
		}
	})
}

// difference returns x-y. y may be the shorter.
func difference(p *flow.Program, x, y []flow.Value) []flow.Value {
	d := make([]flow.Value, len(x))
	for i := range d {
		d[i] = p.Sub(x[i], at(y, i))
	}
	return d
}

// at returns zero outside x.
func at(x []flow.Value, i int) flow.Value {
	if i < 0 || i >= len(x) {
		return flow.Value{}
	}
	return x[i]
}

// reach returns a bound on the size of every element of x.
func reach(x []flow.Value) (most int64) {
	for _, v := range x {
		most = max(most, v.High, -v.Low)
	}
	return most
}

// multiply returns the columns of x*y, or of x*x if y is nil. It splits them in
// Karatsuba's way while that pays and the differences fit the multiplier.
func multiply(p *flow.Program, x, y []flow.Value) []flow.Value {
	k := (len(x) + 1) / 2
	var low, high, middle []flow.Value
	switch {
	case y == nil && len(x) >= smallestSquare && flow.Fits(0, 4*reach(x)): // a square also doubles its limbs
		low, high = multiply(p, x[:k], nil), multiply(p, x[k:], nil)
		middle = multiply(p, difference(p, x[:k], x[k:]), nil)
	case y == nil:
		return schoolSquare(p, x)
	case len(x) >= smallestProduct && flow.Fits(0, 2*max(reach(x), reach(y))):
		low, high = multiply(p, x[:k], y[:k]), multiply(p, x[k:], y[k:])
		middle = multiply(p, difference(p, x[:k], x[k:]), difference(p, y[:k], y[k:]))
	default:
		return schoolProduct(p, x, y)
	}
	t := make([]flow.Value, 4*k)
	for c := range k {
		t[c], t[3*k+c] = low[c], at(high, k+c)
		shared := p.Add(at(low, k+c), high[c])
		t[k+c] = p.Add(shared, low[c], middle[c].Neg())
		t[2*k+c] = p.Add(shared, at(high, k+c), at(middle, k+c).Neg())
	}
	return t[:2*len(x)-1]
}

func schoolProduct(p *flow.Program, x, y []flow.Value) []flow.Value {
	t := make([]flow.Value, 2*len(x)-1)
	for c := range t {
		for i := range x {
			t[c] = p.Add(t[c], p.Mul(x[i], at(y, c-i)))
		}
	}
	return t
}

// schoolSquare meets each pair of limbs once, with the later one doubled.
func schoolSquare(p *flow.Program, x []flow.Value) []flow.Value {
	t, twice := make([]flow.Value, 2*len(x)-1), make([]flow.Value, len(x))
	for c := range t {
		if c > 0 && c < len(x) {
			twice[c] = p.Add(x[c], x[c])
		}
		if c%2 == 0 {
			t[c] = p.Mul(x[c/2], x[c/2])
		}
		for i := 0; i < c-i; i++ {
			t[c] = p.Add(t[c], p.Mul(x[i], at(twice, c-i)))
		}
	}
	return t
}
