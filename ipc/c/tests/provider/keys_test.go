package provider

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"encoding/pem"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var message = []byte("a message to sign\n")

// forms are the three ways to give OpenSSL a key.
func forms(name string) []string {
	return []string{keys()[name].KeyFile, keys()[name+".ref"].KeyFile, "p11accel:" + name}
}

func TestRSA(t *testing.T) { t.Parallel(); testRSA(t, sanitized()) }

func testRSA(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys())
	sh := s.shell(t, d.Socket).with("P11ACCEL_FALLBACK=no")
	private := keys()["www"].Key.(*rsa.PrivateKey)
	public, digest := &private.PublicKey, sha256.Sum256(message)
	v15 := must(rsa.SignPKCS1v15(nil, private, crypto.SHA256, digest[:]))
	sh.write("message", message)
	sh.write("v15", must(rsa.EncryptPKCS1v15(rand.Reader, public, message))) //nolint:staticcheck // what is being tested
	sh.write("oaep", must(rsa.EncryptOAEP(sha512.New384(), rand.Reader, public, message, []byte{1, 2})))

	counts(t, d, "rsaprivate", 3*4, func() {
		for _, key := range forms("www") {
			if got := sh.openssl("dgst -sha256 -sign %s message", key); !bytes.Equal(got, v15) {
				t.Errorf("%s: the v1.5 signature is %x", key, got)
			}
			pss := sh.openssl("dgst -sha256 -sign %s -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:20 message", key)
			check(t, rsa.VerifyPSS(public, crypto.SHA256, digest[:], pss, &rsa.PSSOptions{SaltLength: 20}))
			for _, options := range []string{"v15", "oaep -pkeyopt rsa_padding_mode:oaep -pkeyopt rsa_oaep_md:sha384 -pkeyopt rsa_oaep_label:0102"} {
				if got := sh.openssl("pkeyutl -decrypt -inkey %s -in %s", key, options); !bytes.Equal(got, message) {
					t.Errorf("%s: -in %s gave %q", key, options, got)
				}
			}
		}
	})

	file := keys()["www"].KeyFile
	counts(t, d, "rsaprivate", 4, func() {
		for _, options := range []string{"rsa_pss_saltlen:max", "rsa_pss_saltlen:digest -sigopt rsa_mgf1_md:sha1"} {
			sh.openssl("dgst -sha3-256 -sign p11accel:www -sigopt rsa_padding_mode:pss -sigopt %s -out pss message", options)
			sh.stock().openssl("dgst -sha3-256 -prverify %s -sigopt rsa_padding_mode:pss -sigopt %s -signature pss message", file, options)
		}
		for _, command := range []string{"-sign -in message", "-decrypt -in v15 -pkeyopt rsa_padding_mode:none"} {
			if !bytes.Equal(sh.openssl("pkeyutl -inkey %s %s", file, command), sh.stock().openssl("pkeyutl -inkey %s %s", file, command)) {
				t.Errorf("pkeyutl %s differs from stock OpenSSL's", command)
			}
		}
	})
	sh.refuses("raw", "pkeyutl -decrypt -inkey p11accel:www -in v15 -pkeyopt rsa_padding_mode:none")
	sh.refuses("p11accel", "pkeyutl -decrypt -inkey p11accel:www -in v15 -pkeyopt rsa_padding_mode:oaep")
	sh.refuses("X9.31", "dgst -sha256 -sign p11accel:www -sigopt rsa_padding_mode:x931 message")
	sh.drive("premasters", "p11accel:www")
	sh.drive("premasters", file)
}

func TestECDSA(t *testing.T) { t.Parallel(); testECDSA(t, sanitized()) }

func testECDSA(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys())
	sh := s.shell(t, d.Socket).with("P11ACCEL_FALLBACK=no")
	digest := sha512.Sum384(message)
	sh.write("message", message)
	sh.stock().openssl("ec -in %s -conv_form compressed -out compressed", keys()["p256"].KeyFile)

	counts(t, d, "ecdsasign", 8, func() {
		for name, list := range map[string][]string{"p256": append(forms("p256"), "compressed"), "p384": forms("p384")[:2], "p521": forms("p521")[:2]} {
			for _, key := range list {
				if !ecdsa.VerifyASN1(keys()[name].Key.Public().(*ecdsa.PublicKey), digest[:], sh.openssl("dgst -sha384 -sign %s message", key)) {
					t.Errorf("%s: bad signature", key)
				}
			}
		}
	})
}

