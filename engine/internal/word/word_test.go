package word

import (
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/rsatest"
)

func TestArithmeticMatchesBig(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for i := range 2000 {
		n := 1 + i%33
		same := func(name string, got []uint64, want *big.Int) {
			t.Helper()
			if !slices.Equal(got, FromBig(want, len(got))) {
				t.Fatalf("%s: got %x, want %x", name, got, want)
			}
		}
		m := rsatest.Runs(rng, 64*n)
		m.SetBit(m, 0, 1).SetBit(m, 64*n-1-i%5, 1)
		x, y := rsatest.Runs(rng, 64*n), rsatest.Below(rng, m)
		x.Mod(x, m)
		mw, xw, yw := FromBig(m, n), FromBig(x, n), FromBig(y, n)

		z := make([]uint64, 2*n)
		copy(z, yw)
		AddProduct(z, mw, xw)
		same("AddProduct", z, new(big.Int).Add(y, new(big.Int).Mul(m, x)))

		reduced := make([]uint64, n)
		want := new(big.Int).ModInverse(rsatest.Power(64*n), m)
		Reduce(reduced, z, mw, NegInverse(mw[0]))
		same("Reduce", reduced, want.Mul(want, y).Mod(want, m))

		clear(z)
		Square(z, mw, make([]uint64, 2*n))
		same("Square", z, new(big.Int).Mul(m, m))

		z = slices.Clone(xw)
		AddMod(z, yw, mw)
		same("AddMod", z, new(big.Int).Mod(new(big.Int).Add(x, y), m))
		SubMod(z, yw, mw)
		same("SubMod", z, x)
		same("PowerOfTwo", PowerOfTwo(65*n, mw, m.BitLen()), new(big.Int).Mod(rsatest.Power(65*n), m))

		bit := rng.UintN(uint(64*n + 70))
		same("At", []uint64{At(xw, bit)}, new(big.Int).Mod(new(big.Int).Rsh(x, bit), rsatest.Power(64)))
		if (Less(xw, yw) == 1) != (x.Cmp(y) < 0) || (Equal(xw, yw) == 1) != (x.Cmp(y) == 0) || Less(xw, xw) != 0 || Equal(xw, xw) != 1 {
			t.Fatalf("wrong comparison of %x and %x", x, y)
		}
		if NegInverse(mw[0])*mw[0]+1 != 0 {
			t.Fatalf("wrong inverse of %x", mw[0])
		}
	}
}

func TestBytesOfEveryLength(t *testing.T) {
	var in []byte
	for range 20 {
		in = append(in, byte(0xe0+len(in)))
		z, out := []uint64{1, 2, 3}, make([]byte, len(in))
		Decode(z, in)
		Encode(out, z)
		want := new(big.Int).SetBytes(in)
		if z[0] != want.Uint64() || z[2] != want.Rsh(want, 128).Uint64() || !slices.Equal(in, out) {
			t.Errorf("%x became %x, then %x", in, z, out)
		}
	}
}
