package keyfile

import (
	"cmp"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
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
func ParseCertificates(data []byte, o Options) (Certificates, error) {
	blocks, err := pemBlocks(data)
	if err == nil && len(blocks) == 0 {
		blocks, err = bareBlocks(data)
	}
	if err != nil {
		return nil, err
	}
	defer wipeBlocks(blocks)
	u := unlocker{path: o.PassphraseFile}
	defer u.wipe()
	all, err := u.certificates(blocks)
	if err == nil && len(all) == 0 {
		err = cmp.Or(foreign(data), invalid("no certificate found: name the file that says BEGIN CERTIFICATE, or its DER, PKCS#7 or PKCS#12 form"))
	}
	return all, err
}

// certificates goes by each block's contents: Microsoft's CA labels PKCS#7 as a certificate.
func (u *unlocker) certificates(blocks []*pem.Block) (all Certificates, err error) {
	for _, block := range blocks {
		e, before := first(block.Bytes), len(all)
		switch {
		case isPKCS12(e):
			var b bundle
			err := u.readBundle(&b, e)
			if b.wipe(); err != nil || b.flaw != nil {
				return nil, cmp.Or(err, b.flaw)
			}
			all = append(all, b.certificates...)
		case e.at(0).oid() == oidSignedData && e.at(1, 0, 3).tag == tagFirst:
			all = appendCertificates(all, e.at(1, 0, 3).content)
		default:
			all = appendCertificates(all, block.Bytes)
		}
		if len(all) == before && strings.HasSuffix(block.Type, "CERTIFICATE") {
			return nil, damagedCertificate(before)
		}
	}
	return all, nil
}

// appendCertificates adds those that follow one another at the start of data.
func appendCertificates(all Certificates, data []byte) Certificates {
	for c, ok := parseCertificate(data); ok; c, ok = parseCertificate(data) {
		all, data = append(all, c.der), data[len(first(data).whole):]
	}
	return all
}

func damagedCertificate(after int) error {
	return invalid("certificate %d in the file is damaged: copy it again from its source", after+1)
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
