//go:build system

package pkcs11

import (
	"archive/zip"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// javaFiles installs the examples, and returns the option that makes the module the first provider.
func (h *host) javaFiles() string {
	h.snippet("java.cfg")
	return "-Djava.security.properties=" + h.snippet("java.security", "/etc/p11accel", h.Dir)
}

func TestSystemJavaAsFirstProvider(t *testing.T) {
	h := newHost(t, namedKeys)
	listener := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(filepath.Join(h.Dir, "rsa.crt"), filepath.Join(h.Dir, "rsa.key")))},
		CipherSuites: []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_128_CBC_SHA},
		ClientAuth:   tls.RequireAnyClientCert,
	}))
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.Copy(conn, conn) // Java checks what comes back
			conn.Close()
		}
	}()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	h.counts("rsaprivate", 5, func() {
		h.expect(h.run("java", "-XX:TieredStopAtLevel=1", h.javaFiles(), must(filepath.Abs("testdata/First.java")), port), "all agree")
	})
}

func TestSystemJavaTools(t *testing.T) {
	h := newHost(t, namedKeys)
	first := "-J" + h.javaFiles()
	var jar bytes.Buffer
	archive := zip.NewWriter(&jar)
	must(must(archive.Create("large")).Write(make([]byte, 1<<20)))
	check(t, archive.Close())
	check(t, h.WriteFile("app.jar", jar.Bytes()))

	h.counts("rsaprivate", 1, func() {
		h.expect(h.run("sh", h.snippet("jarsigner.sh", "/etc/p11accel", h.Dir), "app.jar", "www"), "www, PrivateKeyEntry", "jar signed")
	})
	store := []string{first, "-keystore", "NONE", "-storetype", "PKCS11", "-storepass", "none"}
	h.counts("ecdsasign", 1, func() { h.run("jarsigner", append(store, "app.jar", "ec")...) })
	h.expect(h.run("jarsigner", "-verify", "-verbose", "app.jar"), "jar verified", `Signed by "CN=rsa"`, `Signed by "CN=ec"`)

	block, _ := pem.Decode([]byte(h.run("keytool", append(store, "-certreq", "-alias", "www")...)))
	if block == nil {
		t.Fatal("keytool printed no request")
	}
	check(t, must(x509.ParseCertificateRequest(block.Bytes)).CheckSignature())

	// A key store of the program's own is opened with the module's digests and ciphers.
	own := []string{"-keystore", "own.p12", "-storepass", "throwaway"}
	h.run("keytool", append(own, first, "-genkeypair", "-keyalg", "EC", "-dname", "CN=own", "-alias", "own")...)
	h.expect(h.run("keytool", append(own, "-certreq", "-alias", "own")...), "CERTIFICATE REQUEST")
}

// Each configuration makes Java store its new key in another way: by import, by a copy, and by generating it on the token.
func TestSystemKeytoolGeneratesNamedKeys(t *testing.T) {
	h := newHost(t, "")
	first := "-J" + h.javaFiles()
	plain := must(os.ReadFile(filepath.Join(h.Dir, "java.cfg")))
	keytool := func(line string) string {
		return h.run("keytool", append(strings.Fields(line), first, "-J-XX:TieredStopAtLevel=1", "-keystore", "NONE", "-storetype", "PKCS11", "-storepass", "none")...)
	}
	for _, c := range []struct{ alias, algorithm, attribute string }{
		{"generated", "EC", "CKA_TOKEN = true"}, {"copied", "EC", "CKA_SENSITIVE = true"}, {"imported", "RSA", "CKA_SENSITIVE = false"},
	} {
		check(t, h.WriteFile("java.cfg", fmt.Appendf(slices.Clip(plain), "attributes(generate, CKO_PRIVATE_KEY, *) = {\n%s\n}\n", c.attribute)))
		keytool("-genkeypair -dname CN=" + c.alias + " -alias " + c.alias + " -keyalg " + c.algorithm)
	}
	h.expect(h.MustRun(t, "key", "list"), "copied", "imported", "key-")
	h.Kill()
	check(t, h.Restart(t.Context()))

	h.run("openssl", strings.Fields("req -x509 -key ec.key -subj /CN=root -out root.crt")...)
	for alias, statistic := range map[string]string{"generated": "ecdsasign", "copied": "ecdsasign", "imported": "rsaprivate"} {
		h.counts(statistic, 1, func() { keytool("-certreq -file request -alias " + alias) })
		h.run("openssl", strings.Fields("x509 -req -in request -CA root.crt -CAkey ec.key -out "+alias+".crt")...)
	}
	h.run("sh", "-c", "cat imported.crt root.crt >reply")
	keytool("-importcert -noprompt -file reply -alias imported")
	h.expect(keytool("-list -v -alias imported"), "Certificate chain length: 2", "Issuer: CN=root")
}

func TestSystemJavaBuildsChainsFromTheToken(t *testing.T) {
	h := newChainHost(t)
	listed := h.run("keytool", "-J"+h.javaFiles(), "-keystore", "NONE", "-storetype", "PKCS11", "-storepass", "none", "-list", "-rfc", "-alias", "combined")
	if !reflect.DeepEqual(certificatesIn(listed), h.chainOf("combined")) {
		t.Errorf("not the whole chain:\n%s", listed)
	}
	if all := h.run("keytool", "-J"+h.javaFiles(), "-keystore", "NONE", "-storetype", "PKCS11", "-storepass", "none", "-list"); strings.Contains(all, "trustedCertEntry") {
		t.Errorf("an issuer has become a trust anchor:\n%s", all)
	}
}

// Java's key store fails as a whole on one key of a type that it lacks, or on two that share an id.
func TestSystemJavaIsNotStoppedByOtherKeys(t *testing.T) {
	h := newHost(t, namedKeys)
	read := func() string {
		return h.run("java", "-XX:TieredStopAtLevel=1", h.javaFiles(), must(filepath.Abs("testdata/Managers.java")))
	}
	for name, algorithm := range map[string]string{"edwards": "ed25519", "restricted": "rsa-pss"} {
		h.run("openssl", "req", "-x509", "-newkey", algorithm, "-noenc", "-subj", "/CN="+name, "-keyout", name+".key", "-out", name+".crt")
		h.MustRun(t, "key", "import", name, filepath.Join(h.Dir, name+".key"), "--certificate", filepath.Join(h.Dir, name+".crt"))
	}
	h.expect(read(), "[ec, restricted, www] true")
	h.expect(h.run("pkcs11-tool", "--module", h.module, "--list-objects", "--type", "privkey"), "edwards")

	for _, twin := range []string{"a-twin", "z-twin"} {
		h.MustRun(t, "key", "import", twin, filepath.Join(h.Dir, "rsa.key"), "--uses", "decrypt")
	}
	h.expect(read(), "[ec, restricted, www] true")
}