func TestNamedKeys(t *testing.T) { t.Parallel(); testNamedKeys(t, sanitized()) }

// Named keys need no property query, and no class in P11ACCEL_OFFLOAD.
func testNamedKeys(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys())
	sh := s.shell(t, d.Socket, withoutQuery).with("P11ACCEL_OFFLOAD=none")
	for _, name := range []string{"www", "p521"} {
		sh.write("ref", []byte(d.MustRun(t, "key", "ref", name)))
		for _, key := range []string{"ref", "p11accel:" + name} {
			request := must(x509.ParseCertificateRequest(sh.openssl("req -new -subj /CN=x -key %s -outform der", key)))
			check(t, request.CheckSignature())
			if !bytes.Equal(request.RawSubjectPublicKeyInfo, spki(keys()[name].Key)) {
				t.Errorf("%s: the request has another public key", key)
			}
			testWriting(t, sh, name, key)
		}
	}
	if !bytes.Equal(sh.openssl("pkey -pubin -in p11accel:p256 -outform der"), spki(keys()["p256"].Key)) {
		t.Error("the store gave another public key")
	}
	if !bytes.Equal(sh.openssl("x509 -in p11accel:www -outform der"), keys()["www"].Certificate.Raw) {
		t.Error("the store gave another certificate")
	}

	// Proxies take a key and its certificate from one file, in either order.
	certificate, reference := sh.openssl("x509 -in %s", keys()["p521"].CertFile), sh.read("ref")
	for _, both := range [][][]byte{{certificate, reference}, {reference, certificate}} {
		sh.write("both", bytes.ReplaceAll(bytes.Join(both, []byte("a comment\n")), []byte("\n"), []byte("\r\n")))
		sh.openssl("x509 -in both -key both -noout")
	}
}

// testWriting checks each way to write a named key out. The file "ref" has its reference.
func testWriting(t *testing.T, sh shell, name, key string) {
	t.Helper()
	reference := sh.read("ref")
	if got := sh.openssl("pkey -in %s", key); !bytes.Equal(got, reference) {
		t.Errorf("%s: writing the key gave %s", key, got)
	}
	block, _ := pem.Decode(reference)
	sh.openssl("pkey -in %s -outform der -out der", key)
	if !bytes.Equal(sh.read("der"), block.Bytes) || !bytes.Equal(sh.openssl("pkey -in der"), reference) {
		t.Errorf("%s: the reference does not come back from its DER", key)
	}
	heading, text, _ := bytes.Cut(sh.openssl("pkey -in %s -text -noout", key), []byte("\n"))
	if !bytes.Contains(heading, []byte("p11accel:"+name)) || !bytes.Equal(text, sh.stock().openssl("pkey -in %s -text_pub -noout", keys()[name].KeyFile)) {
		t.Errorf("%s: its text is %s\n%s", key, heading, text)
	}
	sh.refuses("leave out the cipher", "pkey -in %s -aes256 -passout pass:secret", key)
}

func TestStoreLists(t *testing.T) { t.Parallel(); testStoreLists(t, sanitized()) }

func testStoreLists(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys()+"  - {name: bare, file: "+keys()["other"].KeyFile+"}\n")
	d.MustRun(t, "key", "generate", "secret", "--type", "aes")
	sh := s.shell(t, d.Socket)
	names := regexp.MustCompile(`Name: p11accel:(\S+)`)
	for options, want := range map[string]string{"": "bare p256 p384 p521 www", "-certs": "p256 p384 p521 www"} {
		var got []string
		for _, match := range names.FindAllSubmatch(sh.openssl("storeutl %s p11accel:", options), -1) {
			got = append(got, string(match[1]))
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("storeutl %s lists %v, want %s", options, got, want)
		}
	}
	if all := sh.openssl("storeutl -r -keys p11accel:"); bytes.Count(all, []byte("BEGIN P11ACCEL KEY")) != 5 {
		t.Errorf("storeutl -r gave:\n%s", all)
	}
	if result := sh.try("pkey -in p11accel:"); result.Code == 0 {
		t.Errorf("an empty name stood for a key: %s", result.Stdout)
	}
	sh.refuses("never leaves the daemon", "rsa -in p11accel:www -outform msblob")
}

