// Package ca keeps a small certificate authority in a folder, and issues the
// identities by which a pool's servers and clients know each other. Start at [Open].
//
//	ca.crt, ca.key
//	servers/NAME/{tls.crt,tls.key,ca.crt}
//	clients/NAME/{tls.crt,tls.key,ca.crt}
package ca

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/whole"
	"github.com/p11accel/p11accel/internal/regular"
)

// The files of an identity are named as cert-manager names them.
const (
	CertificateFile = "tls.crt"
	KeyFile         = "tls.key"
	TrustFile       = "ca.crt"
	authorityKey    = "ca.key"
)

const (
	authorityYears = 10
	// backdating lets a host whose clock is a little behind accept a new certificate.
	backdating = time.Hour
	maxFile    = 1 << 20
)

// An Authority is an open folder. Others wait for it until [Authority.Close].
type Authority struct {
	Certificate *x509.Certificate
	Made        bool // by this Open

	folder *os.File // holds the lock
	key    crypto.Signer
	trust  []byte // all of ca.crt, which may list a second CA while one replaces the other
}

// Open opens the CA in a folder. With create, it makes one if there is no trace of another.
func Open(dir string, create bool) (_ *Authority, err error) {
	if create {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	a := new(Authority)
	if a.folder, err = os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0); err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(a.folder.Fd()), unix.LOCK_EX)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("cannot lock %s: %w", dir, err)
	case slices.ContainsFunc([]string{TrustFile, authorityKey, Server.folder(), Client.folder()}, a.has):
		err = a.load()
	case create:
		err = a.create()
	default:
		err = fmt.Errorf("there is no CA in %s: make one by naming a --server or a --client", dir)
	}
	if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Close lets others open the folder.
func (a *Authority) Close() { a.folder.Close() }

func (a *Authority) path(name string) string { return filepath.Join(a.folder.Name(), name) }

func (a *Authority) has(name string) bool {
	_, err := os.Lstat(a.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (a *Authority) create() error {
	key, err := newKey()
	if err != nil {
		return err
	}
	now := time.Now()
	template := &x509.Certificate{
		// The random part tells this CA from its successor in an error message.
		Subject:               pkix.Name{CommonName: "p11accel CA " + rand.Text()[:8]},
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.AddDate(authorityYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	if err := writeKey(a.path(authorityKey), key); err != nil {
		return err
	}
	if err := writeCertificate(a.path(TrustFile), der); err != nil {
		return errors.Join(err, os.Remove(a.path(authorityKey))) // it has signed nothing
	}
	a.Made = true
	return a.load()
}

func (a *Authority) load() (err error) {
	const kept = "%w; a CA is never replaced, so restore the file, or make a new CA in another folder"
	if a.key, err = readKey(a.path(authorityKey)); err != nil {
		return fmt.Errorf(kept, err)
	}
	all, err := readCertificates(a.path(TrustFile))
	if err != nil {
		return fmt.Errorf(kept, err)
	}
	for _, c := range all {
		a.trust = append(a.trust, certificatePEM(c.Raw)...)
		if c.IsCA && certifies(c, a.key) {
			a.Certificate = c
		}
	}
	if a.Certificate == nil {
		return fmt.Errorf(kept, fmt.Errorf("%s has no CA certificate for the key in %s", a.path(TrustFile), authorityKey))
	}
	return nil
}

func newKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

func certifies(c *x509.Certificate, key crypto.Signer) bool {
	public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return ok && public.Equal(c.PublicKey)
}

func readKey(path string) (crypto.Signer, error) {
	text, err := regular.ReadFile(path, maxFile)
	if err != nil {
		return nil, err
	}
	defer clear(text)
	if block, _ := pem.Decode(text); block != nil {
		defer clear(block.Bytes)
		key, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	return nil, fmt.Errorf("%s is not an unencrypted PKCS #8 key", path)
}

func writeKey(path string, key crypto.Signer) error {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	defer clear(der)
	text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	defer clear(text)
	return whole.Write(path, text, whole.Mine(0o600))
}

// readCertificates returns at least one.
func readCertificates(path string) (all []*x509.Certificate, err error) {
	text, err := regular.ReadFile(path, maxFile)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		c, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s holds something that is not a certificate", path)
		}
		all = append(all, c)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	return all, nil
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func writeCertificate(path string, der []byte) error {
	return whole.Write(path, certificatePEM(der), whole.Mine(0o644))
}
