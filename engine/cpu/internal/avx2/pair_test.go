package avx2

import (
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/engine/cpu/internal/crt"
	"github.com/p11accel/p11accel/engine/internal/word"
	"github.com/p11accel/p11accel/internal/testkit/rsatest"
)

func sizesOrSkip(t *testing.T) []*size {
	if sizes == nil {
		t.Skip("this CPU has no AVX2")
	}
	return sizes
}

func setLane(s crt.Shape, z []uint64, lane int, v *big.Int) {
	words := word.FromBig(v, s.Limbs)
	for i := range s.Limbs {
		z[s.Offset(i)+lane] = word.At(words, uint(radix*i)) & limbMask
	}
}

func getLane(s crt.Shape, x []uint64, lane int) *big.Int {
	v := new(big.Int)
	for i := s.Limbs - 1; i >= 0; i-- {
		v.Lsh(v, radix).Add(v, new(big.Int).SetUint64(x[s.Offset(i)+lane]))
	}
	return v
}

func TestArithmeticMatchesBig(t *testing.T) {
	rng := rand.New(rand.NewPCG(4, 0))
	for _, size := range sizesOrSkip(t) {
		s, k, arena := newPairLayout(size)
		m, x, y, z := arena.Take(s.Words()), arena.Take(s.Words()), arena.Take(s.Words()), arena.Take(s.Words())
		check := func(x, y []uint64) {
			t.Helper()
			for lane := range 2 {
				got, prime := getLane(s, z, lane), getLane(s, m, lane)
				diff := new(big.Int).Lsh(got, uint(radix*s.Limbs))
				diff.Sub(diff, new(big.Int).Mul(getLane(s, x, lane), getLane(s, y, lane)))
				if diff.Mod(diff, prime).Sign() != 0 || got.Cmp(prime.Mul(prime, big.NewInt(11))) >= 0 || slices.Max(z) > limbMask+1<<8 {
					t.Fatalf("%d bits: lane %d is wrong: %x", size.bits, lane, z)
				}
			}
		}
		for range 300 {
			for lane := range 2 {
				prime := rsatest.Runs(rng, s.PrimeBits)
				setLane(s, m, lane, prime.SetBit(prime, 0, 1).SetBit(prime, s.PrimeBits-1, 1))
				setLane(s, x, lane, rsatest.Runs(rng, s.PrimeBits+3))
				setLane(s, y, lane, rsatest.Runs(rng, s.PrimeBits+3))
			}
			k.SetModuli(m)
			k.Mul(z, x, y)
			check(x, y)
			k.Square(z, x)
			check(x, x)
		}
	}
}

// No real key can be counted on to fill every column, so all is forged: each limb
// of the operand, of the constants and of the quotients is as large as it can be.
func TestColumnsCannotOverflow(t *testing.T) {
	for _, size := range sizesOrSkip(t) {
		s, k, arena := newPairLayout(size)
		n := s.Words()
		full, z := arena.Take(n), arena.Take(n)
		m := rsatest.Power(radix * (s.Limbs - 1))
		setLane(s, full, 0, m.Sub(m, big.NewInt(1)))
		copy(k.m, full)
		k.m[n] = 1
		for i := range k.folds {
			k.folds[i] = full[i/(folds*width)*width+i%width]
		}

		// Limb i times vector j lands in column i+j.
		for i := range s.Limbs {
			for j := 0; j < n; j += 2 {
				k.columns[n+i*width+j] += full[s.Offset(i)] * full[j]
			}
		}

		// The reduction's steps, on integers that cannot overflow.
		want := new(big.Int).Mul(m, m)
		for column := 0; column < s.Limbs; {
			step := max(1, min(folds, s.Limbs-1-column))
			for range step {
				k.columns[n+column*width] += limbMask - new(big.Int).And(want, big.NewInt(limbMask)).Uint64()
				want.Rsh(want, radix)
				column++
			}
			factor := m
			if column == s.Limbs { // Montgomery's step
				factor = rsatest.Power(radix * (s.Limbs - 2))
			}
			want.Add(want, new(big.Int).Mul(factor, big.NewInt(int64(step)*limbMask)))
		}
		k.code(z, nil, nil, k.columns, k.twice, k.folds, k.m, 1, never, 1)
		if got := getLane(s, z, 0); got.Cmp(want) != 0 {
			t.Errorf("%d bits: got %x, want %x", size.bits, got, want)
		}
	}
}
