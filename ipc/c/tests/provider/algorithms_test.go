package provider

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// name imports NAME.key from the shell's folder, and writes NAME.ref and NAME.pub beside it.
func (sh shell) name(d *daemontest.Daemon, name string, flags ...string) {
	sh.t.Helper()
	path := filepath.Join(sh.dir, name)
	d.MustRun(sh.t, append([]string{"key", "import", name, path + ".key"}, flags...)...)
	sh.write(name+".ref", []byte(d.MustRun(sh.t, "key", "ref", name)))
	sh.stock().openssl("pkey -in %[1]s.key -pubout -out %[1]s.pub", name)
}

func TestEd25519(t *testing.T) { t.Parallel(); testEd25519(t, sanitized()) }

func testEd25519(t *testing.T, s stack) {
	d := newDaemon(t, "")
	sh := s.shell(t, d.Socket).with("P11ACCEL_FALLBACK=no", "P11ACCEL_OFFLOAD=all")
	sh.write("ed.key", daemontest.ZeroLedEd25519())
	sh.name(d, "ed")
	sh.write("message", message)
	want := sh.stock().openssl("pkeyutl -sign -rawin -inkey ed.key -in message")

	unpreferred := s.shell(t, d.Socket, withoutQuery)
	counts(t, d, "eddsasign", 2, func() {
		for _, got := range [][]byte{
			sh.openssl("pkeyutl -sign -rawin -inkey ed.key -in message"), // on the host
			sh.openssl("pkeyutl -sign -rawin -inkey ed.ref -in message"),
			unpreferred.openssl("pkeyutl -sign -rawin -inkey p11accel:ed -in %s/message", sh.dir),
		} {
			if !bytes.Equal(got, want) {
				t.Errorf("the signature is %x, want %x", got, want)
			}
		}
	})
	counts(t, d, "eddsasign", 6, func() { sh.drive("whole", "p11accel:ed", "ed.key") })
	sh.openssl("req -x509 -key ed.ref -subj /CN=localhost -out ed.crt")
	sh.stock().openssl("verify -check_ss_sig -CAfile ed.crt ed.crt")
	if got := sh.openssl("pkey -in p11accel:ed"); !bytes.Equal(got, sh.read("ed.ref")) {
		t.Errorf("the key is written as\n%s", got)
	}
	sh.write("long", noise(1<<20+1))
	sh.refuses("signs at most 1048576 bytes", "pkeyutl -sign -rawin -inkey ed.ref -in long")
	if s.prefix != "" {
		sh.refuses("only pure Ed25519", "pkeyutl -sign -rawin -inkey ed.ref -in message -pkeyopt instance:Ed25519ph")
		sh.refuses("only pure Ed25519", "pkeyutl -sign -rawin -inkey ed.ref -in message -pkeyopt instance:Ed25519ctx -pkeyopt context-string:a")
	}
}

// HAProxy signs in an ASYNC job, and TLS 1.2 takes Ed25519 too.
func TestProxiesWithEd25519(t *testing.T) {
	t.Parallel()
	d, dir := newDaemon(t, ""), t.TempDir()
	_, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	check(t, os.WriteFile(dir+"/key", must(x509.MarshalPKCS8PrivateKey(key)), 0o600))
	d.MustRun(t, "key", "import", "ed", dir+"/key")
	id := withReference(must(proxytest.Certify(dir, "ed", key)), "ed", dir+"/ref")
	for _, snippet := range snippets {
		t.Run(snippet, func(t *testing.T) { serves(t, d, start(t, options(snippet, d.Socket, id)).Client(), "eddsasign") })
	}
}

func TestRestrictedRSA(t *testing.T) { t.Parallel(); testRestrictedRSA(t, sanitized()) }

