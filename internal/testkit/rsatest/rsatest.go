// Package rsatest makes seeded keys and inputs that stress RSA arithmetic, and
// gets reference results from math/big and OpenSSL.
package rsatest

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"math"
	"math/big"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

var one = big.NewInt(1)

// Power returns 2^n.
func Power(n int) *big.Int { return new(big.Int).Lsh(one, uint(n)) }

func plus(x *big.Int, n int64) *big.Int { return new(big.Int).Add(x, big.NewInt(n)) }

// Below returns a random number below limit.
func Below(rng *rand.Rand, limit *big.Int) *big.Int {
	b := make([]byte, limit.BitLen()/8+8)
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	x := new(big.Int).SetBytes(b)
	return x.Mod(x, limit)
}

// Runs returns a number below 2^bits made of long runs of ones and zeros.
func Runs(rng *rand.Rand, bits int) *big.Int {
	x := new(big.Int)
	for i, bit := 0, rng.UintN(2); i < bits; bit ^= 1 {
		for end := min(bits, i+1+rng.IntN(bits/2)); i < end; i++ {
			x.SetBit(x, i, bit)
		}
	}
	return x
}

// Prime returns a random prime whose top three bits are set.
func Prime(rng *rand.Rand, bits int) *big.Int {
	return nextPrime(new(big.Int).Sub(Power(bits), Below(rng, Power(bits-3))))
}

// nextPrime returns the first prime from x on that suits the exponents 3 and 65537.
func nextPrime(x *big.Int) *big.Int {
	const span = 1 << 16
	var unfit [span]bool
	strike := func(divisor, residue int64) {
		r := new(big.Int).Mod(x, big.NewInt(divisor)).Int64()
		for i := (divisor + residue - r) % divisor; i < span; i += divisor {
			unfit[i] = true
		}
	}
	strike(3, 1)
	strike(65537, 1)
	strike(2, 0)
	for divisor := int64(3); divisor < span; divisor += 2 {
		strike(divisor, 0)
	}
	for i := range unfit {
		if unfit[i] {
			continue
		}
		if p := plus(x, int64(i)); new(big.Int).Exp(big.NewInt(3), p, p).Cmp(big.NewInt(3)) == 0 {
			return p
		}
	}
	return nextPrime(plus(x, span))
}

// Key returns the key of these primes, precomputed without crypto/rsa's limits.
func Key(e int, primes ...*big.Int) *rsa.PrivateKey {
	n, totient := big.NewInt(1), big.NewInt(1)
	for _, p := range primes {
		n.Mul(n, p)
		totient.Mul(totient, plus(p, -1))
	}
	d := new(big.Int).ModInverse(big.NewInt(int64(e)), totient)
	return &rsa.PrivateKey{
		PublicKey: rsa.PublicKey{N: n, E: e},
		D:         d,
		Primes:    primes,
		Precomputed: rsa.PrecomputedValues{
			Dp:   new(big.Int).Mod(d, plus(primes[0], -1)),
			Dq:   new(big.Int).Mod(d, plus(primes[1], -1)),
			Qinv: new(big.Int).ModInverse(primes[1], primes[0]),
		},
	}
}

var keysBySize sync.Map

// Keys returns four shared keys with primes of bits/2. The first is ordinary. The
// others have their primes in both orders, primes of nearly all ones and nearly all
// zeros, and the smallest and largest public exponents.
func Keys(bits int) []*rsa.PrivateKey {
	build, _ := keysBySize.LoadOrStore(bits, sync.OnceValue(func() []*rsa.PrivateKey {
		half := bits / 2
		rng := rand.New(rand.NewPCG(1, uint64(bits)))
		p, q := Prime(rng, half), Prime(rng, half)
		ones, zeros := nextPrime(plus(Power(half), -1<<20)), nextPrime(plus(Power(half-1), 1<<20))
		return []*rsa.PrivateKey{Key(65537, p, q), Key(3, ones, zeros), Key(65537, zeros, ones), Key(math.MaxInt32, q, p)}
	}))
	return build.(func() []*rsa.PrivateKey)()
}

// A Case is an input and its result.
type Case struct {
	Key      *rsa.PrivateKey
	In, Want []byte
}

// Bytes returns x at the width of key's modulus.
func Bytes(key *rsa.PrivateKey, x *big.Int) []byte { return x.FillBytes(make([]byte, key.Size())) }

// ForResult returns the case whose result is m.
func ForResult(key *rsa.PrivateKey, m *big.Int) Case {
	return Case{key, Bytes(key, new(big.Int).Exp(m, big.NewInt(int64(key.E)), key.N)), Bytes(key, m)}
}

// Cases returns random and edge cases for key.
func Cases(rng *rand.Rand, key *rsa.PrivateKey) (cases []Case) {
	p, q, bits := key.Primes[0], key.Primes[1], key.N.BitLen()
	for _, m := range []*big.Int{
		Below(rng, key.N), new(big.Int), one, plus(key.N, -1), plus(p, -1), q,
		new(big.Int).Sub(key.N, p), Runs(rng, bits-1),
	} {
		cases = append(cases, ForResult(key, m))
	}
	for _, c := range []*big.Int{big.NewInt(2), plus(Power(bits-1), -1)} {
		cases = append(cases, Case{key, Bytes(key, c), Bytes(key, new(big.Int).Exp(c, key.D, key.N))})
	}
	return cases
}

// OpenSSL returns what the openssl command makes of in with the private key.
func OpenSSL(t *testing.T, key *rsa.PrivateKey, in []byte) []byte {
	t.Helper()
	file := filepath.Join(t.TempDir(), "key.pem")
	clone := *key // marshalling precomputes
	text := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(&clone)})
	if err := os.WriteFile(file, text, 0o600); err != nil {
		t.Fatal(err)
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "openssl", "pkeyutl", "-decrypt", "-inkey", file, "-pkeyopt", "rsa_padding_mode:none")
	cmd.Env = append(os.Environ(), "OPENSSL_CONF="+os.DevNull)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(in), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("openssl: %v: %s", err, &stderr)
	}
	return out
}
