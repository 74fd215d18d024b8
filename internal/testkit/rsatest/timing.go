package rsatest

import (
	"crypto/rsa"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/timing"
)

// A Loader prepares an implementation for one operation, and returns the part to time.
type Loader func(key *rsa.PrivateKey, in []byte) (run func())

// CheckTiming requires that load's time tell nothing of an RSA-2048 operation's
// secrets, and that the same measurement catch a variant that leaks a little.
func CheckTiming(t *testing.T, samples int, load Loader) {
	t.Helper()
	rng := rand.New(rand.NewPCG(rand.Uint64(), 0))
	ordinary, extreme := Keys(2048)[0], Keys(2048)[2]
	var randomKeys []*rsa.PrivateKey
	for range 16 {
		randomKeys = append(randomKeys, Key(ordinary.E, Prime(rng, 1024), Prime(rng, 1024)))
	}
	measure := func(load Loader, fixedKey *rsa.PrivateKey, fixedResult *big.Int, keys []*rsa.PrivateKey) float64 {
		var run func()
		in := make([]byte, ordinary.Size())
		return timing.Measure(samples, func(fixed bool) {
			key := keys[rng.IntN(len(keys))]
			cases := map[bool]Case{false: ForResult(key, Below(rng, key.N)), true: ForResult(fixedKey, fixedResult)}
			copy(in, cases[fixed].In)
			run = load(cases[fixed].Key, in)
		}, func() { run() })
	}
	expect := func(name string, leaks bool, got float64) {
		t.Logf("%s: t = %.1f", name, got)
		if got > timing.Threshold != leaks {
			t.Errorf("%s: t is on the wrong side of %v", name, timing.Threshold)
		}
	}
	expect("a result that is nearly all zeros", false, measure(load, ordinary, big.NewInt(2), Keys(2048)[:1]))
	expect("primes that are nearly all ones and zeros", false, measure(load, extreme, Below(rng, extreme.N), randomKeys))

	// The variant does one extra multiplication for some of the bits of a prime.
	leaky := func(key *rsa.PrivateKey, in []byte) func() {
		run, product := load(key, in), new(big.Int)
		return func() {
			run()
			for i := range 64 {
				if key.Primes[0].Bit(500+i) == 1 {
					product.Mul(key.N, key.Primes[0])
				}
			}
		}
	}
	expect("a deliberately leaky variant", true, measure(leaky, extreme, Below(rng, extreme.N), randomKeys))
}
