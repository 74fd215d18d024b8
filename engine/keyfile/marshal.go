package keyfile

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"math/big"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
)

// ReferenceLabel is the PEM type of a reference file.
const ReferenceLabel = "P11ACCEL KEY"

const referenceVersion = 1

// Marshal returns k as PEM that [Read] takes back with no options: PKCS#8 for
// a private key, and a block of p11accel's own for a secret one.
func Marshal(k op.Key) ([]byte, error) {
	label, marshal := "PRIVATE KEY", PKCS8
	if k.Type.Secret() {
		label, marshal = secretLabel, marshalSecret
	}
	der, err := marshal(k)
	if err != nil {
		return nil, err
	}
	defer clear(der)
	return encodePEM(label, der), nil
}

// encodePEM writes into one buffer. encoding/pem would leave copies of the key in those that it outgrew.
func encodePEM(label string, der []byte) []byte {
	begin, end := "-----BEGIN "+label+"-----\n", "-----END "+label+"-----\n"
	text := append(make([]byte, 0, len(begin)+2*len(der)+8+len(end)), begin...)
	for line := range slices.Chunk(der, 48) {
		text = append(base64.StdEncoding.AppendEncode(text, line), '\n')
	}
	return append(text, end...)
}

// SPKI returns k's DER SubjectPublicKeyInfo, or nil for a DH or secret key.
func SPKI(k op.Key) ([]byte, error) {
	if k.Type == op.KeyDH || k.Type.Secret() {
		return nil, nil
	}
	public, err := k.PublicKey()
	if err != nil {
		return nil, err
	}
	switch n := numbers(k.Public); {
	case k.Type.Seeded():
		return marshalPublic(seededAlgorithm(k.Type), k.Public[0])
	case k.Type == op.KeyRSA:
		return marshalPublic(rsaAlgorithm(k), encode(n[:2]))
	case k.Type == op.KeyDSA:
		return marshalPublic(algorithm(oidDSA, encode(dsaParameters{P: n[0], Q: n[1], G: n[2]})), encode(n[3]))
	}
	return x509.MarshalPKIXPublicKey(public)
}

func marshalPublic(id pkix.AlgorithmIdentifier, key []byte) ([]byte, error) {
	return asn1.Marshal(publicKeyInfo{Algorithm: id, Key: asn1.BitString{Bytes: key, BitLength: 8 * len(key)}})
}

// MarshalReference returns the file that stands in for a named key in a
// proxy's configuration. It holds the public key so that it changes when the
// key does, since nginx keeps what it read from an unchanged file.
func MarshalReference(name string, spki []byte) []byte {
	type reference struct {
		Version   int
		Name      asn1.RawValue
		PublicKey asn1.RawValue
	}
	der := encode(reference{
		Version:   referenceVersion,
		Name:      asn1.RawValue{Tag: asn1.TagUTF8String, Bytes: []byte(name)},
		PublicKey: asn1.RawValue{FullBytes: spki},
	})
	return pem.EncodeToMemory(&pem.Block{Type: ReferenceLabel, Bytes: der})
}

func marshalSecret(k op.Key) ([]byte, error) {
	if len(k.Private) != 1 || len(k.Private[0]) == 0 || !k.Type.Takes(8*len(k.Private[0])) {
		return nil, incomplete(k)
	}
	return encode(secretKey{Version: secretVersion, Type: k.Type.String(), Key: k.Private[0]}), nil
}

// PKCS8 returns a private key as DER, which the caller wipes.
func PKCS8(k op.Key) ([]byte, error) {
	if k.Type.Algorithm() == op.ECDSA {
		private, err := k.PrivateKey()
		if err != nil {
			return nil, err
		}
		return x509.MarshalPKCS8PrivateKey(private)
	}
	if k.Type.Seeded() {
		return marshalSeeded(k)
	}
	public, private := numbers(k.Unrestricted().Public), numbers(k.Private)
	var info privateKeyInfo
	switch {
	case k.Type == op.KeyRSA && len(public) == 2 && len(private) >= 3:
		key, ok := toRSA(public[0], public[1], private[0], private[1:])
		if !ok {
			return nil, incomplete(k)
		}
		info = privateKeyInfo{Algorithm: rsaAlgorithm(k), Key: encode(key)}
	case k.Type == op.KeyDSA && len(public) == 4 && len(private) == 1:
		group := encode(dsaParameters{P: public[0], Q: public[1], G: public[2]})
		info = privateKeyInfo{Algorithm: algorithm(oidDSA, group), Key: encode(private[0])}
	case k.Type == op.KeyDH && len(public) == 2 && len(private) == 1:
		group := encode(dhParameters{P: public[0], G: public[1]})
		info = privateKeyInfo{Algorithm: algorithm(oidDH, group), Key: encode(private[0])}
	default:
		return nil, incomplete(k)
	}
	defer clear(info.Key)
	return asn1.Marshal(info)
}

// toRSA works out the CRT values that the format holds and [op.Key] does not.
func toRSA(n, e, d *big.Int, primes []*big.Int) (rsaKey, bool) {
	if !ConsistentRSAVarTime(n, e, d, primes) {
		return rsaKey{}, false
	}
	exponent := func(p *big.Int) *big.Int { return new(big.Int).Mod(d, new(big.Int).Sub(p, big.NewInt(1))) }
	p, q := primes[0], primes[1]
	k := rsaKey{N: n, E: e, D: d, P: p, Q: q, Dp: exponent(p), Dq: exponent(q), QInv: new(big.Int).ModInverse(q, p)}
	ok := k.QInv != nil
	product := new(big.Int).Mul(p, q)
	for _, r := range primes[2:] {
		coefficient := new(big.Int).ModInverse(product, r)
		ok = ok && coefficient != nil
		k.Version = 1
		k.Others = append(k.Others, otherPrime{Prime: r, Exponent: exponent(r), Coefficient: coefficient})
		product.Mul(product, r)
	}
	return k, ok
}

func incomplete(k op.Key) error {
	return invalid("the %s key's private parts are missing or malformed", k.Type)
}

func algorithm(oid asn1.ObjectIdentifier, parameters []byte) pkix.AlgorithmIdentifier {
	return pkix.AlgorithmIdentifier{Algorithm: oid, Parameters: asn1.RawValue{FullBytes: parameters}}
}

// encode is for this package's own structures, which always have an encoding.
func encode[T any](value T) []byte {
	der, err := asn1.Marshal(value)
	if err != nil {
		panic("keyfile: " + err.Error())
	}
	return der
}

func numbers(parts [][]byte) []*big.Int {
	all := make([]*big.Int, len(parts))
	for i, part := range parts {
		all[i] = new(big.Int).SetBytes(part)
	}
	return all
}
