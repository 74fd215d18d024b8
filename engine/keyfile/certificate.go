package keyfile

import (
	"crypto/elliptic"
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

// ReadCertificates returns every certificate in a file, of which there is at
// least one. [Certificates.For] picks a key's own.
func ReadCertificates(path string, o Options) (Certificates, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	defer clear(data)
	all, err := ParseCertificates(data, o)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return all, nil
}

// ParseCertificates is [ReadCertificates] for a file's contents.
func ParseCertificates(data []byte, _ Options) (all Certificates, err error) {
	blocks, err := pemBlocks(data)
	if err != nil {
		return nil, err
	}
	defer wipeBlocks(blocks)
	if c, ok := parseCertificate(data); ok {
		all = append(all, c.der)
	}
	for _, b := range blocks {
		if !strings.HasSuffix(b.Type, "CERTIFICATE") {
			continue
		}
		c, ok := parseCertificate(b.Bytes)
		if !ok {
			return nil, invalid("certificate %d in the file is damaged: copy it again from its source", len(all)+1)
		}
		all = append(all, c.der)
	}
	if len(all) == 0 {
		return nil, errNoCertificate
	}
	return all, nil
}

var errNoCertificate = invalid("no certificate found: name the file that says BEGIN CERTIFICATE, or its DER form")

// ReadCertificate returns the DER of the leaf certificate in a file.
//
// Deprecated: it drops the chain. Use [ReadCertificates].
func ReadCertificate(path string) ([]byte, error) {
	all, err := ReadCertificates(path, Options{})
	if err != nil {
		return nil, err
	}
	issuers := map[string]bool{}
	for _, der := range all {
		if c, _ := parseCertificate(der); foldName(c.issuer) != foldName(c.subject) {
			issuers[foldName(c.issuer)] = true
		}
	}
	return all[max(0, slices.IndexFunc(all, func(der []byte) bool {
		c, _ := parseCertificate(der)
		return !issuers[foldName(c.subject)]
	}))], nil
}

// Certifies reports whether a DER certificate is for the key k.
func Certifies(der []byte, k op.Key) bool {
	c, ok := parseCertificate(der)
	return ok && c.certifies(k)
}

// CertifiedKey returns the public key in a DER certificate.
func CertifiedKey(der []byte) (op.Key, bool) {
	c, _ := parseCertificate(der)
	return ParsePublic(c.publicKey.whole)
}

// IssuerName returns the DER name of a certificate's issuer, or nil if it has signed itself.
func IssuerName(der []byte) []byte {
	c, _ := parseCertificate(der)
	if foldName(c.issuer) == foldName(c.subject) && c.mayBeSignedBy(c) {
		return nil
	}
	return c.issuer.whole
}

// ParsePublic reads a SubjectPublicKeyInfo in any of its encodings.
func ParsePublic(ber []byte) (op.Key, bool) { return parsePublic(first(ber).der()) }

// parsePublic reads a SubjectPublicKeyInfo.
func parsePublic(der []byte) (op.Key, bool) {
	info, ok := decode[publicKeyInfo](der)
	if !ok {
		return op.Key{}, false
	}
	if t, ok := seededType(info.Algorithm); ok {
		k := op.Key{Type: t, Bits: info.Key.BitLength, Public: [][]byte{info.Key.Bytes}}
		return k, t.Takes(k.Bits)
	}
	switch oid := info.Algorithm.Algorithm; {
	case oid.Equal(oidRSA), oid.Equal(oidRSAPSS):
		k, ok := decode[struct{ N, E *big.Int }](info.Key.Bytes)
		if !ok {
			return op.Key{}, false
		}
		key := op.Key{Type: op.KeyRSA, Bits: k.N.BitLen(), Public: parts(k.N, k.E)}
		if oid.Equal(oidRSA) {
			return key, true
		}
		key, err := restrict(key, info.Algorithm.Parameters.FullBytes)
		return key, err == nil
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
