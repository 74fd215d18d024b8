package pkcs11

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

const namedKeys = `
keys:
  - {name: www, file: rsa.key, certificate: rsa.crt}
  - {name: ec, file: ec.key, certificate: ec.crt}
`

// A host is a daemon with the keys www and ec, and what is needed to use them.
type host struct {
	*daemontest.Daemon
	t      *testing.T
	module string
	rsa    *rsa.PrivateKey
	ec     *ecdsa.PrivateKey
	roots  *x509.CertPool
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHost(t *testing.T, config string, env ...string) *host {
	h := &host{
		t: t, module: filepath.Join(must(daemontest.Make("lib-pkcs11")), "lib/pkcs11/p11accel.so"), roots: x509.NewCertPool(),
		rsa: must(rsa.GenerateKey(rand.Reader, 2048)), ec: must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader)),
	}
	files := map[string][]byte{}
	for name, key := range map[string]crypto.Signer{"rsa": h.rsa, "ec": h.ec} {
		template := &x509.Certificate{
			SerialNumber: big.NewInt(0x8001), Subject: pkix.Name{CommonName: name}, DNSNames: []string{"localhost"},
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		}
		der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
		h.roots.AddCert(must(x509.ParseCertificate(der)))
		files[name+".crt"] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
		files[name+".key"] = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	}
	h.Daemon = daemontest.New(t, daemontest.Options{Config: config, Files: files, Env: env})
	return h
}

func (h *host) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(h.t.Context(), name, args...)
	cmd.Env, cmd.Dir = append(h.Environ(), "HOME="+h.Dir), h.Dir
	return cmd
}

// run returns all that a program printed.
func (h *host) run(name string, args ...string) string {
	h.t.Helper()
	result := daemontest.Run(h.command(name, args...))
	check(h.t, result.Err)
	return result.Stdout + result.Stderr
}

// snippet copies an example from configs/pkcs11, aimed at the module under test.
func (h *host) snippet(name string, replacements ...string) string {
	text := must(os.ReadFile(filepath.Join(must(daemontest.Root()), "configs/pkcs11", name)))
	replacer := strings.NewReplacer(append(replacements, "/usr/local/lib/pkcs11/p11accel.so", h.module)...)
	check(h.t, h.WriteFile(name, []byte(replacer.Replace(string(text)))))
	return filepath.Join(h.Dir, name)
}

// counts fails the test unless work raises a tally by at least so much.
func (h *host) counts(statistic string, least uint64, work func()) {
	h.t.Helper()
	before := h.MustTally(h.t, "cpu", statistic)
	work()
	if rise := h.MustTally(h.t, "cpu", statistic) - before; rise < least {
		h.t.Errorf("%s rose by %d, want at least %d", statistic, rise, least)
	}
}

func (h *host) expect(output string, wanted ...string) {
	h.t.Helper()
	for _, want := range wanted {
		if !strings.Contains(output, want) {
			h.t.Errorf("no %q in:\n%s", want, output)
		}
	}
}
