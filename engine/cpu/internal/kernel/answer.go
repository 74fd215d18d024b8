package kernel

import (
	"bytes"
	"crypto/rsa"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
)

// testKeys stand in for stored keys. Each prime is a number from a fixed random
// stream plus a gap, so that no search is needed.
var testKeys = [...]struct {
	bits       int
	pGap, qGap int64
}{{1024, 396, 15}, {2048, 314, 1579}, {3072, 951, 482}, {4096, 1687, 64}}

// Sizes lists the common sizes of key, at which kernels are tested and timed.
func Sizes() (sizes []int) {
	for _, key := range testKeys {
		sizes = append(sizes, key.bits)
	}
	return sizes
}

// SelfTest requires known answers of k at each common size that it takes, both
// for a lone request and for a full batch, which may run different code.
func SelfTest(k Kernel) error {
	tested := false
	for i, size := range testKeys {
		t := newTrial(k, i)
		if t == nil {
			continue
		}
		right := t.run(1) && (k.Batch() == 1 || t.run(k.Batch()))
		if t.close(); !right {
			return fmt.Errorf("no right answer for RSA-%d", size.bits)
		}
		tested = true
	}
	if !tested {
		return errors.New("it takes none of the test's keys")
	}
	return nil
}

// A trial is a full batch whose answers are known.
type trial struct {
	kernel Kernel
	ops    []Op
	want   [][]byte
}

// newTrial returns nil if k does not take the i'th test key. The answers are chosen
// first, because making the questions from them needs only the public exponent.
func newTrial(k Kernel, i int) *trial {
	size, stream := testKeys[i], rand.NewChaCha8([32]byte{byte(i)})
	p, q := draw(stream, size.bits/2, 0xf5), draw(stream, size.bits/2, 0xc9)
	private := keyVarTime(p.Add(p, big.NewInt(size.pGap)), q.Add(q, big.NewInt(size.qGap)))
	key, ok := k.Load(private)
	if !ok {
		return nil
	}
	t := &trial{kernel: k}
	for j := range k.Batch() {
		m := draw(stream, size.bits, byte(j)) // a small top byte keeps it below the modulus
		t.want = append(t.want, m.FillBytes(make([]byte, private.Size())))
		in := m.Exp(m, big.NewInt(int64(private.E)), private.N).FillBytes(make([]byte, private.Size()))
		t.ops = append(t.ops, Op{Key: key, In: in, Out: make([]byte, len(in))})
	}
	return t
}

// run reports whether the kernel gets so many requests right at once.
func (t *trial) run(requests int) bool {
	ops := t.ops[:requests]
	for _, op := range ops {
		clear(op.Out)
	}
	t.kernel.Private(ops)
	for i, op := range ops {
		if !op.OK || !bytes.Equal(op.Out, t.want[i]) {
			return false
		}
	}
	return true
}

func (t *trial) close() { t.ops[0].Key.Wipe() }

// draw returns the stream's next number, with the given top byte.
func draw(stream *rand.ChaCha8, bits int, top byte) *big.Int {
	b := make([]byte, bits/8)
	_, _ = stream.Read(b) // never fails
	b[0] = top
	return new(big.Int).SetBytes(b)
}

// keyVarTime makes a key of two primes that are no secret.
func keyVarTime(p, q *big.Int) *rsa.PrivateKey {
	const e = 65537
	exponent := func(prime *big.Int) *big.Int {
		return new(big.Int).ModInverse(big.NewInt(e), new(big.Int).Sub(prime, big.NewInt(1)))
	}
	return &rsa.PrivateKey{
		PublicKey:   rsa.PublicKey{N: new(big.Int).Mul(p, q), E: e},
		Primes:      []*big.Int{p, q},
		Precomputed: rsa.PrecomputedValues{Dp: exponent(p), Dq: exponent(q), Qinv: new(big.Int).ModInverse(q, p)},
	}
}
