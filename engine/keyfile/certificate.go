package keyfile

import (
	"bytes"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

// certificate is as much of X.509 as finds a leaf and its key. crypto/x509
// would refuse certificates that proxies serve, such as one with a negative
// serial number.
type certificate struct {
	DER  asn1.RawContent
	Body struct {
		Version                                              int `asn1:"optional,explicit,default:0,tag:0"`
		Serial, Signature, Issuer, Validity, Subject, Public asn1.RawValue
	}
	Algorithm asn1.RawValue
	Signature asn1.BitString
}

// ReadCertificate returns the DER of the leaf certificate in a file, which
// may also hold its chain, in any order, and its key.
func ReadCertificate(path string) ([]byte, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	defer clear(data)
	leaf, err := parseLeaf(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return leaf, nil
}

// Certifies reports whether a DER certificate is for the key k. It compares
// values, since one public key has several encodings.
func Certifies(der []byte, k op.Key) bool {
	c, ok := decode[certificate](der)
	if !ok {
		return false
	}
	public, ok := parsePublic(c.Body.Public.FullBytes)
	return ok && public.SamePublic(k)
}

// parsePublic reads a SubjectPublicKeyInfo.
func parsePublic(der []byte) (op.Key, bool) {
	info, ok := decode[publicKeyInfo](der)
	if !ok {
		return op.Key{}, false
	}
	switch oid := info.Algorithm.Algorithm; {
	case oid.Equal(oidRSA):
		k, ok := decode[struct{ N, E *big.Int }](info.Key.Bytes)
		if !ok {
			return op.Key{}, false
		}
		return op.Key{Type: op.KeyRSA, Bits: k.N.BitLen(), Public: parts(k.N, k.E)}, true
	case oid.Equal(oidEC):
		// crypto/x509 takes only whole points. It also finds out which curve is the right one.
		for _, t := range op.KeyTypes() {
			if whole := decompress(t.Curve(), info.Key.Bytes); whole != nil {
				info.Key = asn1.BitString{Bytes: whole, BitLength: 8 * len(whole)}
				der = encode(info)
			}
		}
	}
	public, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		return op.Key{}, false
	}
	k, err := op.FromPublic(public)
	return k, err == nil
}

// decompress returns nil unless point is a compressed one on curve.
func decompress(curve elliptic.Curve, point []byte) []byte {
	if curve == nil {
		return nil
	}
	x, y := elliptic.UnmarshalCompressed(curve, point)
	if x == nil {
		return nil
	}
	size := len(point) - 1
	return slices.Concat([]byte{4}, point[1:], y.FillBytes(make([]byte, size)))
}

func parseLeaf(data []byte) ([]byte, error) {
	blocks, err := pemBlocks(data)
	if err != nil {
		return nil, err
	}
	defer wipeBlocks(blocks)
	var chain []certificate
	if c, ok := decode[certificate](data); ok {
		chain = append(chain, c)
	}
	for _, b := range blocks {
		if !strings.HasSuffix(b.Type, "CERTIFICATE") {
			continue
		}
		// OpenSSL's TRUSTED CERTIFICATE has more after the certificate.
		var c certificate
		if _, err := asn1.Unmarshal(b.Bytes, &c); err != nil {
			return nil, invalid("certificate %d in the file is damaged: copy it again from its source", len(chain)+1)
		}
		chain = append(chain, c)
	}
	if len(chain) == 0 {
		return nil, invalid("no certificate found: name the file that says BEGIN CERTIFICATE, or its DER form")
	}
	leaf := slices.IndexFunc(chain, func(c certificate) bool { return !slices.ContainsFunc(chain, c.issued) })
	return bytes.Clone(chain[max(leaf, 0)].DER), nil
}

func (c certificate) issued(other certificate) bool {
	return !bytes.Equal(c.DER, other.DER) && bytes.Equal(c.Body.Subject.FullBytes, other.Body.Issuer.FullBytes)
}