func testRestrictedRSA(t *testing.T, s stack) {
	d := newDaemon(t, "")
	sh := s.shell(t, d.Socket)
	sh.write("message", message)
	for name, options := range map[string]string{
		"free":  "",
		"bound": "-pkeyopt rsa_pss_keygen_md:sha384 -pkeyopt rsa_pss_keygen_mgf1_md:sha256 -pkeyopt rsa_pss_keygen_saltlen:30",
	} {
		sh.stock().openssl("genpkey -algorithm RSA-PSS -pkeyopt rsa_keygen_bits:1024 %s -out %s.key", options, name)
		sh.name(d, name)
		if got := sh.openssl("pkey -in p11accel:%s -pubout", name); !bytes.Equal(got, sh.read(name+".pub")) {
			t.Errorf("%s has lost its restriction:\n%s", name, got)
		}
		counts(t, d, "rsaprivate", 1, func() { sh.openssl("dgst -sha384 -sign %s.ref -out signature message", name) })
		sh.stock().openssl("dgst -sha384 -verify %s.pub -signature signature message", name)
	}
	sh.openssl("req -x509 -key p11accel:bound -subj /CN=localhost -out bound.crt")
	sh.stock().openssl("verify -check_ss_sig -CAfile bound.crt bound.crt")
	counts(t, d, "rsaprivate", 0, func() {
		sh.refuses("digest not allowed", "dgst -sha256 -sign bound.ref message")
		sh.refuses("padding", "dgst -sha256 -sign free.ref -sigopt rsa_padding_mode:pkcs1 message")
	})
}

func TestECDH(t *testing.T) { t.Parallel(); testECDH(t, sanitized()) }

func testECDH(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys()+fmt.Sprintf("  - {name: signer, file: %s, uses: [sign]}\n", keys()["p256"].KeyFile))
	sh := s.shell(t, d.Socket)
	sh.write("message", message)
	for name, digest := range map[string]string{"p256": "sha1", "p384": "sha384", "p521": "sha256"} {
		id := keys()[name]
		sh.stock().openssl("genpkey -algorithm EC -pkeyopt group:P-%s -out peer.key", name[1:])
		sh.stock().openssl("ec -in peer.key -pubout -conv_form compressed -out %s.peer", name)
		want := sh.stock().openssl("pkeyutl -derive -inkey %s -peerkey %s.peer", id.KeyFile, name)
		sh.stock().openssl("cms -encrypt -binary -aes256 -in message -out sealed -recip %s -keyopt ecdh_kdf_md:%s", id.CertFile, digest)
		counts(t, d, "ecdhderive", 2, func() {
			if got := sh.openssl("pkeyutl -derive -inkey p11accel:%[1]s -peerkey %[1]s.peer", name); !bytes.Equal(got, want) {
				t.Errorf("%s: the secret is %x, want %x", name, got, want)
			}
			if got := sh.openssl("cms -decrypt -in sealed -recip %s -inkey %s", id.CertFile, keys()[name+".ref"].KeyFile); !bytes.Equal(got, message) {
				t.Errorf("%s: CMS gave %q", name, got)
			}
		})
	}
	counts(t, d, "ecdhderive", 0, func() {
		sh.openssl("pkeyutl -derive -inkey %s -peerkey p256.peer", keys()["p256"].KeyFile)
		sh.refuses("decrypt", "pkeyutl -derive -inkey p11accel:signer -peerkey p256.peer")
		if sh.try("pkeyutl -derive -inkey p11accel:p256 -peerkey p384.peer").Code == 0 {
			t.Error("a peer on another curve was taken")
		}
	})
}

func TestOldOpenSSLSaysWhatTakesMLDSA(t *testing.T) {
	t.Parallel()
	d := newDaemon(t, namedKeys())
	d.MustRun(t, "key", "generate", "pq", "--type", "mldsa87")
	sh := plain().shell(t, d.Socket)
	sh.write("pq.ref", []byte(d.MustRun(t, "key", "ref", "pq")))
	listed := string(sh.openssl("storeutl p11accel:"))
	hasMLDSA := strings.Contains(string(sh.stock().openssl("list -signature-algorithms")), "ML-DSA-87")
	if !strings.Contains(listed, "p11accel:www") || strings.Contains(listed, "p11accel:pq") != hasMLDSA {
		t.Errorf("the store lists:\n%s", listed)
	}
	for _, key := range []string{"p11accel:pq", "pq.ref"} {
		result := sh.try("pkey -in %s -pubout", key)
		if result.Code == 0 != hasMLDSA || !hasMLDSA && !strings.Contains(result.Stderr, "use a program with OpenSSL 3.5 or later, the PKCS#11 module") {
			t.Errorf("%s: exit %d:\n%s", key, result.Code, result.Stderr)
		}
	}
}
