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

// SelfTest requires known answers of k at each common size that it takes, both
// for a lone request and for a full batch, which may run different code.
func SelfTest(k Kernel) error {
	tested := false
	for i, size := range testKeys {
		stream := rand.NewChaCha8([32]byte{byte(i)})
		p, q := draw(stream, size.bits/2, 0xf5), draw(stream, size.bits/2, 0xc9)
		private := keyVarTime(p.Add(p, big.NewInt(size.pGap)), q.Add(q, big.NewInt(size.qGap)))
		key, ok := k.Load(private)
		if !ok {
			continue
		}
		if !answers(k, key, private, stream, 1) || k.Batch() > 1 && !answers(k, key, private, stream, k.Batch()) {
			return fmt.Errorf("no right answer for RSA-%d", size.bits)
		}
		tested = true
	}
	if !tested {
		return errors.New("it takes none of the test's keys")
	}
	return nil
}

// answers reports whether k gets a batch of n right. The answers are chosen
// first, because making the questions from them needs only the public exponent.
func answers(k Kernel, key Key, private *rsa.PrivateKey, stream *rand.ChaCha8, n int) bool {
	want, ops := make([][]byte, n), make([]Op, n)
	for i := range ops {
		m := draw(stream, private.N.BitLen(), byte(i)) // a small top byte keeps it below the modulus
		want[i] = m.FillBytes(make([]byte, private.Size()))
		in := m.Exp(m, big.NewInt(int64(private.E)), private.N).FillBytes(make([]byte, private.Size()))
		ops[i] = Op{Key: key, In: in, Out: in}
	}
	k.Private(ops)
	for i, op := range ops {
		if !op.OK || !bytes.Equal(op.Out, want[i]) {
			return false
		}
	}
	return true
}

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