func TestBadPadding(t *testing.T) { t.Parallel(); testBadPadding(t, sanitized()) }

// A PEM key gets OpenSSL's own answer, and a named key or fallback = no the daemon's substitute.
func testBadPadding(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys())
	sh, file := s.shell(t, d.Socket), keys()["www"].KeyFile
	sh.write("bad", bytes.Repeat([]byte{1}, 256))
	const decrypt = "pkeyutl -decrypt -in bad -inkey %s"

	counts(t, d, "rsaprivate", 1, func() {
		if got, want := sh.try(decrypt, file), sh.stock().try(decrypt, file); got.Code != want.Code || got.Stdout != want.Stdout {
			t.Errorf("a PEM key gave %+v, want %+v", got, want)
		}
	})
	strict := sh.with("P11ACCEL_FALLBACK=no")
	if !bytes.Equal(sh.openssl(decrypt, "p11accel:www"), strict.openssl(decrypt, file)) {
		t.Error("a named key and fallback = no give different substitutes")
	}
	if s.prefix != "" {
		const explicit = decrypt + " -pkeyopt rsa_pkcs1_implicit_rejection:0"
		strict.refuses("padding check failed", explicit, file)
		sh.refuses("always answers bad padding with a substitute", explicit, "p11accel:www")
	}
}

func TestBadKeys(t *testing.T) { t.Parallel(); testBadKeys(t, sanitized()) }

func testBadKeys(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys())
	sh := s.shell(t, d.Socket)
	good := string(sh.read("../www.ref"))
	block, _ := pem.Decode([]byte(good))
	altered := func(change func(der []byte) []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: change(bytes.Clone(block.Bytes))}))
	}
	reference := func(name, key string) string {
		withReference(keys()[key], name, filepath.Join(sh.dir, "ref"))
		return string(sh.read("ref"))
	}

	for want, content := range map[string]string{
		`"absent"`:                reference("absent", "www"),
		`"www" has changed`:       reference("www", "other"),
		`"p256" has changed`:      reference("p256", "www"),
		"version 2":               altered(func(der []byte) []byte { der[6] = 2; return der }),
		"its length is wrong":     altered(func(der []byte) []byte { return der[:len(der)-9] }),
		"it has no key name":      altered(func(der []byte) []byte { der[10] = 0; return der }),
		"it is too long":          altered(func(der []byte) []byte { return bytes.Repeat(der, 30) }),
		"it is empty":             altered(func([]byte) []byte { return nil }),
		"it is not base64":        strings.Replace(good, "M", "*", 1),
		"its END line is missing": good[:len(good)/2],
	} {
		sh.write("ref", []byte(content))
		sh.refuses(want, "pkey -in ref -pubout")
	}
	sh.refuses(`"absent"`, "pkey -in p11accel:absent -pubout")
}

func TestKeysInOneProcess(t *testing.T) { t.Parallel(); testKeysInOneProcess(t, sanitized()) }

func testKeysInOneProcess(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys())
	sh := s.shell(t, d.Socket).with("P11ACCEL_FALLBACK=no")
	counts(t, d, "ecdsasign", 3*(20+8*10), func() {
		for _, key := range forms("p256") {
			sh.drive("churn", key, "20")
			sh.drive("threads", key, "10")
		}
	})
}

func TestJobsPause(t *testing.T) { t.Parallel(); testJobsPause(t, plain()) }

func testJobsPause(t *testing.T, s stack) {
	d := newDaemon(t, namedKeys())
	sh := s.shell(t, d.Socket).with("P11ACCEL_FALLBACK=no")
	counts(t, d, "rsaprivate", 3*48, func() {
		for _, key := range forms("www") {
			sh.drive("jobs", key, "48")
		}
	})
}
