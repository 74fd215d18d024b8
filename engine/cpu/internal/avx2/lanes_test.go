package avx2

import (
	"bytes"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/engine/cpu/internal/crt"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
	"github.com/p11accel/p11accel/internal/testkit/rsatest"
)

func signedLane(x []uint64, lane int) *big.Int {
	v := new(big.Int)
	for i := len(x) - width + lane; i >= 0; i -= width {
		v.Lsh(v, radix).Add(v, big.NewInt(int64(x[i])))
	}
	return v
}

// fillLane gives a lane limbs of the most extreme sizes, in runs, so that sums,
// differences and columns come as near to their bounds as they can. The value is below 2^bits.
func fillLane(rng *rand.Rand, x []uint64, lane, bits int) {
	period, noise := []int{1, 3, len(x) / width / 4, len(x) / width / 2, len(x)}[rng.IntN(5)], rng.IntN(4)
	phase := rng.IntN(2)
	for i := range len(x) / width {
		limb := []int64{-half, half - 1}[(i/period+phase)%2]
		if rng.IntN(3) < noise {
			limb = []int64{-half, half - 1, 0, rng.Int64N(2*half) - half}[rng.IntN(4)]
		}
		if spare := radix*(i+1) - bits; spare >= radix {
			limb = 0
		} else if spare > 0 {
			limb >>= spare
		}
		x[i*width+lane] = uint64(limb)
	}
}

func TestLanesMatchBig(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 0))
	for _, size := range sizesOrSkip(t) {
		s, l, arena := newLaneLayout(size)
		m, x, y, z := arena.Take(s.Words()), arena.Take(s.Words()), arena.Take(s.Words()), arena.Take(s.Words())
		r := rsatest.Power(radix * s.Limbs)
		check := func(x, y []uint64) {
			t.Helper()
			for lane := range width {
				// The one right answer has the quotient whose limbs are signed.
				prime, product := signedLane(m, lane), new(big.Int).Mul(signedLane(x, lane), signedLane(y, lane))
				q, rest := new(big.Int).DivMod(new(big.Int).Sub(new(big.Int).Mul(signedLane(z, lane), r), product), prime, new(big.Int))
				if rest.Sign() != 0 || q.Abs(q).Cmp(new(big.Int).Add(new(big.Int).Rsh(r, 1), new(big.Int).Rsh(r, radix))) > 0 {
					t.Fatalf("%d bits: lane %d is wrong: %x", size.bits, lane, z)
				}
			}
			if slices.ContainsFunc(z, func(limb uint64) bool { return limb+half > limbMask }) {
				t.Fatalf("%d bits: a limb is out of range: %x", size.bits, z)
			}
		}
		for i := range 400 {
			for lane := range width {
				// A modulus has its full length, and is odd.
				fillLane(rng, m, lane, s.PrimeBits-1)
				m[(s.PrimeBits-1)/radix*width+lane] += 3 << ((s.PrimeBits - 1) % radix) >> 1
				m[lane] |= 1
				fillLane(rng, x, lane, []int{s.PrimeBits + 2, 3, 0}[max(0, i%20-17)])
				fillLane(rng, y, lane, s.PrimeBits+2)
			}
			l.SetModuli(m)
			l.Mul(z, x, y)
			check(x, y)
			l.Square(z, x)
			check(x, x)
			// An input's lower part fills every limb, and is multiplied by 1.
			clear(y)
			for lane := range width {
				fillLane(rng, x, lane, radix*s.Limbs)
				y[lane] = 1
			}
			l.Mul(z, x, y)
			check(x, y)
		}
	}
}

const untouched = 0xa5

func newOps(t *testing.T, cases []rsatest.Case) (ops []kernel.Op) {
	for _, c := range cases {
		key, ok := Kernel{}.Load(c.Key)
		if !ok {
			t.Fatalf("a %d-bit key was not taken", c.Key.N.BitLen())
		}
		ops = append(ops, kernel.Op{Key: key, In: c.In, Out: bytes.Repeat([]byte{untouched}, len(c.In))})
	}
	return ops
}

// expect requires the op at failed, if any, to have failed cleanly, and the others to be right.
func expect(t *testing.T, ops []kernel.Op, cases []rsatest.Case, failed int) {
	t.Helper()
	for i, op := range ops {
		want := cases[i].Want
		if i == failed {
			want = bytes.Repeat([]byte{untouched}, len(op.Out))
		}
		if op.OK != (i != failed) || !bytes.Equal(op.Out, want) {
			t.Fatalf("request %d of %d, input %x: OK is %v, and Out is %x", i, len(ops), op.In, op.OK, op.Out)
		}
	}
}

