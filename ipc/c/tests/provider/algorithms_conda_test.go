//go:build conda

package provider

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func TestCondaNewKeys(t *testing.T) {
	dir := conda(t)
	for name, s := range map[string]stack{
		"3.5, built for the system": {prefix: filepath.Join(dir, "openssl35"), lib: plain().lib},
		"4.0, built for the system": {prefix: filepath.Join(dir, "openssl4"), lib: plain().lib},
		"4.0, built for 4.0":        {prefix: filepath.Join(dir, "openssl4"), lib: filepath.Join(dir, "build", "lib")},
	} {
		for suite, test := range map[string]func(*testing.T, stack){
			"Ed25519": testEd25519, "ML-DSA": testMLDSA, "RSA-PSS": testRestrictedRSA, "ECDH": testECDH, "the host": testNewKeysOnTheHost,
		} {
			t.Run(name+"/"+suite, func(t *testing.T) { t.Parallel(); test(t, s) })
		}
	}
}

func testMLDSA(t *testing.T, s stack) {
	d := newDaemon(t, "")
	sh := s.shell(t, d.Socket).with("P11ACCEL_FALLBACK=no")
	sh.write("message", message)
	for name, seed := range daemontest.ZeroLedMLDSASeeds {
		sh.stock().openssl("genpkey -algorithm %[1]s -pkeyopt hexseed:%s -out %[1]s.key", name, seed)
		if text := sh.stock().openssl("pkey -in %s.key -text_pub -noout", name); !bytes.Contains(text, []byte("pub:\n    00:")) {
			t.Fatalf("the public key does not begin with a zero:\n%.100s", text)
		}
		sh.name(d, name)
		counts(t, d, "mldsasign", 14, func() { sh.drive("whole", name+".ref", name+".key") })
		if got := sh.openssl("pkey -in p11accel:%s", name); !bytes.Equal(got, sh.read(name+".ref")) {
			t.Errorf("the key is written as\n%s", got)
		}
	}
	counts(t, d, "mldsasign", 3, func() {
		sh.openssl("req -x509 -key p11accel:ML-DSA-65 -subj /CN=localhost -out pq.crt")
		sh.openssl("cms -sign -md sha512 -nodetach -binary -in message -signer pq.crt -inkey ML-DSA-65.ref -out signed")
		s.shell(t, d.Socket, withoutQuery).openssl("pkeyutl -sign -inkey p11accel:ML-DSA-65 -in %[1]s/message -out %[1]s/signature -pkeyopt context-string:a", sh.dir)
	})
	sh.stock().openssl("cms -verify -in signed -CAfile pq.crt -check_ss_sig")
	sh.stock().openssl("pkeyutl -verify -pubin -inkey ML-DSA-65.pub -in message -sigfile signature -pkeyopt context-string:a")
	sh.refuses("randomness", "pkeyutl -sign -inkey ML-DSA-65.ref -in message -pkeyopt hextest-entropy:%s", strings.Repeat("01", 32))
}

// A program's own keys of the new types, and what it offers in TLS, are as without the provider.
func testNewKeysOnTheHost(t *testing.T, s stack) {
	d := newDaemon(t, "")
	sh := s.shell(t, d.Socket).with("P11ACCEL_OFFLOAD=rsa,ec,public")
	sh.write("message", message)
	sh.write("ed.key", daemontest.ZeroLedEd25519())
	generate := "genpkey -algorithm ML-DSA-44 -pkeyopt hexseed:" + daemontest.ZeroLedMLDSASeeds["ML-DSA-44"]
	sh.write("pq.key", sh.openssl("%s", generate))
	for _, command := range []string{
		generate, generate + " -provparam ml-dsa.output_formats=priv-only", "pkey -in pq.key -text -check", "pkey -in ed.key -text -check",
		"pkeyutl -sign -inkey pq.key -in message -pkeyopt deterministic:1 -pkeyopt context-string:a",
		"pkeyutl -sign -inkey ed.key -in message -rawin -pkeyopt instance:Ed25519ph -pkeyopt context-string:a",
	} {
		if got, want := sh.openssl("%s", command), sh.stock().openssl("%s", command); !bytes.Equal(got, want) {
			t.Errorf("%s gave\n%.500q, want\n%.500q", command, got, want)
		}
	}
	if got, want := sh.clientHello(), sh.stock().clientHello(); got != want {
		t.Errorf("a client offers\n%s, want\n%s", got, want)
	}
	if all := tallies(t, d); all["mldsasign"]+all["eddsasign"]+all["mldsaverify"]+all["eddsaverify"] != 0 {
		t.Errorf("the daemon did some of it: %v", all)
	}
}

