package keyfile

import (
	"crypto/ed25519"
	"crypto/rand"
	_ "crypto/sha1" // registers a hash that a key's rule may name
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"

	"github.com/p11accel/p11accel/engine/op"
)

// request is PKCS#10 (RFC 2986).
type request struct {
	Body struct {
		Version                     int
		Subject, Public, Attributes asn1.RawValue
	}
	Algorithm pkix.AlgorithmIdentifier
	Signature asn1.BitString
}

// CertificateRequest returns a DER request for a key that is made from a seed or
// restricted to PSS, most of which crypto/x509 cannot name. sign runs a request on that key.
func CertificateRequest(template *x509.CertificateRequest, k op.Key, sign func(op.Request) ([]byte, error)) ([]byte, error) {
	// crypto/x509 encodes the names, for a stand-in key.
	draft, err := x509.CreateCertificateRequest(rand.Reader, template, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err != nil {
		return nil, err
	}
	var made request
	if _, err := asn1.Unmarshal(draft, &made); err != nil {
		return nil, err
	}
	if made.Body.Public.FullBytes, err = SPKI(k); err != nil {
		return nil, err
	}
	var r op.Request
	if rule, restricted := k.PSS(); restricted {
		r = rule.Request()
		h := r.Hash.New()
		h.Write(encode(made.Body))
		made.Algorithm, r.Input = pssAlgorithm(r.Hash, r.MGFHash, r.Size), h.Sum(nil)
	} else {
		made.Algorithm, r = seededAlgorithm(k.Type), op.Request{Algorithm: k.Type.Algorithm(), Verb: op.Sign, Input: encode(made.Body)}
	}
	signature, err := sign(r)
	if err != nil {
		return nil, err
	}
	made.Signature = asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}
	return asn1.Marshal(made)
}
