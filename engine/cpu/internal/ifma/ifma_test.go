package ifma_test

import (
	"bytes"
	"crypto/rsa"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/engine/cpu/internal/ifma"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
	"github.com/p11accel/p11accel/engine/cpu/internal/testkit/ifmatest"
	"github.com/p11accel/p11accel/internal/testkit/rsatest"
)

var allBits = []int{1024, 2048, 3072, 4096}

// workers returns the interpreted kernel, and the real one where it can run.
func workers(t *testing.T) []*ifma.Worker {
	all := []*ifma.Worker{ifma.NewSimulatedWorker(newRunner(t))}
	if ifma.Available() {
		all = append(all, ifma.NewWorker())
	}
	return all
}

func newKey(t testing.TB, private *rsa.PrivateKey) *ifma.Key {
	t.Helper()
	key, ok := ifma.NewKey(private)
	if !ok || key.Bits() != private.N.BitLen() {
		t.Fatalf("a %d-bit key was not taken as one", private.N.BitLen())
	}
	return key
}

const untouched = 0xa5

func newOps(t testing.TB, cases []rsatest.Case) (ops []kernel.Op) {
	for _, c := range cases {
		ops = append(ops, kernel.Op{Key: newKey(t, c.Key), In: c.In, Out: bytes.Repeat([]byte{untouched}, len(c.In))})
	}
	return ops
}

// randomCases uses every kind of key in turn.
func randomCases(rng *rand.Rand, bits, n int) (cases []rsatest.Case) {
	keys := rsatest.Keys(bits)
	for i := range n {
		key := keys[i%len(keys)]
		cases = append(cases, rsatest.ForResult(key, rsatest.Below(rng, key.N)))
	}
	return cases
}

// expect requires the ops listed to have failed cleanly, and the others to be right.
func expect(t *testing.T, ops []kernel.Op, cases []rsatest.Case, failed ...int) {
	t.Helper()
	for i, op := range ops {
		want, ok := cases[i].Want, !slices.Contains(failed, i)
		if !ok {
			want = bytes.Repeat([]byte{untouched}, len(op.Out))
		}
		if op.OK != ok || !bytes.Equal(op.Out, want) {
			t.Errorf("request %d of %d, input %x: OK is %v, and Out is %x", i, len(ops), op.In, op.OK, op.Out)
		}
	}
}

func TestEveryBatchSizeWithMixedKeys(t *testing.T) {
	for _, bits := range allBits {
		t.Run(fmt.Sprint(bits), func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(2, uint64(bits)))
			var cases []rsatest.Case
			for _, key := range rsatest.Keys(bits) {
				cases = append(cases, rsatest.Cases(rng, key)...)
			}
			rng.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
			for _, w := range workers(t) {
				for n, rest := 0, cases; len(rest) > 0; n++ {
					batch := rest[:min(len(rest), n%ifma.Batch+1)]
					rest = rest[len(batch):]
					ops := newOps(t, batch)
					w.Private(ops)
					expect(t, ops, batch)
				}
			}
		})
	}
}

func TestMatchesOpenSSL(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(3, 0))
	for _, bits := range allBits {
		var cases []rsatest.Case
		for _, key := range rsatest.Keys(bits) {
			in := rsatest.Bytes(key, rsatest.Runs(rng, bits-1))
			cases = append(cases, rsatest.Case{Key: key, In: in, Want: rsatest.OpenSSL(t, key, in)})
		}
		for _, w := range workers(t) {
			ops := newOps(t, cases)
			w.Private(ops)
			expect(t, ops, cases)
		}
	}
}

