package ifma_test

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/p11accel/p11accel/engine/cpu/internal/ifma"
	"github.com/p11accel/p11accel/engine/cpu/internal/testkit/ifmatest"
	"github.com/p11accel/p11accel/engine/internal/word"
	"github.com/p11accel/p11accel/internal/testkit/rsatest"
)

const limbMask = 1<<52 - 1

// newRunner interprets the kernel. Where the CPU can, it also runs each call for
// real, and the two must leave exactly the same memory.
func newRunner(t *testing.T) ifma.Runner {
	interpret, _ := ifmatest.NewRunner()
	if !ifma.Available() {
		return interpret
	}
	var before, want []uint64
	return func(routine string, args [][]uint64, scalars ...uint64) {
		before, want = before[:0], want[:0]
		for _, s := range args {
			before = append(before, s...)
		}
		interpret(routine, args, scalars...)
		for _, s := range args {
			want = append(want, s...)
		}
		rest := before
		for _, s := range args {
			rest = rest[copy(s, rest):]
		}
		ifma.RunNative(routine, args, scalars...)
		rest = want
		for i, s := range args {
			if !slices.Equal(s, rest[:len(s)]) {
				t.Fatalf("%s: the CPU and the interpreter disagree on argument %d", routine, i)
			}
			rest = rest[len(s):]
		}
	}
}

// vectors returns aligned memory full of rubbish.
func vectors(rng *rand.Rand, n int) []uint64 {
	v := make([]uint64, 8*n+64)
	v = v[-uintptr(unsafe.Pointer(&v[0]))/8%8:][:8*n]
	for i := range v {
		v[i] = rng.Uint64()
	}
	return v
}

// A bench holds operands for one multiplication in each lane.
type bench struct {
	limbs, lanes int
	x, y, m      []uint64
}

func (b *bench) set(z []uint64, lane int, v *big.Int) {
	words := word.FromBig(v, b.limbs)
	for i := range len(b.x) / b.lanes {
		z[i*b.lanes+lane] = z[i*b.lanes+lane]&^limbMask | word.At(words, uint(52*i))&limbMask
	}
}

func (b *bench) get(z []uint64, lane int) *big.Int {
	v := new(big.Int)
	for i := len(b.x)/b.lanes - 1; i >= 0; i-- {
		v.Lsh(v, 52).Or(v, new(big.Int).SetUint64(z[i*b.lanes+lane]&limbMask))
	}
	return v
}

// newBench favours results with long runs of ones or zeros, which carries must cross.
func newBench(rng *rand.Rand, bits, limbs, lanes int) *bench {
	n := (limbs*lanes + 7) / 8
	b := &bench{limbs, lanes, vectors(rng, n), vectors(rng, n), vectors(rng, n+1)}
	for lane := range lanes {
		m := rsatest.Runs(rng, bits)
		if rng.IntN(2) == 0 {
			m = rsatest.Below(rng, rsatest.Power(bits))
		}
		m.SetBit(m, 0, 1).SetBit(m, bits-1, 1)
		x, y := rsatest.Runs(rng, bits+1), rsatest.Runs(rng, bits+1)
		if inverse := new(big.Int).ModInverse(y, m); inverse != nil && rng.IntN(4) > 0 {
			x.Lsh(rsatest.Runs(rng, bits-1), uint(52*limbs)).Mul(x, inverse).Mod(x, m)
		}
		b.set(b.x, lane, x)
		b.set(b.y, lane, y)
		b.set(b.m, lane, m)
		b.m[8*n+lane] = word.NegInverse(b.m[lane])
	}
	return b
}

func (b *bench) checkProduct(t *testing.T, routine string, z, x, y []uint64) {
	t.Helper()
	for lane := range b.lanes {
		got, m := b.get(z, lane), b.get(b.m, lane)
		diff := new(big.Int).Lsh(got, uint(52*b.limbs))
		diff.Sub(diff, new(big.Int).Mul(b.get(x, lane), b.get(y, lane)))
		if diff.Mod(diff, m).Sign() != 0 || got.Cmp(m.Lsh(m, 1)) >= 0 {
			t.Fatalf("%s: lane %d is wrong: %x", routine, lane, got)
		}
	}
}

func TestMultiplicationsMatchBig(t *testing.T) {
	run, rng := newRunner(t), rand.New(rand.NewPCG(1, 1))
	for limbs := 10; limbs <= 40; limbs += 10 {
		bits := limbs / 10 * 512
		mul, square, pair := fmt.Sprint("mulLanes", limbs), fmt.Sprint("squareLanes", limbs), fmt.Sprint("mulPair", limbs)
		for range 20 {
			b, z := newBench(rng, bits, limbs, 8), vectors(rng, limbs)
			run(mul, [][]uint64{z, b.x, b.y, b.m, vectors(rng, 2*limbs)})
			b.checkProduct(t, mul, z, b.x, b.y)
			run(square, [][]uint64{z, b.y, b.m, vectors(rng, 2*limbs), vectors(rng, limbs/5), vectors(rng, 32*limbs/5), vectors(rng, 1)}, 1, 1)
			b.checkProduct(t, square, z, b.y, b.y)
		}
		for range 100 {
			b := newBench(rng, bits, limbs, 2)
			z := vectors(rng, len(b.x)/8)
			run(pair, [][]uint64{z, b.x, b.y, b.m})
			b.checkProduct(t, pair, z, b.x, b.y)
		}
	}
}

func TestPickFindsEveryEntry(t *testing.T) {
	run, rng := newRunner(t), rand.New(rand.NewPCG(1, 2))
	for limbs := 10; limbs <= 40; limbs += 10 {
		b, table := newBench(rng, 512, limbs, 8), vectors(rng, 32*limbs)
		for entry := range uint64(32) {
			digits, shift := vectors(rng, 1), entry%12*5
			digits[entry%8] = entry << shift
			alone, during := vectors(rng, limbs), vectors(rng, limbs)
			run("pick", [][]uint64{alone, table, digits}, 1<<shift, uint64(limbs))
			run(fmt.Sprint("squareLanes", limbs), [][]uint64{b.x, b.x, b.m, vectors(rng, 2*limbs), during, table, digits}, 1<<shift, 5)
			for i := range alone {
				if want := table[(i/8*32+int(digits[i%8]>>shift%32))*8+i%8]; alone[i] != want || during[i] != want {
					t.Fatalf("%d limbs, entry %d: word %d is wrong", limbs, entry, i)
				}
			}
		}
	}
}
