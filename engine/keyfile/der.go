package keyfile

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"math/big"

	"github.com/p11accel/p11accel/engine/op"
)

// crypto/x509 is not enough here: it knows neither DSA nor DH private keys,
// and refuses RSA keys that OpenSSL and the engine accept.

var (
	oidRSA    = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 1}
	oidRSAPSS = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 10}
	oidEC     = asn1.ObjectIdentifier{1, 2, 840, 10045, 2, 1}
	oidDSA    = asn1.ObjectIdentifier{1, 2, 840, 10040, 4, 1}
	oidDH     = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 3, 1}
	oidX942DH = asn1.ObjectIdentifier{1, 2, 840, 10046, 2, 1}
)

var otherAlgorithms = map[string]string{
	"1.3.101.110": "X25519", "1.3.101.111": "X448", "1.3.101.113": "Ed448",
	"2.16.840.1.101.3.4.4.1": "ML-KEM-512", "2.16.840.1.101.3.4.4.2": "ML-KEM-768", "2.16.840.1.101.3.4.4.3": "ML-KEM-1024",
}

// maxBits bounds the arithmetic that a damaged file can ask for.
const maxBits = 16384

// privateKeyInfo is PKCS#8 (RFC 5208), less the attributes that may follow.
type privateKeyInfo struct {
	Version   int
	Algorithm pkix.AlgorithmIdentifier
	Key       []byte
}

// rsaKey is PKCS#1 (RFC 8017, appendix A.1.2).
type rsaKey struct {
	Version                     int
	N, E, D, P, Q, Dp, Dq, QInv *big.Int
	Others                      []otherPrime `asn1:"optional,omitempty"`
}

type otherPrime struct{ Prime, Exponent, Coefficient *big.Int }

// ecKey is the start of SEC 1 (RFC 5915).
type ecKey struct {
	Version int
	Scalar  []byte
}

type (
	dsaParameters struct{ P, Q, G *big.Int }
	// dhParameters is the start of both PKCS#3's and X9.42's.
	dhParameters struct{ P, G *big.Int }
)

// publicKeyInfo is a SubjectPublicKeyInfo.
type publicKeyInfo struct {
	Algorithm pkix.AlgorithmIdentifier
	Key       asn1.BitString
}

// decode reads one DER value, after which only white space may follow. It
// drops the decoder's error, which could quote the input.
func decode[T any](der []byte) (value T, ok bool) {
	rest, err := asn1.Unmarshal(der, &value)
	return value, err == nil && len(bytes.TrimSpace(rest)) == 0
}

// parsePrivate reads an unencrypted private key in any of the formats.
func parsePrivate(der []byte) (op.Key, error) {
	if info, ok := decode[privateKeyInfo](der); ok {
		defer clear(info.Key)
		return fromPKCS8(info, der)
	}
	if k, ok := decode[rsaKey](der); ok {
		return fromRSA(k)
	}
	if k, ok := decode[ecKey](der); ok && k.Version == 1 {
		clear(k.Scalar)
		private, err := x509.ParseECPrivateKey(der)
		if err != nil {
			return op.Key{}, errCurve
		}
		return op.FromPrivate(private)
	}
	// The traditional DSA key of OpenSSL is a version, then p, q, g, y and x.
	if numbers, ok := decode[[]*big.Int](der); ok && len(numbers) == 6 {
		return fromDSA(dsaParameters{P: numbers[1], Q: numbers[2], G: numbers[3]}, numbers[5])
	}
	return op.Key{}, errUnrecognised
}

var errCurve = op.ErrUnsupported.Errorf("the EC key is damaged or not on a curve that is supported: use P-256, P-384 or P-521")

