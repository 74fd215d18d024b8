package cpu

import (
	"bytes"
	"crypto/rsa"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/p11accel/p11accel/engine/cpu/internal/avx2"
	"github.com/p11accel/p11accel/engine/cpu/internal/general"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
	"github.com/p11accel/p11accel/engine/internal/modular"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/testkit/rsatest"
)

var commonBits = []int{1024, 2048, 3072, 4096}

// A way is a private key as one list of kernels holds it.
type way struct {
	*rsaKey
	name     string
	provider *Provider
	requests int
}

// newWay sends so many requests at once through the kernels in turn.
func newWay(name string, private *rsa.PrivateKey, requests int, kernels ...kernel.Kernel) (*way, error) {
	p, only := &Provider{plans: map[int]plan{}}, plan{settled: true}
	for i, k := range kernels {
		p.kernels, only.stages = append(p.kernels, candidate{Kernel: k}), append(only.stages, stage{i, requests, requests})
	}
	if private.N != nil {
		p.plans[private.N.BitLen()] = only
	}
	k := &rsaKey{forms: make([]kernel.Key, len(kernels))}
	if err := k.loadPrivate(private, p); err != nil {
		return nil, err
	}
	var err error
	k.public, err = modular.NewPublicKey(&private.PublicKey)
	return &way{rsaKey: k, name: name, provider: p, requests: requests}, err
}

func (w *way) Private(dst, src []byte) error {
	t := &provider.Task{Key: w.rsaKey, Request: op.Request{Algorithm: op.RSA, Verb: op.Sign, Input: src}, Result: op.Result{Output: dst[:0]}}
	batch := []*provider.Task{t}
	for len(batch) < w.requests {
		batch = append(batch, &provider.Task{Key: w.rsaKey, Request: t.Request})
	}
	w.provider.Run(batch)
	if last := batch[len(batch)-1]; t.Err == nil && last.Err == nil && !bytes.Equal(t.Result.Output, last.Result.Output) {
		return errors.New("the lanes disagree")
	}
	return t.Err
}

// allWays returns the key as the AVX2 kernel uses it alone and in a batch, and then in the general way.
// The IFMA kernel has tests of its own, which run on any CPU.
func allWays(t testing.TB, private *rsa.PrivateKey) (ways []*way) {
	t.Helper()
	add := func(name string, requests int, kernels ...kernel.Kernel) {
		w, err := newWay(name, private, requests, kernels...)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(w.Close)
		if len(kernels) == 0 || w.forms[0] != nil {
			ways = append(ways, w)
		}
	}
	add("AVX2", 1, avx2.Kernel{})
	add("AVX2 in a batch", 2, avx2.Kernel{})
	add("general", 1)
	return ways
}

func checkCases(t *testing.T, private *rsa.PrivateKey, cases []rsatest.Case) {
	t.Helper()
	public, err := modular.NewPublicKey(&private.PublicKey)
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range allWays(t, private) {
		for _, c := range cases {
			x := bytes.Clone(c.In)
			if err := key.Private(x, x); err != nil || !bytes.Equal(x, c.Want) {
				t.Fatalf("%s: Private(%x) = %x, %v", key.name, c.In, x, err)
			}
			if err := public.Public(x, x); err != nil || !bytes.Equal(x, c.In) {
				t.Fatalf("Public(%x) = %x, %v", c.Want, x, err)
			}
		}
	}
}

func TestCommonSizesMatchBigAndOpenSSL(t *testing.T) {
	for _, bits := range commonBits {
		t.Run(fmt.Sprint(bits), func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(1, uint64(bits)))
			for _, key := range rsatest.Keys(bits) {
				if _, ok := (avx2.Kernel{}).Load(key); ok != avx2.Available() {
					t.Errorf("taken by the AVX2 code: %v", ok)
				}
				in := rsatest.Bytes(key, rsatest.Runs(rng, bits-1))
				checkCases(t, key, append(rsatest.Cases(rng, key), rsatest.Case{In: in, Want: rsatest.OpenSSL(t, key, in)}))
			}
		})
	}
}

func TestUnusualKeys(t *testing.T) {
	many := make([]int, 32)
	for i := range many {
		many[i] = 512
	}
	for name, c := range map[string]struct {
		e      int
		primes []int
	}{
		"smallest":       {3, []int{256, 256}},
		"odd size":       {65537, []int{515, 514}},
		"word boundary":  {65537, []int{513, 513}},
		"p much larger":  {65537, []int{900, 124}},
		"q much larger":  {65537, []int{60, 964}},
		"three primes":   {65537, []int{341, 341, 342}},
		"large exponent": {math.MaxInt - 24, []int{512, 512}},
		"largest":        {65537, many},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(2, 0))
			var primes []*big.Int
			for _, bits := range c.primes {
				primes = append(primes, rsatest.Prime(rng, bits))
			}
			key := rsatest.Key(c.e, primes...)
			cases := []rsatest.Case{rsatest.ForResult(key, rsatest.Below(rng, key.N))}
			if len(primes) < len(many) {
				cases = rsatest.Cases(rng, key)
			}
			checkCases(t, key, cases)
			key.Precomputed = rsa.PrecomputedValues{}
			checkCases(t, key, cases[:1])
		})
	}
}

