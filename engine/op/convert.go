package op

import (
	"bytes"
	"crypto"
	"crypto/dsa" //nolint:staticcheck // DSA is offered under `legacy: true`
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"math/big"
)

// An MLDSAPublicKey is an ML-DSA public key, in the encoding of FIPS 204. The standard library has no type for one.
type MLDSAPublicKey []byte

// Bytes returns a copy of the encoding.
func (k MLDSAPublicKey) Bytes() []byte { return bytes.Clone(k) }

// Equal reports whether other is the same key, in this type or in an ML-DSA library's.
func (k MLDSAPublicKey) Equal(other crypto.PublicKey) bool {
	encoded, ok := other.(encodedKey)
	return ok && bytes.Equal(k, encoded.Bytes())
}

// An encodedKey is a public or private key of an ML-DSA library.
type encodedKey interface{ Bytes() []byte }

const supportedPairs = "use RSA, ECDSA, Ed25519 or ML-DSA"

// FromPublic converts an *rsa.PublicKey, *ecdsa.PublicKey, *dsa.PublicKey or
// ed25519.PublicKey, or an ML-DSA key whose Bytes method gives its encoding.
func FromPublic(public crypto.PublicKey) (Key, error) {
	switch k := public.(type) {
	case *rsa.PublicKey:
		return Key{Type: KeyRSA, Bits: k.N.BitLen(), Public: toParts(k.N, big.NewInt(int64(k.E)))}, nil
	case *dsa.PublicKey:
		return Key{Type: KeyDSA, Bits: k.P.BitLen(), Public: toParts(k.P, k.Q, k.G, k.Y)}, nil
	case *ecdsa.PublicKey:
		for _, t := range KeyTypes() {
			if t.Curve() == k.Curve {
				point, err := k.Bytes()
				return Key{Type: t, Bits: k.Params().BitSize, Public: [][]byte{point}}, err
			}
		}
		return Key{}, ErrUnsupported.Errorf("curve %s is not supported: use P-256, P-384 or P-521", k.Params().Name)
	case ed25519.PublicKey:
		return Key{Type: KeyEd25519, Bits: 8 * len(k), Public: [][]byte{bytes.Clone(k)}}, nil
	case encodedKey:
		encoding := k.Bytes()
		for _, t := range []KeyType{KeyMLDSA44, KeyMLDSA65, KeyMLDSA87} {
			if t.Takes(8 * len(encoding)) {
				return Key{Type: t, Bits: 8 * len(encoding), Public: [][]byte{encoding}}, nil
			}
		}
	}
	return Key{}, ErrUnsupported.Errorf("keys of type %T are not supported: %s", public, supportedPairs)
}

// FromPrivate converts an *rsa.PrivateKey, *ecdsa.PrivateKey, *dsa.PrivateKey or
// ed25519.PrivateKey, or an ML-DSA crypto.Signer whose Bytes method gives its seed.
func FromPrivate(private crypto.PrivateKey) (Key, error) {
	switch k := private.(type) {
	case *rsa.PrivateKey:
		key, err := FromPublic(&k.PublicKey)
		key.Private = append(toParts(k.D), toParts(k.Primes...)...)
		return key, err
	case *dsa.PrivateKey:
		key, err := FromPublic(&k.PublicKey)
		key.Private = toParts(k.X)
		return key, err
	case *ecdsa.PrivateKey:
		key, err := FromPublic(&k.PublicKey)
		if err != nil {
			return Key{}, err
		}
		scalar, err := k.Bytes()
		key.Private = [][]byte{scalar}
		return key, err
	case ed25519.PrivateKey:
		if len(k) != ed25519.PrivateKeySize {
			return Key{}, ErrInvalid.Errorf("an ed25519.PrivateKey has %d bytes, not %d", ed25519.PrivateKeySize, len(k))
		}
		key, err := FromPublic(k.Public())
		key.Private = [][]byte{k.Seed()}
		return key, err
	case interface {
		crypto.Signer
		encodedKey
	}:
		key, err := FromPublic(k.Public())
		if err == nil {
			key.Private = [][]byte{k.Bytes()}
		}
		return key, err
	}
	return Key{}, ErrUnsupported.Errorf("keys of type %T are not supported: %s", private, supportedPairs)
}

