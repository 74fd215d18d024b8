package keyfile

import (
	"crypto"
	"crypto/x509/pkix"
	"encoding/asn1"
	"math"

	"github.com/p11accel/p11accel/engine/op"
)

// pssParameters is RFC 4055's RSASSA-PSS-params. An absent hash is SHA-1.
type pssParameters struct {
	Hash    pkix.AlgorithmIdentifier `asn1:"optional,explicit,tag:0"`
	Mask    pkix.AlgorithmIdentifier `asn1:"optional,explicit,tag:1"`
	Salt    int                      `asn1:"optional,explicit,tag:2,default:20"`
	Trailer int                      `asn1:"optional,explicit,tag:3,default:1"`
}

var oidMGF1 = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 8}

func nistHash(n int) asn1.ObjectIdentifier {
	return asn1.ObjectIdentifier{2, 16, 840, 1, 101, 3, 4, 2, n}
}

var pssHashes = map[crypto.Hash]asn1.ObjectIdentifier{
	crypto.SHA1:   {1, 3, 14, 3, 2, 26},
	crypto.SHA256: nistHash(1), crypto.SHA384: nistHash(2), crypto.SHA512: nistHash(3), crypto.SHA224: nistHash(4),
	crypto.SHA512_224: nistHash(5), crypto.SHA512_256: nistHash(6),
	crypto.SHA3_224: nistHash(7), crypto.SHA3_256: nistHash(8), crypto.SHA3_384: nistHash(9), crypto.SHA3_512: nistHash(10),
}

// hashOf returns zero for a hash that is not known.
func hashOf(id pkix.AlgorithmIdentifier) crypto.Hash {
	if id.Algorithm == nil {
		return crypto.SHA1
	}
	for h, oid := range pssHashes {
		if oid.Equal(id.Algorithm) {
			return h
		}
	}
	return 0
}

var errPSSRule = op.ErrUnsupported.Errorf("the RSA-PSS key's parameters are damaged or not supported: they must name SHA-1, SHA-2 or SHA-3, and MGF1")

// restrict gives an RSA key the rule in the parameters of id-RSASSA-PSS. It wipes the key if it fails.
func restrict(k op.Key, parameters []byte) (op.Key, error) {
	rule, err := parsePSSRule(parameters)
	if err == nil {
		err = CheckPSSRule(rule, k.Bits)
	}
	if err != nil {
		k.Wipe()
		return op.Key{}, err
	}
	return k.Restricted(rule), nil
}

func parsePSSRule(der []byte) (op.PSSRule, error) {
	if len(der) == 0 {
		return op.PSSRule{}, nil
	}
	p, ok := decode[pssParameters](der)
	var maskHash pkix.AlgorithmIdentifier
	if ok && p.Mask.Algorithm != nil {
		maskHash, ok = decode[pkix.AlgorithmIdentifier](p.Mask.Parameters.FullBytes)
		ok = ok && p.Mask.Algorithm.Equal(oidMGF1)
	}
	rule := op.PSSRule{Hash: hashOf(p.Hash), MGFHash: hashOf(maskHash), MinSalt: uint16(p.Salt)}
	if !ok || rule.Hash == 0 || p.Trailer != 1 || p.Salt < 0 || p.Salt > math.MaxUint16 {
		return op.PSSRule{}, errPSSRule
	}
	return rule, nil
}

// CheckPSSRule sees that a rule can be written down, and that a key of this size can sign under it.
func CheckPSSRule(rule op.PSSRule, bits int) error {
	switch {
	case rule == op.PSSRule{}:
	case pssHashes[rule.Hash] == nil || pssHashes[rule.MGFHash] == nil:
		return errPSSRule
	case rule.Hash.Size()+int(rule.MinSalt)+2 > (bits+6)/8:
		return invalid("the key is restricted to %s, and RSA-%d has no room for those", rule, bits)
	}
	return nil
}

// rsaAlgorithm names an RSA key with its rule, as OpenSSL does.
func rsaAlgorithm(k op.Key) pkix.AlgorithmIdentifier {
	switch rule, restricted := k.PSS(); {
	case !restricted:
		return algorithm(oidRSA, asn1.NullBytes)
	case rule.Hash == 0:
		return pkix.AlgorithmIdentifier{Algorithm: oidRSAPSS}
	default:
		return pssAlgorithm(rule.Hash, rule.MGFHash, int(rule.MinSalt))
	}
}

func pssAlgorithm(hash, maskHash crypto.Hash, salt int) pkix.AlgorithmIdentifier {
	p := pssParameters{Salt: salt, Trailer: 1}
	if oid := pssHashes[hash]; oid != nil && hash != crypto.SHA1 {
		p.Hash = algorithm(oid, asn1.NullBytes)
	}
	if oid := pssHashes[maskHash]; oid != nil && maskHash != crypto.SHA1 {
		p.Mask = algorithm(oidMGF1, encode(algorithm(oid, asn1.NullBytes)))
	}
	return algorithm(oidRSAPSS, encode(p))
}
