//go:build system

package packaging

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
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// An authority issues the sites' certificates. Its roots are all that clients trust.
type authority struct {
	key   crypto.Signer
	root  *x509.Certificate
	roots *x509.CertPool
}

func newAuthority(t *testing.T) *authority {
	a := &authority{key: newP256(t), roots: x509.NewCertPool()}
	a.root = &x509.Certificate{Subject: pkix.Name{CommonName: "root"}, IsCA: true, BasicConstraintsValid: true}
	a.root = a.sign(t, a.root, a.key)
	a.roots.AddCert(a.root)
	return a
}

func (a *authority) sign(t *testing.T, template *x509.Certificate, key crypto.Signer) *x509.Certificate {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, key.Public(), a.key)
	check(t, err)
	certificate, err := x509.ParseCertificate(der)
	check(t, err)
	return certificate
}

// issue returns a site's certificate and key as PEM.
func (a *authority) issue(t *testing.T, site string, key crypto.Signer) (certificate, private string) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	issued := a.sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: site}, DNSNames: []string{site}}, key)
	return armor("CERTIFICATE", issued.Raw), armor("PRIVATE KEY", der)
}

func armor(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func newP256(t *testing.T) crypto.Signer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	return key
}

func newRSA(t *testing.T) crypto.Signer {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	return key
}

// handshake makes a full one, with TLS 1.3 or 1.2 by turn, and returns the site's verified certificate.
func (h *host) handshake(port int, site string, turn int) (*x509.Certificate, error) {
	conn, err := h.Dial(port)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	client := tls.Client(conn, &tls.Config{
		ServerName: site, RootCAs: h.roots, MaxVersion: []uint16{tls.VersionTLS13, tls.VersionTLS12}[turn%2],
		CurvePreferences: []tls.CurveID{tls.X25519, tls.CurveP256},
	})
	if err := client.Handshake(); err != nil {
		return nil, fmt.Errorf("%s on port %d: %w", site, port, err)
	}
	return client.ConnectionState().PeerCertificates[0], nil
}

// underLoad does the work while clients make handshakes with each site on each port, of which none may fail.
func (h *host) underLoad(ports []int, sites []string, work func()) {
	h.t.Helper()
	var (
		clients       sync.WaitGroup
		stop          atomic.Bool
		tried, failed atomic.Int64
	)
	for _, port := range ports {
		for _, site := range sites {
			clients.Go(func() {
				for turn := 0; !stop.Load(); turn++ {
					if _, err := h.handshake(port, site, turn); err != nil && failed.Add(1) <= 3 {
						h.t.Error(err)
					}
					tried.Add(1)
					time.Sleep(15 * time.Millisecond) // the work needs a processor too
				}
			})
		}
	}
	defer func() {
		stop.Store(true)
		clients.Wait()
		h.t.Logf("%d of %d handshakes failed", failed.Load(), tried.Load())
	}()
	more := func() {
		enough := tried.Load() + 20
		h.await(func() error {
			if tried.Load() < enough {
				return fmt.Errorf("only %d handshakes were made", tried.Load())
			}
			return nil
		})
	}
	more()
	work()
	more()
}
