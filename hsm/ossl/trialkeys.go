package ossl

import (
	"crypto/dsa" //nolint:staticcheck // DSA is offered under `legacy: true`
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"math/big"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/seeded"
)

// Primes for keys that guard nothing. Finding new ones would slow every start of a worker.
const (
	trialP = "ea3a5c588002a576665c347855ce0803a04650c6275b20ea7d52a8b6cb82a15719600d53ed34523762223c8a7e0f98fba0b8c8b18949e02f" +
		"48e2ddbff1a0f24afc72755936b273464a90bb8077274e0483ccff05aa68011a32acecb49412963a7fd24fa97e10b695f424b387d577fcdb" +
		"cad250f5fbe6fc0e422f98f1f5021be3"
	trialQ = "e8bfd56c5706c8137bd240f6d77c08655eb766e33510154058f7dee948fee4676c2577f795ca651fffd0fa904c0835a978c8a0eb490112ca" +
		"b1ad57ac75891d177253e4c0cb771705679fe6d9cf8def8efdc6feac806527a75e79ea7223f91531206fb3ffc75c2be3da36b844f97b9a35" +
		"1e33bc1a9a5470eb8288a3ed18dae3bb"
	trialField = "b0d3825c4f0cf09a9fdd0540320d1817c203de951de5b50302dcdf8b5bfe0a872f3af833c2027d9ab81190bb6723bffd4116b876c7dd2100" +
		"c7d981773c1f04657faaeeceab34153158823ff117630e709804b8d2d89fae752302e8dc51fc26f6e7ecd4ebd14f9e040bfb3329f0f59f02" +
		"c46951b79a697903314612cf44c10933dd2d9cb10b1ddf127ff6d9469ab32054a43db0700429b7b014dbc17cd9e38fec09561cd4bdbfc659" +
		"051f56651ce1e50ae55582ff570380bcc078976695c036304b4cba9ef0d7b577c397176b59c500d301ff95a33187a4acc142ee38f3f0c3da" +
		"17c6609b0a46c871378ae8e63aa7c8a4a6a99c9f6745aa1ea9438d6a85e11703"
	trialOrder = "8996876187b5fa6bf108f2a606b576349bf4a2db391bcac8094b0b0b"
)

// trialKey returns a key of the usual size for a public-key algorithm.
func trialKey(a op.Algorithm) (op.Key, error) {
	hex := func(digits string) *big.Int {
		n, _ := new(big.Int).SetString(digits, 16)
		return n
	}
	one := big.NewInt(1)
	if kind, _ := a.KeyType(0); kind.Seeded() {
		return seeded.Generate(kind)
	}
	switch a {
	case op.RSA:
		p, q := hex(trialP), hex(trialQ)
		totient := new(big.Int).Mul(new(big.Int).Sub(p, one), new(big.Int).Sub(q, one))
		return op.FromPrivate(&rsa.PrivateKey{PublicKey: rsa.PublicKey{N: new(big.Int).Mul(p, q), E: 65537},
			D: new(big.Int).ModInverse(big.NewInt(65537), totient), Primes: []*big.Int{p, q}})
	case op.ECDSA:
		private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return op.Key{}, err
		}
		return op.FromPrivate(private)
	case op.DSA, op.DH:
		p, q, x := hex(trialField), hex(trialOrder), number(sample(24))
		g := new(big.Int).Exp(big.NewInt(2), new(big.Int).Div(p, q), p)
		if a == op.DH {
			return op.Key{Type: op.KeyDH, Bits: p.BitLen(), Public: [][]byte{p.Bytes(), g.Bytes()}, Private: [][]byte{x.Bytes()}}, nil
		}
		return op.FromPrivate(&dsa.PrivateKey{X: x,
			PublicKey: dsa.PublicKey{Parameters: dsa.Parameters{P: p, Q: q, G: g}, Y: new(big.Int).Exp(g, x, p)}})
	}
	return op.Key{}, op.ErrUnsupported.Errorf("p11accel does not ask OpenSSL for %s", a)
}

// sample returns bytes for a trial, which need not be secret.
func sample(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(41*i + 7)
	}
	return b
}
