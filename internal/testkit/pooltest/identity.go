// Package pooltest makes identities, and pools of real daemons on loopback, for
// tests, benchmarks and the demo. Start at [NewCA], then [Start] or in a test [New].
package pooltest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/p11accel/p11accel/ipc/remote/mtls"
)

// A CA issues identities. Its methods panic only if the standard library cannot make a P-256 certificate.
type CA struct {
	PEM []byte

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// An Identity is the three files of one host, as PEM.
type Identity struct{ Certificate, Key, CA []byte }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// NewCA returns a CA that is valid for a year either way.
func NewCA() *CA {
	key, now := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), time.Now()
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "test CA " + rand.Text()[:6]}, NotBefore: now.AddDate(-1, 0, 0), NotAfter: now.AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return &CA{PEM: encode("CERTIFICATE", der), certificate: must(x509.ParseCertificate(der)), key: key}
}

// Issue returns an identity for either end, valid for a day. A name is a DNS name, an IP address or a URI.
func (ca *CA) Issue(names ...string) Identity {
	return ca.IssueBetween(time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour), names...)
}

// IssueBetween is [CA.Issue] for any span of time.
func (ca *CA) IssueBetween(from, until time.Time, names ...string) Identity {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "test host"}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}
	for _, name := range names {
		switch ip := net.ParseIP(name); {
		case ip != nil:
			template.IPAddresses = append(template.IPAddresses, ip)
		case strings.Contains(name, "://"):
			template.URIs = append(template.URIs, must(url.Parse(name)))
		default:
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return Identity{
		Certificate: encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, ca.certificate, key.Public(), ca.key))),
		Key:         encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
		CA:          ca.PEM,
	}
}

// Files returns the identity under the names that this package's settings use.
func (id Identity) Files() map[string][]byte {
	return map[string][]byte{"tls.crt": id.Certificate, "tls.key": id.Key, "ca.crt": id.CA}
}

// Write replaces the files in a folder one by one, each in one step.
func (id Identity) Write(dir string) (files mtls.Files, err error) {
	for name, content := range id.Files() {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.WriteFile(path+".new", content, 0o600), os.Rename(path+".new", path))
	}
	return mtls.Files{Certificate: filepath.Join(dir, "tls.crt"), Key: filepath.Join(dir, "tls.key"), CA: filepath.Join(dir, "ca.crt")}, err
}

// TLS returns the identity for crypto/tls, at either end.
func (id Identity) TLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(id.CA)
	return &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(id.Certificate, id.Key))},
		RootCAs: roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert, NextProtos: []string{"h2"}}
}