func TestBatchesOfMixedKeys(t *testing.T) {
	rng := rand.New(rand.NewPCG(6, 0))
	for _, size := range sizesOrSkip(t) {
		var cases []rsatest.Case
		for _, key := range rsatest.Keys(size.bits) {
			cases = append(cases, rsatest.Cases(rng, key)...)
		}
		rng.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
		for pair := range slices.Chunk(cases, batch) {
			ops := newOps(t, pair)
			Kernel{}.Private(ops)
			expect(t, ops, pair, -1)
		}
	}
}

func twoCases(rng *rand.Rand) (cases []rsatest.Case) {
	for _, key := range rsatest.Keys(1024)[:batch] {
		cases = append(cases, rsatest.ForResult(key, rsatest.Below(rng, key.N)))
	}
	return cases
}

func TestBadRequestFailsAlone(t *testing.T) {
	sizesOrSkip(t)
	cases := twoCases(rand.New(rand.NewPCG(7, 0)))
	for bad, c := range cases {
		for _, spoil := range []func(*kernel.Op){
			func(op *kernel.Op) { op.In = c.Key.N.Bytes() },
			func(op *kernel.Op) { op.In = op.In[1:] },
			func(op *kernel.Op) { op.Key.Wipe() },
		} {
			ops := newOps(t, cases)
			spoil(&ops[bad])
			Kernel{}.Private(ops)
			expect(t, ops, cases, bad)
		}
	}
}

// A faulty arithmetic has strike see what each call wrote.
type faulty struct {
	crt.Arithmetic
	strike func(result []uint64)
}

func (f faulty) Mul(z, x, y []uint64) { f.Arithmetic.Mul(z, x, y); f.strike(z) }
func (f faulty) Square(z, x []uint64) { f.Arithmetic.Square(z, x); f.strike(z) }
func (f faulty) Window(x, picked, digits []uint64, shift uint64) {
	f.Arithmetic.Window(x, picked, digits, shift)
	f.strike(x)
}

// A wrong half would reveal a prime, so wherever a fault strikes, no wrong result may leave.
func TestWrongLaneNeverLeaves(t *testing.T) {
	rng := rand.New(rand.NewPCG(8, 0))
	size, cases := sizesOrSkip(t)[0], twoCases(rng)
	for requests := 1; requests <= batch; requests++ {
		var (
			shape                  crt.Shape
			arithmetic             crt.Arithmetic
			arena                  crt.Arena
			memory                 [][]uint64
			call, faultyCall, lane int
		)
		if requests == 1 {
			s, p, a := newPairLayout(size)
			shape, arithmetic, arena, memory = s, p, a, [][]uint64{p.table, p.m, p.folds, p.columns, p.twice}
		} else {
			s, l, a := newLaneLayout(size)
			shape, arithmetic, arena, memory = s, l, a, [][]uint64{l.table, l.matrices, l.work}
		}
		w := &worker{machine: crt.NewMachine(shape, faulty{arithmetic, func(result []uint64) {
			switch call++; {
			case call != faultyCall:
			case call%3 == 0:
				result[shape.Offset(rng.IntN(shape.Limbs-1))+lane] ^= 1 << rng.IntN(radix-1)
			case call%3 == 1:
				for limb := range shape.Limbs {
					result[shape.Offset(limb)+lane] = 0
				}
			default: // a constant, which stays wrong for the check too
				memory[1][lane] ^= 2
			}
		}}, arena)}
		w.private(newOps(t, cases[:requests]))
		calls, caught := call, 0
		for faultyCall = 1; faultyCall <= calls; faultyCall++ {
			call, lane = 0, rng.IntN(shape.Lanes)
			ops, failed := newOps(t, cases[:requests]), -1
			// A fault in a value that is never used does no harm.
			if w.private(ops); !ops[lane/2].OK {
				caught, failed = caught+1, lane/2
			}
			expect(t, ops, cases, failed)
		}
		if caught < calls/2 {
			t.Errorf("only %d of %d faults had any effect", caught, calls)
		}
		for _, words := range memory {
			if slices.Max(words) != 0 {
				t.Errorf("a batch of %d left data behind", requests)
			}
		}
	}
}