func TestBadRequestFailsAlone(t *testing.T) {
	cases := randomCases(rand.New(rand.NewPCG(4, 0)), 1024, ifma.Batch)
	for name, spoil := range map[string]func(op *kernel.Op, key *rsa.PrivateKey){
		"input is n":   func(op *kernel.Op, key *rsa.PrivateKey) { op.In = key.N.Bytes() },
		"short input":  func(op *kernel.Op, _ *rsa.PrivateKey) { op.In = op.In[1:] },
		"short output": func(op *kernel.Op, _ *rsa.PrivateKey) { op.Out = op.Out[1:] },
		"wiped key":    func(op *kernel.Op, _ *rsa.PrivateKey) { op.Key.Wipe() },
		"wrong exponent": func(op *kernel.Op, key *rsa.PrivateKey) {
			wrong := *key
			wrong.Precomputed.Dq = new(big.Int).Rsh(key.Precomputed.Dq, 1)
			op.Key = newKey(t, &wrong)
		},
		"wrong modulus": func(op *kernel.Op, key *rsa.PrivateKey) {
			wrong := *key
			wrong.N = new(big.Int).Add(key.N, big.NewInt(2))
			op.Key = newKey(t, &wrong)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, w := range workers(t) {
				for _, n := range []int{1, ifma.Batch} {
					ops := newOps(t, cases[:n])
					spoil(&ops[n/2], cases[n/2].Key)
					w.Private(ops)
					expect(t, ops, cases, n/2)
				}
			}
		})
	}
}

func TestKeyOfAnotherSizeFailsAlone(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 0))
	cases := append(randomCases(rng, 1024, 2), randomCases(rng, 2048, 1)...)
	ops := newOps(t, cases)
	ifmatest.NewWorker().Private(ops)
	expect(t, ops, cases, 2)
}

// A wrong half would reveal a prime, so whichever call a fault strikes, no wrong result may leave.
func TestWrongLaneNeverLeaves(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(6, 0))
	run, _ := ifmatest.NewRunner()
	var call, faultyCall, lane, lanes int
	w := ifma.NewSimulatedWorker(func(routine string, args [][]uint64, scalars ...uint64) {
		run(routine, args, scalars...)
		if call++; call != faultyCall {
			return
		}
		if call%2 == 0 {
			args[0][lane] ^= 1 << rng.IntN(52)
			return
		}
		for i := lane; i < len(args[0]); i += lanes {
			args[0][i] = 0
		}
	})
	for n, width := range map[int]int{1: 2, ifma.Batch: 8} {
		cases := randomCases(rng, 1024, n)
		call, faultyCall, lanes = 0, 0, width
		w.Private(newOps(t, cases))
		calls, caught, tried := call, 0, 0
		for faultyCall = 1; faultyCall < calls; faultyCall++ {
			if faultyCall > 10 && faultyCall < calls-45 && faultyCall%25 != 0 {
				continue // the middle is all alike
			}
			call, lane = 0, rng.IntN(lanes)
			ops := newOps(t, cases)
			w.Private(ops)
			// A fault in a value that is never used does no harm.
			if tried++; ops[lane/2].OK {
				expect(t, ops, cases)
			} else {
				caught++
				expect(t, ops, cases, lane/2)
			}
		}
		if caught < tried/2 {
			t.Errorf("only %d of %d faults had any effect", caught, tried)
		}
	}
}

func TestFaultyWorkerSpoilsTheFirstRequest(t *testing.T) {
	cases := randomCases(rand.New(rand.NewPCG(7, 0)), 1024, ifma.Batch)
	ops := newOps(t, cases)
	ifmatest.NewFaultyWorker().Private(ops)
	expect(t, ops, cases, 0)
}

func TestScratchKeepsNoSecret(t *testing.T) {
	run, _ := ifmatest.NewRunner()
	seen := map[*uint64][]uint64{}
	w := ifma.NewSimulatedWorker(func(routine string, args [][]uint64, scalars ...uint64) {
		run(routine, args, scalars...)
		for _, s := range args {
			seen[&s[0]] = s
		}
	})
	for _, n := range []int{1, ifma.Batch} {
		w.Private(newOps(t, randomCases(rand.New(rand.NewPCG(8, 0)), 1024, n)))
		for _, s := range seen {
			if slices.Max(s) != 0 {
				t.Fatalf("a batch of %d left data behind", n)
			}
		}
	}
}

