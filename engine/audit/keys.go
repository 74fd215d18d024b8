package audit

import (
	"context"
	"crypto/dsa" //nolint:staticcheck // DSA is offered under `legacy: true`
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha3"
	"fmt"
	"math/big"
	"sync"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/seeded"
)

// Finding an RSA-4096 key can take longer than a whole verification may. A
// probe's key guards nothing, so its primes are derived from their names, and
// for the usual sizes this table says after how many steps the search ends.
var searchHints = map[string]int64{
	"p512": 119, "q512": 269, "p1024": 261, "q1024": 134, "p1536": 998, "q1536": 487,
	"p2048": 550, "q2048": 335, "p3072": 1401, "q3072": 634,
	"p4096": 157, "q4096": 4271,
	"field1024": 140, "field2048": 1822, "field3072": 427, "field4096": 1967,
	"order160": 18, "order256": 108,
}

// hintedPrimes saves testing those again for each probe.
var hintedPrimes sync.Map

const publicExponent = 65537

var one = big.NewInt(1)

// ProbeKey makes a key at once. Anyone can derive some of its key pairs, so it is
// only for probes and benchmarks.
func ProbeKey(ctx context.Context, spec provider.KeySpec) (op.Key, error) {
	switch t := spec.Type; {
	case t == op.KeyRSA:
		return rsaKey(ctx, spec.Bits)
	case t == op.KeyDSA, t == op.KeyDH:
		return groupKey(ctx, spec)
	case t.Algorithm() == op.ECDSA:
		private, err := ecdsa.GenerateKey(t.Curve(), rand.Reader)
		if err != nil {
			return op.Key{}, err
		}
		return op.FromPrivate(private)
	case t.Seeded():
		return seeded.Generate(t)
	case t.Secret():
		return op.Key{Type: t, Bits: spec.Bits, Private: [][]byte{randomBytes(spec.Bits / 8)}}, nil
	}
	return op.Key{}, op.ErrUnsupported.Errorf("cannot make a throwaway key of %s", spec.Type)
}

func rsaKey(ctx context.Context, bits int) (op.Key, error) {
	// A prime that is 2 modulo e leaves e invertible.
	e := big.NewInt(publicExponent)
	step, residue := big.NewInt(2*publicExponent), big.NewInt(publicExponent+2)
	p, err := findPrime(ctx, "p", (bits+1)/2, step, residue)
	if err != nil {
		return op.Key{}, err
	}
	q, err := findPrime(ctx, "q", bits/2, step, residue)
	if err != nil {
		return op.Key{}, err
	}
	totient := new(big.Int).Mul(new(big.Int).Sub(p, one), new(big.Int).Sub(q, one))
	return op.FromPrivate(&rsa.PrivateKey{
		PublicKey: rsa.PublicKey{N: new(big.Int).Mul(p, q), E: publicExponent},
		D:         new(big.Int).ModInverse(e, totient),
		Primes:    []*big.Int{p, q},
	})
}

// groupKey makes a DSA or DH key in a subgroup of prime order.
func groupKey(ctx context.Context, spec provider.KeySpec) (op.Key, error) {
	orderBits := 256
	if spec.Bits <= 1024 {
		orderBits = 160
	}
	q, err := findPrime(ctx, "order", orderBits, big.NewInt(2), one)
	if err != nil {
		return op.Key{}, err
	}
	p, err := findPrime(ctx, "field", spec.Bits, new(big.Int).Lsh(q, 1), one)
	if err != nil {
		return op.Key{}, err
	}
	g := new(big.Int).Exp(big.NewInt(2), new(big.Int).Div(p, q), p)
	x := derive("x", orderBits-1)
	if spec.Type == op.KeyDH {
		return op.Key{Type: op.KeyDH, Bits: spec.Bits, Public: [][]byte{p.Bytes(), g.Bytes()}, Private: [][]byte{x.Bytes()}}, nil
	}
	return op.FromPrivate(&dsa.PrivateKey{
		PublicKey: dsa.PublicKey{Parameters: dsa.Parameters{P: p, Q: q, G: g}, Y: new(big.Int).Exp(g, x, p)},
		X:         x,
	})
}

// findPrime returns a prime of the given size that is residue modulo step.
func findPrime(ctx context.Context, name string, bits int, step, residue *big.Int) (*big.Int, error) {
	name = fmt.Sprint(name, bits)
	if n, ok := hintedPrimes.Load(name); ok {
		return new(big.Int).Set(n.(*big.Int)), nil
	}
	n := derive(name, bits)
	n.Div(n, step).Add(n, big.NewInt(searchHints[name]+1)).Mul(n, step).Add(n, residue)
	for !n.ProbablyPrime(0) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		n.Add(n, step)
	}
	if _, hinted := searchHints[name]; hinted {
		hintedPrimes.Store(name, new(big.Int).Set(n))
	}
	return n, nil
}

// derive returns a number whose top two bits are set, so that the product of
// two has all its bits.
func derive(name string, bits int) *big.Int {
	size := (bits + 7) / 8
	n := new(big.Int).SetBytes(sha3.SumSHAKE256([]byte("p11accel probe "+name), size))
	n.Rsh(n, uint(8*size-bits))
	return n.SetBit(n, bits-1, 1).SetBit(n, bits-2, 1)
}
