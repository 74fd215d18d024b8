package keyfile

import (
	"bytes"
	"encoding/asn1"
	"encoding/hex"
	"encoding/pem"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/p11accel/p11accel/engine/op"
)

// openssl runs in the test's folder, and returns what it printed.
func openssl(t *testing.T, args string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("openssl", strings.Fields(args)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("openssl %s: %v\n%s", args, err, &stderr)
	}
	return out
}

func save(t *testing.T, name string, content []byte) string {
	t.Helper()
	if err := os.WriteFile(name, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func mustParse(t *testing.T, data []byte, o Options) op.Key {
	t.Helper()
	key, err := Parse(data, o)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func parsesTo(t *testing.T, what string, data []byte, o Options, want op.Key) {
	t.Helper()
	if got, err := Parse(data, o); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, %v; want the same %v", what, got, err, want)
	}
}

const newRSA = "genrsa 1024"

func TestEveryFormOfEveryKindOfKey(t *testing.T) {
	t.Chdir(t.TempDir())
	o := Options{PassphraseFile: save(t, "pass", []byte("two words\n"))}
	openssl(t, "dsaparam -out dsa.params 1024")
	for generate, want := range map[string]string{
		newRSA:                  "RSA-1024",
		"genrsa 512":            "RSA-512",
		"genrsa -primes 3 1024": "RSA-1024",
		"genpkey -algorithm rsa -pkeyopt bits:1024 -pkeyopt e:4294967297": "RSA-1024",
		"ecparam -genkey -name prime256v1":                                "P-256",
		"genpkey -algorithm ec -pkeyopt group:P-384":                      "P-384",
		"genpkey -algorithm ec -pkeyopt group:P-521":                      "P-521",
		"gendsa dsa.params":                                               "DSA-1024",
		"genpkey -algorithm dh -pkeyopt group:ffdhe2048":                  "DH-2048",
		"genpkey -algorithm dhx -pkeyopt dh_rfc5114:2":                    "DH-2048",
	} {
		key, err := Read(save(t, "key", openssl(t, generate)), Options{})
		if err != nil || key.String() != want {
			t.Errorf("%s: got %v, %v", generate, key, err)
			continue
		}
		forms := []string{"pkcs8 -topk8 -nocrypt -outform der", "pkcs8 -topk8 -passout file:pass", "pkcs8 -topk8 -passout file:pass -outform der"}
		var wantSPKI []byte
		if key.Type != op.KeyDH {
			forms = append(forms, "pkey -traditional", "pkey -outform der", "pkey -traditional -aes128 -passout file:pass")
			wantSPKI = openssl(t, "pkey -in key -pubout -outform der")
		}
		for _, form := range forms {
			parsesTo(t, generate+", "+form, openssl(t, form+" -in key"), o, key)
		}
		if spki, err := SPKI(key); err != nil || !bytes.Equal(spki, wantSPKI) {
			t.Errorf("%s: the public key is not OpenSSL's: %v", generate, err)
		}
		written, err := Marshal(key)
		if err != nil {
			t.Fatal(err)
		}
		parsesTo(t, generate+", written", written, Options{}, key)
		parsesTo(t, generate+", written and read by OpenSSL", openssl(t, "pkey -in "+save(t, "written", written)), Options{}, key)
		if key.Type == op.KeyRSA {
			openssl(t, "pkey -check -noout -in written")
		}
	}
}

func TestEncryption(t *testing.T) {
	t.Chdir(t.TempDir())
	key := mustParse(t, openssl(t, "pkey -in "+save(t, "key", openssl(t, newRSA))), Options{})
	save(t, "pass", []byte("café \n"))
	for _, form := range []string{
		"pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1", "pkcs8 -topk8 -v2 aes128 -v2prf hmacWithSHA224",
		"pkcs8 -topk8 -v2 aes192 -v2prf hmacWithSHA384", "pkcs8 -topk8 -v2 aes256 -v2prf hmacWithSHA512",
		"rsa -traditional -des3", "rsa -traditional -aes256",
	} {
		encrypted := openssl(t, form+" -in key -passout file:pass")
		for _, passphrase := range []string{"café ", "café \r\n", "\uFEFFcafé \nsecond line\n"} {
			parsesTo(t, form, encrypted, Options{PassphraseFile: save(t, "given", []byte(passphrase))}, key)
		}
		refuses(t, encrypted, Options{}, "passphrase_file")
		refuses(t, encrypted, Options{PassphraseFile: save(t, "given", []byte("café"))}, "does not decrypt")
		refuses(t, encrypted, Options{PassphraseFile: "absent"}, "absent")
	}
	o := Options{PassphraseFile: save(t, "pass", []byte("windows\r\n"))}
	parsesTo(t, "the CR that OpenSSL keeps", openssl(t, "pkcs8 -topk8 -in key -passout file:pass"), o, key)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Chdir(t.TempDir())
	plain := string(openssl(t, newRSA))
	key := mustParse(t, []byte(plain), Options{})
	cert := string(openssl(t, "req -x509 -subj /CN=a -key "+save(t, "key", []byte(plain))))
	o := Options{PassphraseFile: save(t, "pass", []byte("words"))}
	for _, text := range []string{plain, string(openssl(t, "rsa -traditional -aes128 -passout file:pass -in key"))} {
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		for name, content := range map[string]string{
			"BOM":         "\uFEFF" + text,
			"UTF-16":      utf16,
			"CRLF":        strings.ReplaceAll(text, "\n", "\r\n"),
			"CR":          strings.ReplaceAll(text, "\n", "\r"),
			"indented":    "key: |\n  " + strings.ReplaceAll(text, "\n", " \n  "),
			"JSON":        `{"key": "` + strings.ReplaceAll(text, "\n", `\n`) + `"}`,
			"after text":  "Bag Attributes\n    friendlyName: caf\xe9\n" + text,
			"bundled":     cert + text + cert,
			"run on":      strings.TrimSpace(cert) + strings.TrimSpace(text) + cert,
			"given twice": text + text,
		} {
			parsesTo(t, name, []byte(content), o, key)
		}
	}
	parsesTo(t, "one line", []byte(strings.ReplaceAll(plain, "\n", " ")), o, key)
	parsesTo(t, "wrong markers", []byte(strings.ReplaceAll(plain, "PRIVATE KEY", "RSA PRIVATE KEY")), o, key)
}

func refuses(t *testing.T, data []byte, o Options, want string) {
	t.Helper()
	_, err := Parse(data, o)
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
		return
	}
	for line := range strings.Lines(string(data)) {
		if len(line) > 60 && strings.Contains(err.Error(), line[20:32]) {
			t.Errorf("the error quotes the file: %v", err)
		}
	}
}

func TestWhatIsNotAKeyIsNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	plain := openssl(t, newRSA)
	save(t, "cert", openssl(t, "req -x509 -subj /CN=a -key "+save(t, "key", plain)))
	for args, want := range map[string]string{
		"x509 -in cert":                                "is a certificate,",
		"x509 -in cert -outform der":                   "is a certificate,",
		"req -new -subj /CN=a -key key":                "is a certificate request",
		"req -new -subj /CN=a -key key -outform der":   "is a certificate request",
		"pkey -in key -pubout":                         "is a public key",
		"pkey -in key -pubout -outform der":            "is a public key",
		"rsa -in key -RSAPublicKey_out":                "is a public key",
		"rsa -in key -RSAPublicKey_out -outform der":   "is a public key",
		"ecparam -name prime256v1":                     "parameters",
		"ecparam -genkey -name secp256k1":              "P-256, P-384 or P-521",
		"ecparam -genkey -name secp224r1":              "P-256, P-384 or P-521",
		"genpkey -algorithm ed448":                     "Ed448",
		"crl2pkcs7 -nocrl -certfile cert":              "PKCS#7",
		"crl2pkcs7 -nocrl -certfile cert -outform der": "PKCS#7",
		"rand 32": "give its type",
	} {
		refuses(t, openssl(t, args), Options{}, want)
	}
	// An ML-KEM-768 seed of zeros, which this OpenSSL cannot write.
	refuses(t, append([]byte("\x30\x54\x02\x01\x00\x30\x0b\x06\x09\x60\x86\x48\x01\x65\x03\x04\x04\x02\x04\x42\x80\x40"), make([]byte, 64)...), Options{}, "ML-KEM-768")
	der := openssl(t, "rsa -in key -traditional -outform der")
	der[len(der)/3] ^= 1
	refuses(t, der, Options{}, "damaged")
	refuses(t, nil, Options{}, "empty")
	refuses(t, plain[:len(plain)/2], Options{}, "line 1 is cut short")
	refuses(t, append(plain[:200:200], plain[265:]...), Options{}, "damaged")
	refuses(t, append(openssl(t, newRSA), plain...), Options{}, "more than one")
	refuses(t, plain, Options{Type: op.KeyHMAC}, "type is RSA")
	refuses(t, MarshalReference("www", []byte{0x30, 0}), Options{}, "reference file")
	refuses(t, pem.EncodeToMemory(&pem.Block{Type: "OPENSSH PRIVATE KEY", Bytes: []byte("x")}), Options{}, "damaged")
	if _, err := Read("/dev/zero", Options{}); err == nil || !strings.Contains(err.Error(), "too large") {
		t.Error(err)
	}
}