func TestErrorsLeaveOutputAlone(t *testing.T) {
	private := rsatest.Keys(1024)[0]
	good := rsatest.Bytes(private, big.NewInt(12345))
	fails := func(operation func(dst, src []byte) error, src []byte, want error) {
		t.Helper()
		dst := make([]byte, len(good))
		err := operation(dst, src)
		if err == nil || want != nil && !errors.Is(err, want) || !bytes.Equal(dst, make([]byte, len(good))) {
			t.Errorf("got %v and %x, want %v", err, dst, want)
		}
	}
	public, _ := modular.NewPublicKey(&private.PublicKey)
	fails(public.Public, private.N.Bytes(), modular.ErrRange)
	for _, key := range allWays(t, private) {
		fails(key.Private, private.N.Bytes(), modular.ErrRange)
		fails(key.Private, bytes.Repeat([]byte{0xff}, len(good)), modular.ErrRange)
		fails(key.Private, good[1:], nil)
		key.Close()
		fails(key.Private, good, general.ErrClosed)
	}
	wrong := *private
	wrong.Precomputed.Dp = new(big.Int).Rsh(private.Precomputed.Dp, 1)
	for _, key := range allWays(t, &wrong) {
		fails(key.Private, good, general.ErrCheck)
	}
}

func TestMalformedKeysAreRefused(t *testing.T) {
	for name, spoil := range map[string]func(k *rsa.PrivateKey){
		"no modulus":       func(k *rsa.PrivateKey) { k.N = nil },
		"even modulus":     func(k *rsa.PrivateKey) { k.N = rsatest.Power(1023) },
		"short modulus":    func(k *rsa.PrivateKey) { k.N = big.NewInt(35) },
		"even exponent":    func(k *rsa.PrivateKey) { k.E = 4 },
		"no primes":        func(k *rsa.PrivateKey) { k.Primes = nil },
		"missing prime":    func(k *rsa.PrivateKey) { k.Primes = []*big.Int{k.Primes[0], nil} },
		"foreign prime":    func(k *rsa.PrivateKey) { k.Primes = []*big.Int{k.Primes[0], big.NewInt(7)} },
		"wide exponent":    func(k *rsa.PrivateKey) { k.Precomputed.Dp = k.N },
		"no exponent":      func(k *rsa.PrivateKey) { k.D, k.Precomputed.Dp = nil, nil },
		"wide coefficient": func(k *rsa.PrivateKey) { k.Precomputed.Qinv = k.N },
	} {
		key := *rsatest.Keys(1024)[0]
		spoil(&key)
		for _, list := range [][]kernel.Kernel{nil, {avx2.Kernel{}}} {
			if _, err := newWay("", &key, 1, list...); err == nil {
				t.Errorf("%s: accepted with %d kernels", name, len(list))
			}
		}
	}
}

func TestCloseDuringUse(t *testing.T) {
	private := rsatest.Keys(1024)[0]
	c := rsatest.ForResult(private, big.NewInt(99))
	for _, key := range allWays(t, private) {
		var started, finished sync.WaitGroup
		for range 4 {
			started.Add(1)
			finished.Go(func() {
				start := sync.OnceFunc(started.Done)
				defer start()
				for out := make([]byte, len(c.In)); ; start() {
					err := key.Private(out, c.In)
					if errors.Is(err, general.ErrClosed) {
						return
					}
					if err != nil || !bytes.Equal(out, c.Want) {
						t.Errorf("got %x, %v", out, err)
						return
					}
				}
			})
		}
		started.Wait()
		key.Close()
		finished.Wait()
	}
}

func benchmark(b *testing.B, operation func(b *testing.B, key *rsa.PrivateKey) func(dst, src []byte) error) {
	for _, bits := range commonBits {
		b.Run(fmt.Sprint(bits), func(b *testing.B) {
			key := rsatest.Keys(bits)[0]
			run, x := operation(b, key), rsatest.Bytes(key, rsatest.Below(rand.New(rand.NewPCG(3, 0)), key.N))
			for b.Loop() {
				if err := run(x, x); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkPrivate(b *testing.B) {
	benchmark(b, func(b *testing.B, key *rsa.PrivateKey) func(dst, src []byte) error {
		return allWays(b, key)[0].Private
	})
}

// BenchmarkPrivateBatch takes the time of two requests.
func BenchmarkPrivateBatch(b *testing.B) {
	if !avx2.Available() {
		b.Skip("this CPU has no AVX2")
	}
	benchmark(b, func(b *testing.B, key *rsa.PrivateKey) func(dst, src []byte) error {
		return allWays(b, key)[1].Private
	})
}

// BenchmarkLibcrypto is BenchmarkPrivate as on a CPU without AVX2.
func BenchmarkLibcrypto(b *testing.B) {
	benchmark(b, func(b *testing.B, key *rsa.PrivateKey) func(dst, src []byte) error {
		keys := allWays(b, key)
		return keys[len(keys)-1].Private
	})
}

func BenchmarkPublic(b *testing.B) {
	benchmark(b, func(b *testing.B, key *rsa.PrivateKey) func(dst, src []byte) error {
		public, err := modular.NewPublicKey(&key.PublicKey)
		if err != nil {
			b.Fatal(err)
		}
		return public.Public
	})
}