// clientHello returns the signature schemes and groups that s_client offers.
func (sh shell) clientHello() string {
	offered := make(chan string, 1)
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		offered <- fmt.Sprint(hello.SignatureSchemes, hello.SupportedCurves)
		return nil, errors.New("enough")
	}}))
	go func() {
		defer close(offered)
		if conn, err := listener.Accept(); err == nil {
			_ = conn.(*tls.Conn).HandshakeContext(sh.t.Context()) // it is refused above
			conn.Close()
		}
	}()
	result := sh.try("s_client -connect %s", listener.Addr())
	listener.Close()
	hello, sent := <-offered
	if !sent {
		sh.t.Fatalf("no hello: %v", result.Err)
	}
	return hello
}

func TestCondaNginxWithNewKeys(t *testing.T) {
	dir := conda(t)
	d := newDaemon(t, "")
	sh := stack{prefix: filepath.Join(dir, "openssl35"), lib: plain().lib}.shell(t, d.Socket)
	for _, c := range []struct{ name, statistic, signature string }{
		{"ed25519", "eddsasign", "ed25519"}, {"mldsa44", "mldsasign", "mldsa44"}, {"mldsa65", "mldsasign", "mldsa65"},
		{"mldsa87", "mldsasign", "mldsa87"}, {"pss", "rsaprivate", "rsa_pss_pss_sha256"},
	} {
		if c.name == "pss" {
			sh.stock().openssl("genpkey -algorithm RSA-PSS -pkeyopt rsa_pss_keygen_md:sha256 -pkeyopt rsa_pss_keygen_mgf1_md:sha256 -out pss.key")
			sh.name(d, "pss")
		} else {
			d.MustRun(t, "key", "generate", c.name, "--type", c.name)
			sh.write(c.name+".ref", []byte(d.MustRun(t, "key", "ref", c.name)))
		}
		sh.openssl("req -x509 -key p11accel:%[1]s -subj /CN=localhost -out %[1]s.crt", c.name)
		id := proxytest.Identity{CertFile: filepath.Join(sh.dir, c.name+".crt"), KeyFile: filepath.Join(sh.dir, c.name+".ref")}
		byFile := options("nginx-provider.conf", d.Socket, id)
		id.KeyFile = ""
		byURI := options("nginx-provider-store.conf", d.Socket, id)
		byURI.Edit = func(conf string) string { return strings.ReplaceAll(conf, "p11accel:www", "p11accel:"+c.name) }
		for _, o := range []proxytest.Options{byFile, byURI} {
			t.Run(c.name+"/"+o.Snippet, func(t *testing.T) {
				o.Binary = filepath.Join(dir, "nginx", "sbin", "nginx")
				addr := start(t, o).Addr
				counts(t, d, c.statistic, 1, func() {
					said := sh.stock().openssl("s_client -tls1_3 -connect %s -CAfile %s.crt -verify_return_error -verify_hostname localhost", addr, c.name)
					if !regexp.MustCompile(`(?s)Peer signature type: ` + c.signature + `\n.*Verification: OK.*TLSv1.3`).Match(said) {
						t.Errorf("the client said:\n%s", said)
					}
				})
			})
		}
	}
}
