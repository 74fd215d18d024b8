package proxytest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// A KeyKind is an algorithm and size for [NewIdentity].
type KeyKind string

// The kinds of key.
const (
	RSA2048 KeyKind = "rsa2048"
	RSA4096 KeyKind = "rsa4096"
	P256    KeyKind = "p256"
	P384    KeyKind = "p384"
	P521    KeyKind = "p521"
)

func (k KeyKind) generate() (crypto.Signer, error) {
	switch k {
	case RSA2048:
		return rsa.GenerateKey(rand.Reader, 2048)
	case RSA4096:
		return rsa.GenerateKey(rand.Reader, 4096)
	case P256:
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case P384:
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case P521:
		return ecdsa.GenerateKey(elliptic.P521(), rand.Reader)
	}
	return nil, fmt.Errorf("unknown kind of key %q", k)
}

// An Identity is a key with a self-signed certificate for localhost.
type Identity struct {
	Key         crypto.Signer
	Certificate *x509.Certificate
	CertFile    string
	// KeyFile is what a proxy is given as its key. For a named key, set it to a
	// reference file, or to nothing if the snippet names the key itself.
	KeyFile string
}

// NewIdentity makes a key and writes name.key and name.crt in dir.
func NewIdentity(dir, name string, kind KeyKind) (Identity, error) {
	key, err := kind.generate()
	if err != nil {
		return Identity{}, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Identity{}, err
	}
	id, err := Certify(dir, name, key)
	if err != nil {
		return Identity{}, err
	}
	id.KeyFile = filepath.Join(dir, name+".key")
	return id, writePEM(id.KeyFile, "PRIVATE KEY", der, 0o600)
}

// Certify writes name.crt in dir for a key that exists, such as one in the daemon.
func Certify(dir, name string, key crypto.Signer) (Identity, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		DNSNames:              []string{serverName},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return Identity{}, fmt.Errorf("certifying %s: %w", name, err)
	}
	id := Identity{Key: key, CertFile: filepath.Join(dir, name+".crt")}
	if id.Certificate, err = x509.ParseCertificate(der); err != nil {
		return Identity{}, err
	}
	return id, writePEM(id.CertFile, "CERTIFICATE", der, 0o644)
}

// TLS returns the identity as crypto/tls takes it.
func (id Identity) TLS() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{id.Certificate.Raw}, PrivateKey: id.Key, Leaf: id.Certificate}
}

func writePEM(path, kind string, der []byte, mode os.FileMode) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), mode)
}