func TestSecretKeys(t *testing.T) {
	for name, size := range map[string]int{"aes": 32, "AES": 16, "des": 8, "3des": 24, "rc4": 16, "hmac": 20} {
		keyType, err := SecretType(name)
		if err != nil {
			t.Fatal(err)
		}
		// Bytes that a careless reader would take for a mark or for white space.
		secret := append(append([]byte{0xff, 0xfe}, bytes.Repeat([]byte{' '}, size-3)...), '\n')
		want := op.Key{Type: keyType, Bits: 8 * size, Private: [][]byte{secret}}
		parsesTo(t, name, secret, Options{Type: keyType}, want)
		parsesTo(t, name+" in hex", []byte("\uFEFF"+hex.EncodeToString(secret)+"\r\n"), Options{Type: keyType}, want)
		written, err := Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		parsesTo(t, name+" written", written, Options{}, want)
	}
	parsesTo(t, "a line of text", []byte("open sesame\n"), Options{Type: op.KeyHMAC},
		op.Key{Type: op.KeyHMAC, Bits: 88, Private: [][]byte{[]byte("open sesame")}})
	refuses(t, []byte("c2l4dGVlbiBieXRlIGtleQ==\n"), Options{Type: op.KeyAES}, "25 bytes")
	newer := pem.EncodeToMemory(&pem.Block{Type: secretLabel, Bytes: encode(struct{ Version, Novelty int }{2, 0})})
	refuses(t, newer, Options{}, "format version 2")
}

