package op

import (
	"crypto"
	"crypto/dsa" //nolint:staticcheck // DSA is offered under `legacy: true`
	"crypto/ecdsa"
	"crypto/rsa"
	"math/big"
)

// FromPublic converts an *rsa.PublicKey, *ecdsa.PublicKey or *dsa.PublicKey.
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
	}
	return Key{}, ErrUnsupported.Errorf("keys of type %T are not supported: use RSA or ECDSA", public)
}

// FromPrivate converts an *rsa.PrivateKey, *ecdsa.PrivateKey or *dsa.PrivateKey.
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
	}
	return Key{}, ErrUnsupported.Errorf("keys of type %T are not supported: use RSA or ECDSA", private)
}

// PublicKey is the inverse of [FromPublic].
func (k Key) PublicKey() (crypto.PublicKey, error) {
	switch {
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

// PrivateKey is the inverse of [FromPrivate]. It checks that an ECDSA scalar
// belongs to its point; it neither validates nor precomputes an RSA key.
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