func fromPKCS8(info privateKeyInfo, der []byte) (op.Key, error) {
	parameters := info.Algorithm.Parameters.FullBytes
	if t, ok := seededType(info.Algorithm); ok {
		return fromSeeded(t, info.Key)
	}
	switch oid := info.Algorithm.Algorithm; {
	case oid.Equal(oidRSA):
		if k, ok := decode[rsaKey](info.Key); ok {
			return fromRSA(k)
		}
	case oid.Equal(oidEC):
		private, err := x509.ParsePKCS8PrivateKey(der)
		if err != nil {
			return op.Key{}, errCurve
		}
		return op.FromPrivate(private)
	case oid.Equal(oidDSA):
		group, groupOK := decode[dsaParameters](parameters)
		if x, ok := decode[*big.Int](info.Key); ok && groupOK {
			return fromDSA(group, x)
		}
	case oid.Equal(oidDH), oid.Equal(oidX942DH):
		group, groupOK := decode[dhParameters](parameters)
		if x, ok := decode[*big.Int](info.Key); ok && groupOK && inRange(group.P, group.G, x) {
			return op.Key{Type: op.KeyDH, Bits: group.P.BitLen(), Public: parts(group.P, group.G), Private: parts(x)}, nil
		}
	case oid.Equal(oidRSAPSS):
		if k, ok := decode[rsaKey](info.Key); ok {
			key, err := fromRSA(k)
			if err != nil {
				return op.Key{}, err
			}
			return restrict(key, parameters)
		}
	default:
		name, known := otherAlgorithms[oid.String()]
		if !known {
			name = oid.String()
		}
		return op.Key{}, op.ErrUnsupported.Errorf("keys of type %.60s are not supported: use RSA, ECDSA, Ed25519 or ML-DSA", name)
	}
	return op.Key{}, errUnrecognised
}

func fromRSA(k rsaKey) (op.Key, error) {
	primes := []*big.Int{k.P, k.Q}
	for _, other := range k.Others {
		primes = append(primes, other.Prime)
	}
	if !ConsistentRSAVarTime(k.N, k.E, k.D, primes) {
		return op.Key{}, invalid("the RSA key is damaged: its numbers do not belong together; copy it again from its source")
	}
	return op.Key{Type: op.KeyRSA, Bits: k.N.BitLen(), Public: parts(k.N, k.E), Private: append(parts(k.D), parts(primes...)...)}, nil
}

// ConsistentRSAVarTime reports whether the numbers of an RSA key belong together. It is for when a key is loaded, and not for each use.
func ConsistentRSAVarTime(n, e, d *big.Int, primes []*big.Int) bool {
	if !inRange(n, append([]*big.Int{e, d}, primes...)...) {
		return false
	}
	one := big.NewInt(1)
	product, de := big.NewInt(1), new(big.Int).Mul(d, e)
	for _, p := range primes {
		order := new(big.Int).Sub(p, one)
		if order.Sign() == 0 || new(big.Int).Mod(de, order).Cmp(one) != 0 ||
			new(big.Int).GCD(nil, nil, product, p).Cmp(one) != 0 || product.Mul(product, p).Cmp(n) > 0 {
			return false
		}
	}
	return product.Cmp(n) == 0
}

func fromDSA(group dsaParameters, x *big.Int) (op.Key, error) {
	if !inRange(group.P, group.Q, group.G) || !inRange(group.Q, x) || group.Q.BitLen() > 512 {
		return op.Key{}, invalid("the DSA key is damaged: its numbers are out of range; copy it again from its source")
	}
	y := new(big.Int).Exp(group.G, x, group.P)
	return op.Key{Type: op.KeyDSA, Bits: group.P.BitLen(), Public: parts(group.P, group.Q, group.G, y), Private: parts(x)}, nil
}

// inRange reports whether the modulus has a sane size, and each number is
// positive and below it.
func inRange(modulus *big.Int, numbers ...*big.Int) bool {
	for _, n := range numbers {
		if n.Sign() <= 0 || n.Cmp(modulus) >= 0 {
			return false
		}
	}
	return modulus.BitLen() <= maxBits
}

// labelOfDER returns the PEM label of something that is not a private key, or
// nothing if that is not known either.
func labelOfDER(der []byte) string {
	if _, ok := parseCertificate(der); ok {
		return "CERTIFICATE"
	}
	if _, err := x509.ParseCertificateRequest(der); err == nil {
		return "CERTIFICATE REQUEST"
	}
	_, isPublic := decode[publicKeyInfo](der)
	if numbers, ok := decode[[]*big.Int](der); isPublic || ok && len(numbers) == 2 || bytes.HasPrefix(der, []byte("ssh-")) {
		return "PUBLIC KEY"
	}
	if first(der).at(0).oid() == oidSignedData {
		return "PKCS7"
	}
	return ""
}

func parts(numbers ...*big.Int) [][]byte {
	all := make([][]byte, len(numbers))
	for i, n := range numbers {
		all[i] = n.Bytes()
	}
	return all
}
