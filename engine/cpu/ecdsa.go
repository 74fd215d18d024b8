package cpu

import (
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"math/big"
	"sync"

	"github.com/p11accel/p11accel/engine/cpu/internal/libcrypto"
	"github.com/p11accel/p11accel/engine/cpu/internal/stopwatch"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

type ecdsaKey struct {
	facts
	public *ecdsa.PublicKey
	signer signer // nil for a public key
	// agreer is made at its first use, since most keys only sign.
	agreer func() (*ecdh.PrivateKey, error)
}

// A signer holds a private key in Go's code or in libcrypto's.
type signer interface {
	// Sign fills out with r and then s.
	Sign(out, digest []byte) error
	Wipe()
}

type goSigner struct{ key *ecdsa.PrivateKey }

// Wipe has nothing to do: crypto/ecdsa keeps its own copy, out of reach.
func (goSigner) Wipe() {}

func (g goSigner) Sign(out, digest []byte) error {
	r, s, err := ecdsa.Sign(rand.Reader, g.key, digest)
	if err == nil {
		r.FillBytes(out[:len(out)/2])
		s.FillBytes(out[len(out)/2:])
	}
	return err
}

func newLibcryptoSigner(key *ecdsa.PrivateKey) (signer, error) {
	scalar, err := key.Bytes()
	if err != nil {
		return nil, err
	}
	defer clear(scalar)
	return libcrypto.NewECDSA(key.Params().Name, scalar)
}

// curves remembers, for each curve that has had a key, whether libcrypto signs for it.
var curves = struct {
	sync.Mutex
	libcrypto map[elliptic.Curve]bool
}{libcrypto: map[elliptic.Curve]bool{}}

func newSigner(key *ecdsa.PrivateKey) (signer, error) {
	curves.Lock()
	use, known := curves.libcrypto[key.Curve]
	if !known {
		use = libcryptoWins(key.Curve)
		curves.libcrypto[key.Curve] = use
	}
	curves.Unlock()
	if use {
		return newLibcryptoSigner(key)
	}
	return goSigner{key}, nil
}

// libcryptoWins reports whether libcrypto signs rightly, and half as fast again as Go. Where
// it was built with code for the curve it can be three times as fast, and otherwise as many times slower.
func libcryptoWins(curve elliptic.Curve) bool {
	key, err := ecdsa.GenerateKey(curve, rand.Reader)
	if err != nil {
		return false
	}
	other, err := newLibcryptoSigner(key)
	if err != nil {
		return false
	}
	defer other.Wipe()
	digest, out := make([]byte, 32), make([]byte, (curve.Params().BitSize+7)/8*2)
	if other.Sign(out, digest) != nil || !verifies(&key.PublicKey, digest, out) {
		return false
	}
	best := stopwatch.Best(func() { _ = goSigner{key}.Sign(out, digest) }, func() { _ = other.Sign(out, digest) })
	return 2*best[0] > 3*best[1]
}

func verifies(key *ecdsa.PublicKey, digest, signature []byte) bool {
	size := len(signature) / 2
	return ecdsa.Verify(key, digest, new(big.Int).SetBytes(signature[:size]), new(big.Int).SetBytes(signature[size:]))
}

func loadECDSA(material op.Key) (provider.Key, error) {
	public, err := material.PublicKey()
	if err != nil {
		return nil, err
	}
	k := &ecdsaKey{facts: factsOf(material), public: public.(*ecdsa.PublicKey)}
	if len(material.Private) > 0 {
		private, err := material.PrivateKey()
		if err != nil {
			return nil, err
		}
		k.agreer = sync.OnceValues(private.(*ecdsa.PrivateKey).ECDH)
		if k.signer, err = newSigner(private.(*ecdsa.PrivateKey)); err != nil {
			return nil, err
		}
	}
	return k, nil
}

func (k *ecdsaKey) Close() {
	if k.signer != nil {
		k.signer.Wipe()
	}
}

func runECDSA(t *provider.Task, _ op.Info) error {
	k := t.Key.(*ecdsaKey)
	if t.Verb != op.Verify {
		return k.signer.Sign(room(t, 2*k.Public.Size()), t.Input)
	}
	if !verifies(k.public, t.Input, t.Tag) {
		return op.ErrBadSignature.Errorf("the signature does not verify")
	}
	return nil
}

func runECDH(t *provider.Task, _ op.Info) error {
	private, err := t.Key.(*ecdsaKey).agreer()
	if err != nil {
		return err
	}
	peer, err := private.Curve().NewPublicKey(t.Input)
	if err != nil {
		return op.ErrInvalid.Errorf("the peer's point is not on the key's curve")
	}
	secret, err := private.ECDH(peer)
	defer clear(secret)
	copy(room(t, len(secret)), secret)
	return err
}