func TestKeysNotTaken(t *testing.T) {
	rng := rand.New(rand.NewPCG(9, 0))
	prime := func(bits int) *big.Int { return rsatest.Prime(rng, bits) }
	bare := *rsatest.Keys(1024)[0]
	bare.Precomputed = rsa.PrecomputedValues{}
	for name, key := range map[string]*rsa.PrivateKey{
		"odd size":        rsatest.Key(65537, prime(520), prime(520)),
		"unbalanced":      rsatest.Key(65537, prime(513), prime(511)),
		"three primes":    rsatest.Key(65537, prime(512), prime(256), prime(256)),
		"large exponent":  rsatest.Key(1<<61-1, prime(512), prime(512)),
		"not precomputed": &bare,
	} {
		if _, ok := ifma.NewKey(key); ok {
			t.Errorf("%s: taken", name)
		}
	}
}

func TestSelfTest(t *testing.T) {
	t.Parallel()
	if err := kernel.SelfTest(ifma.New(ifma.NewWorker)); (err == nil) != ifma.Available() {
		t.Errorf("Available is %v, but SelfTest returned %v", ifma.Available(), err)
	}
	if err := kernel.SelfTest(ifma.New(ifmatest.NewWorker)); err != nil {
		t.Error(err)
	}
	if kernel.SelfTest(ifma.New(ifmatest.NewFaultyWorker)) == nil {
		t.Error("a faulty kernel passed")
	}
}

func TestRealWorkerSucceedsOnlyWithIFMA(t *testing.T) {
	ops := newOps(t, randomCases(rand.New(rand.NewPCG(10, 0)), 1024, 1))
	ops[0].OK = !ifma.Available()
	if ifma.NewWorker().Private(ops); ops[0].OK != ifma.Available() {
		t.Errorf("Available is %v, but OK is not", ifma.Available())
	}
}

func TestPrivateDoesNotAllocate(t *testing.T) {
	for _, w := range []*ifma.Worker{ifma.NewWorker(), ifma.NewIdleWorker()} {
		for _, n := range []int{1, ifma.Batch} {
			ops := newOps(t, randomCases(rand.New(rand.NewPCG(10, 0)), 1024, n))
			if allocs := testing.AllocsPerRun(5, func() { w.Private(ops) }); allocs != 0 {
				t.Errorf("batch of %d: %v allocations", n, allocs)
			}
		}
	}
}

func BenchmarkPrivate(b *testing.B) {
	if !ifma.Available() {
		b.Skip("this CPU has no AVX-512 IFMA")
	}
	benchmark(b, ifma.NewWorker(), requireOK)
}

// BenchmarkCount reports instructions for each request. Its times are the interpreter's, and mean nothing.
func BenchmarkCount(b *testing.B) {
	run, counts := ifmatest.NewRunner()
	benchmark(b, ifma.NewSimulatedWorker(run), func(b *testing.B, ops []kernel.Op) {
		requireOK(b, ops)
		requests := float64(b.N * len(ops))
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(counts.Instructions)/requests, "instructions/request")
		b.ReportMetric(float64(counts.Multiplications)/requests, "IFMA/request")
		counts.Instructions, counts.Multiplications = 0, 0
	})
}

// BenchmarkOverhead times everything but the assembly, on any CPU.
func BenchmarkOverhead(b *testing.B) {
	benchmark(b, ifma.NewIdleWorker(), func(*testing.B, []kernel.Op) {})
}

func requireOK(b *testing.B, ops []kernel.Op) {
	if slices.ContainsFunc(ops, func(op kernel.Op) bool { return !op.OK }) {
		b.Fatal("a request failed")
	}
}

func benchmark(b *testing.B, w *ifma.Worker, report func(*testing.B, []kernel.Op)) {
	rng := rand.New(rand.NewPCG(11, 0))
	for _, bits := range allBits {
		for _, batch := range []struct {
			name string
			n    int
		}{{"batch", ifma.Batch}, {"lone", 1}} {
			b.Run(fmt.Sprintf("%d/%s", bits, batch.name), func(b *testing.B) {
				var cases []rsatest.Case
				for range batch.n {
					cases = append(cases, randomCases(rng, bits, 1)...)
				}
				ops := newOps(b, cases)
				for b.Loop() {
					w.Private(ops)
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*batch.n), "ns/op") // an op is a request
				report(b, ops)
			})
		}
	}
}