func TestCertificatesAreComparedByValue(t *testing.T) {
	t.Chdir(t.TempDir())
	var keys []op.Key
	var certificates [][]byte
	for _, generate := range []string{newRSA, "ecparam -genkey -name P-256", "ecparam -genkey -name P-256", "ecparam -genkey -name P-521"} {
		pem := openssl(t, generate)
		keys = append(keys, mustParse(t, pem, Options{}))
		if save(t, "key", pem); generate != newRSA {
			save(t, "key", openssl(t, "ec -in key -conv_form compressed"))
		}
		certificates = append(certificates, openssl(t, "req -x509 -key key -subj /CN=leaf -outform der"))
	}
	for i, der := range certificates {
		for j, key := range keys {
			if Certifies(der, key) != (i == j) {
				t.Errorf("certificate %d and key %d: want %v", i, j, i == j)
			}
		}
	}
}

func TestReference(t *testing.T) {
	block, _ := pem.Decode(MarshalReference("www", asn1.NullBytes))
	if got := hex.EncodeToString(block.Bytes); block.Type != "P11ACCEL KEY" || got != "300a"+"020101"+"0c03777777"+"0500" {
		t.Errorf("got %s: %s", block.Type, got)
	}
}

func TestExposed(t *testing.T) {
	path := save(t, t.TempDir()+"/key", nil)
	for mode, want := range map[os.FileMode]bool{0o600: false, 0o640: false, 0o644: true} {
		if err := os.Chmod(path, mode); err != nil || Exposed(path) != want {
			t.Errorf("mode %o: want %v (%v)", mode, want, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, key := range []op.Key{
		{Type: op.KeyRSA, Public: [][]byte{{143}, {7}}, Private: [][]byte{{43}, {11}, {13}}},
		{Type: op.KeyDSA, Public: [][]byte{{23}, {11}, {4}, {18}}, Private: [][]byte{{3}}},
		{Type: op.KeyDH, Public: [][]byte{{23}, {5}}, Private: [][]byte{{6}}},
		{Type: op.KeyDES, Private: [][]byte{make([]byte, 8)}},
	} {
		written, err := Marshal(key)
		if err != nil {
			f.Fatal(err)
		}
		block, _ := pem.Decode(written)
		f.Add(written)
		f.Add(block.Bytes)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = ParseCertificates(data, Options{})
		if key, err := Parse(data, Options{}); err == nil {
			if written, err := Marshal(key); err == nil {
				parsesTo(t, "written", written, Options{}, key)
			}
		}
	})
}