// PublicKey is the inverse of [FromPublic]. The result has no place for a [PSSRule].
func (k Key) PublicKey() (crypto.PublicKey, error) {
	switch k = k.Unrestricted(); {
	case k.Type.Seeded() && len(k.Public) == 1:
		encoding := bytes.Clone(k.Public[0])
		if !k.Type.Takes(8 * len(encoding)) {
			return nil, ErrInvalid.Errorf("invalid %s public key: it has %d bytes, and needs %d", k.Type, len(encoding), k.Type.Info().MinBits/8)
		}
		if k.Type == KeyEd25519 {
			return ed25519.PublicKey(encoding), nil
		}
		return MLDSAPublicKey(encoding), nil
	case k.Type == KeyRSA && len(k.Public) == 2:
		n := fromParts(k.Public)
		if n[1].BitLen() > 62 {
			return nil, ErrUnsupported.Errorf("RSA public exponents over 62 bits are not supported")
		}
		if n[0].Bit(0) == 0 || n[1].Bit(0) == 0 || n[1].BitLen() < 2 {
			return nil, ErrInvalid.Errorf("invalid RSA key: the modulus and exponent must be odd, and the exponent at least 3")
		}
		return &rsa.PublicKey{N: n[0], E: int(n[1].Int64())}, nil
	case k.Type == KeyDSA && len(k.Public) == 4:
		n := fromParts(k.Public)
		return &dsa.PublicKey{Parameters: dsa.Parameters{P: n[0], Q: n[1], G: n[2]}, Y: n[3]}, nil
	case k.Type.Curve() != nil && len(k.Public) == 1:
		public, err := ecdsa.ParseUncompressedPublicKey(k.Type.Curve(), k.Public[0])
		if err != nil {
			return nil, ErrInvalid.Errorf("invalid %s public key: %w", k.Type, err)
		}
		return public, nil
	}
	return nil, ErrInvalid.Errorf("a %s key with %d public parts has no public key", k.Type, len(k.Public))
}

// PrivateKey is the inverse of [FromPrivate]. It checks that the halves of an ECDSA or Ed25519
// key belong together; it neither validates nor precomputes an RSA key. For ML-DSA, give the seed in Private to a library.
func (k Key) PrivateKey() (crypto.PrivateKey, error) {
	public, err := k.PublicKey()
	if err != nil {
		return nil, err
	}
	switch p := public.(type) {
	case *rsa.PublicKey:
		if len(k.Private) >= 3 {
			n := fromParts(k.Private)
			return &rsa.PrivateKey{PublicKey: *p, D: n[0], Primes: n[1:]}, nil
		}
	case *dsa.PublicKey:
		if len(k.Private) == 1 {
			return &dsa.PrivateKey{PublicKey: *p, X: fromParts(k.Private)[0]}, nil
		}
	case *ecdsa.PublicKey:
		if size := (p.Params().BitSize + 7) / 8; len(k.Private) == 1 && len(k.Private[0]) <= size {
			scalar := append(make([]byte, size-len(k.Private[0]), size), k.Private[0]...)
			defer clear(scalar)
			private, err := ecdsa.ParseRawPrivateKey(p.Curve, scalar)
			if err != nil || !private.PublicKey.Equal(p) {
				return nil, ErrInvalid.Errorf("invalid %s key: its private and public halves do not match", k.Type)
			}
			return private, nil
		}
	case ed25519.PublicKey:
		if len(k.Private) == 1 && len(k.Private[0]) == ed25519.SeedSize {
			private := ed25519.NewKeyFromSeed(k.Private[0])
			if !p.Equal(private.Public()) {
				return nil, ErrInvalid.Errorf("invalid %s key: its private and public halves do not match", k.Type)
			}
			return private, nil
		}
	case MLDSAPublicKey:
		return nil, ErrUnsupported.Errorf("the standard library has no type for a private %s key", k.Type)
	}
	return nil, ErrInvalid.Errorf("the %s key's private parts are missing or malformed", k.Type)
}

func toParts(numbers ...*big.Int) [][]byte {
	parts := make([][]byte, len(numbers))
	for i, n := range numbers {
		parts[i] = n.Bytes()
	}
	return parts
}

func fromParts(parts [][]byte) []*big.Int {
	numbers := make([]*big.Int, len(parts))
	for i, part := range parts {
		numbers[i] = new(big.Int).SetBytes(part)
	}
	return numbers
}
