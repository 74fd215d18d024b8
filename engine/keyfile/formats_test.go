package keyfile

import (
	"bytes"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

const (
	newP256    = "genpkey -algorithm ec -pkeyopt group:P-256"
	withLegacy = " -provider default -provider legacy"
)

// shell runs a command line in the test's folder, with no terminal to ask on.
func shell(t *testing.T, line string) {
	t.Helper()
	if out, err := exec.Command("setsid", "-w", "sh", "-ec", line).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
}

func content(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// A site is the key www.key with a chain of three, and the passphrase in the file pass.
type site struct {
	key   op.Key
	chain Certificates
	Options
}

func newSite(t *testing.T) (s site) {
	t.Chdir(t.TempDir())
	root := issue(t, "root", "", "")
	middle := issue(t, "middle", "root", "")
	s.chain = Certificates{issue(t, "www", "middle", ""), middle, root}
	s.key = mustParse(t, content(t, "www.key"), Options{})
	s.PassphraseFile = save(t, "pass", []byte("sesame\n"))
	shell(t, "cat root.crt middle.crt > issuers.crt; cat www.crt middle.crt root.crt > chain.crt")
	return s
}

func (s site) isIn(t *testing.T, what string, data []byte) {
	t.Helper()
	if f, err := ParseFile(data, s.Options); err != nil || !reflect.DeepEqual(f, File{Key: s.key, Certificates: s.chain}) {
		t.Errorf("%s: got %v with %d certificates, %v, %v", what, f.Key, len(f.Certificates), f.Flaw, err)
	}
}

func TestOldAndNewEncryptions(t *testing.T) {
	t.Chdir(t.TempDir())
	key := mustParse(t, openssl(t, "pkey -in "+save(t, "key", openssl(t, newP256))), Options{})
	o, wrong := Options{PassphraseFile: save(t, "pass", []byte("sésame 🔑\n"))}, Options{PassphraseFile: save(t, "wrong", []byte("other"))}
	forms := []string{"pkcs8 -topk8 -scrypt -scrypt_N 64 -scrypt_p 3", "pkcs8 -topk8 -iter 3 -v2 aes256 -v2prf hmacWithSHA512-256"}
	for _, name := range strings.Fields("MD5-DES MD5-RC2-64 SHA1-DES SHA1-RC2-64 SHA1-RC4-128 SHA1-RC4-40 SHA1-3DES SHA1-2DES SHA1-RC2-128 SHA1-RC2-40") {
		forms = append(forms, "pkcs8 -topk8 -iter 3 -v1 PBE-"+name)
	}
	for _, name := range strings.Fields("des-cbc rc2-cbc rc2-40-cbc rc2-64-cbc bf-cbc") {
		forms = append(forms, "pkcs8 -topk8 -iter 3 -v2 "+name, "ec -"+name)
	}
	for _, form := range append(forms, "ec -des-ede-cbc", "ec -cast5-cbc", "ec -aes192") {
		encrypted := openssl(t, form+" -in key -passout file:pass"+withLegacy)
		parsesTo(t, form, encrypted, o, key)
		refuses(t, encrypted, wrong, "does not decrypt")
	}
}

func TestPKCS12(t *testing.T) {
	s := newSite(t)
	const export = "pkcs12 -export -inkey www.key -in www.crt -certfile issuers.crt "
	for _, form := range []string{
		"", "-legacy", "-legacy -descert", "-nomaciter -noiter", "-macalg sha512 -keypbe aes-128-cbc", "-keypbe NONE -certpbe NONE", "-nomac",
		"-legacy -certpbe PBE-SHA1-RC4-40 -keypbe PBE-MD5-DES",
	} {
		bundle := openssl(t, export+"-passout file:pass "+form)
		s.isIn(t, form, bundle)
		refuses(t, bundle, Options{}, "passphrase_file")
		refuses(t, bundle, Options{PassphraseFile: save(t, "wrong", []byte("other"))}, "does not decrypt")
	}
	openssl(t, export+"-passout file:pass -out www.p12")
	s.isIn(t, "in base64", []byte(base64.StdEncoding.EncodeToString(content(t, "www.p12"))+"\n"))
	if all, err := ReadCertificates("www.p12", s.Options); err != nil || len(all) != 3 {
		t.Errorf("as a file of certificates: %d, %v", len(all), err)
	}

	save(t, "pass", []byte("\xff\xfes\x00\xe9\x00\r\x00\n\x00"))
	s.isIn(t, "beyond ASCII", openssl(t, export+"-legacy -passout pass:sé"))
	s.isIn(t, "widened byte by byte", openssl(t, export+"-legacy -passout pass:sÃ©"))
	s.Options = Options{}
	s.isIn(t, "an empty passphrase", openssl(t, export+"-passout pass:"))
	refuses(t, openssl(t, "pkcs12 -export -nokeys -in www.crt -passout pass:"), Options{}, "holds no private key")
	altered := openssl(t, export+"-keypbe NONE -certpbe NONE -passout pass:")
	altered[bytes.Index(altered, []byte("middle"))] ^= 1
	if _, err := Parse(altered, Options{}); err == nil {
		t.Error("an altered bundle was read")
	}
}

func TestOpenSSH(t *testing.T) {
	t.Chdir(t.TempDir())
	o := Options{PassphraseFile: save(t, "pass", []byte("sesame\r\n"))}
	for _, kind := range []string{"rsa -b 1024", "ecdsa -b 256", "ecdsa -b 521", "ed25519"} {
		shell(t, "rm -f key; ssh-keygen -q -N '' -f key -t "+kind)
		key := mustParse(t, content(t, "key"), Options{})
		// ssh-keygen cannot write every type as PEM, but its public key ends in the last number, whatever that is.
		blob, _ := base64.StdEncoding.DecodeString(strings.Fields(string(content(t, "key.pub")))[1])
		if !bytes.HasSuffix(blob, key.Public[0]) {
			t.Errorf("%s: not the key that ssh-keygen made", kind)
		}
		shell(t, "ssh-keygen -q -p -a 1 -N sesame -f key")
		parsesTo(t, kind, content(t, "key"), o, key)
	}
	refuses(t, content(t, "key"), Options{}, "passphrase_file")
	refuses(t, content(t, "key"), Options{PassphraseFile: save(t, "wrong", []byte("other"))}, "does not decrypt")
	refuses(t, content(t, "key.pub"), Options{}, "is a public key")
}

// advice returns the command in an error that names a format.
func advice(t *testing.T, err error, format string) string {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), format) || !strings.Contains(err.Error(), "`") {
		t.Fatalf("got %v, want a command for %s", err, format)
	}
	return regexp.MustCompile("`([^`]*)`").FindStringSubmatch(err.Error())[1]
}

func TestAdviceWorks(t *testing.T) {
	t.Chdir(t.TempDir())
	key := mustParse(t, content(t, save(t, "key", openssl(t, newRSA))), Options{})
	o := Options{PassphraseFile: save(t, "pass", []byte("sesame\n"))}
	// The answers are to what each command would ask on a terminal.
	const toOpenSSL = " -passin pass:sesame -passout pass:sesame"
	for _, c := range []struct{ format, make, answers string }{
		{"Camellia", "openssl pkcs8 -topk8 -v2 camellia256 -in key -out FILE -outform der -passout file:pass", toOpenSSL},
		{"SEED-CBC", "openssl rsa -traditional -seed -in key -out FILE -passout file:pass" + withLegacy, toOpenSSL},
		{"ARIA", "openssl pkcs12 -export -nocerts -keypbe aria-128-cbc -inkey key -out FILE -passout file:pass", toOpenSSL},
		{"PVK", "openssl rsa -outform PVK -in key -out FILE -passout file:pass" + withLegacy, toOpenSSL},
		{"key blob", "openssl rsa -outform MSBLOB -in key -out FILE", ""},
		{"OpenSSH", "cp key FILE; ssh-keygen -p -a 1 -Z chacha20-poly1305@openssh.com -N sesame -f FILE", " -a 1 -P sesame -N sesame"},
		{"PuTTY", "openssl rsa -traditional -in key -out old; puttygen old -o FILE", ""},
		{"ssh.com", "puttygen old -O private-sshcom -o FILE", ""},
		{"gzip", "gzip < key > FILE", ""},
	} {
		shell(t, "rm -f FILE NEW; "+c.make+"; cp FILE NEW")
		_, err := Read("FILE", o)
		shell(t, strings.ReplaceAll(advice(t, err, c.format), "COPY", "NEW")+c.answers)
		if got, err := Read("NEW", o); err != nil || !got.SamePublic(key) {
			t.Errorf("%s: after the advice: %v", c.format, err)
		}
	}
	shell(t, "rm NEW; ssh-keygen -q -t dsa -N '' -f COPY")
	_, err := Read("COPY", o)
	shell(t, advice(t, err, "DSA")+" -N ''")
	if got, err := Read("COPY", o); err != nil || got.Type != op.KeyDSA {
		t.Errorf("DSA: %v", err)
	}
	refuses(t, []byte(`{"kty": "RSA", "n": "AQAB"}`), o, "JSON Web Key")
	refuses(t, []byte("-----BEGIN PGP PRIVATE KEY BLOCK-----\n\nAAAA\n=AAAA\n-----END PGP PRIVATE KEY BLOCK-----\n"), o, "OpenPGP")
}

func TestKeysInOtherEncodings(t *testing.T) {
	t.Chdir(t.TempDir())
	plain := openssl(t, newP256)
	key := mustParse(t, content(t, save(t, "key", plain)), Options{})
	der := openssl(t, "pkcs8 -topk8 -nocrypt -outform der -in key")
	for name, data := range map[string][]byte{
		"a curve spelt out":    openssl(t, "ec -in key -param_enc explicit"),
		"in PKCS#8":            openssl(t, "pkey -in key -ec_param_enc explicit -ec_conv_form compressed"),
		"an open length":       slices.Concat([]byte{tagSequence, 0x80}, first(der).content, []byte{0, 0}),
		"no markers":           []byte(base64.StdEncoding.EncodeToString(der)),
		"a Kubernetes secret":  []byte(base64.StdEncoding.EncodeToString(plain)),
		"a marker given twice": append([]byte("-----BEGIN PRIVATE KEY-----\n"), plain...),
	} {
		parsesTo(t, name, data, Options{}, key)
	}
	refuses(t, openssl(t, "ecparam -genkey -name brainpoolP256r1 -param_enc explicit -noout"), Options{}, "P-256, P-384 or P-521")
}

func TestAFilesCostIsBounded(t *testing.T) {
	t.Chdir(t.TempDir())
	o := Options{PassphraseFile: save(t, "pass", []byte("sesame\n"))}
	oid := func(numbers ...int) []byte { return encode(asn1.ObjectIdentifier(numbers)) }
	sequence := func(parts ...[]byte) []byte { return wrap(tagSequence, parts...) }
	salt := encode(make([]byte, 16))
	pbes2 := func(kdf []byte, parameters ...[]byte) []byte {
		return sequence(oid(1, 2, 840, 113549, 1, 5, 13), sequence(sequence(kdf, sequence(parameters...)), sequence(oid(2, 16, 840, 1, 101, 3, 4, 1, 2), salt)))
	}
	scrypt := oid(1, 3, 6, 1, 4, 1, 11591, 4, 11)
	for _, algorithm := range [][]byte{
		pbes2(oid(1, 2, 840, 113549, 1, 5, 12), salt, encode(1<<40)),
		pbes2(scrypt, salt, encode(1<<20), encode(8), encode(1)),
		pbes2(scrypt, salt, encode(1<<14), encode(8), encode(1<<12)),
		pbes2(scrypt, salt, encode(2), encode(1<<30), encode(1<<30)),
		sequence(oid(1, 2, 840, 113549, 1, 12, 1, 3), sequence(salt, encode(maxRounds+1))),
	} {
		refuses(t, sequence(algorithm, salt), o, "more time or memory")
	}
	mac := sequence(sequence(sequence(oid(1, 3, 14, 3, 2, 26)), salt), salt, encode(1<<30))
	refuses(t, sequence(encode(3), sequence(oid(1, 2, 840, 113549, 1, 7, 1), wrap(tagFirst, salt)), mac), o, "more time or memory")

	shell(t, "ssh-keygen -q -t ecdsa -a 1 -N sesame -f key")
	block, _ := pem.Decode(content(t, "key"))
	block.Bytes[bytes.Index(block.Bytes, []byte("bcrypt"))+len("bcrypt")+4+4+16] = 1 // the first byte of the rounds
	refuses(t, pem.EncodeToMemory(block), o, "more time or memory")

	// The parts of one file share their budget.
	u, opened := unlocker{path: o.PassphraseFile}, 0
	for u.try(lock{rounds: maxRounds / 2}, func([]byte) error { return nil }) == nil && opened < 100 {
		opened++
	}
	if opened != 4 {
		t.Errorf("%d parts were opened", opened)
	}
	if _, err := Parse(bytes.Repeat([]byte{tagSequence, 0x80}, 1<<15), o); !errors.Is(err, errUnrecognised) {
		t.Errorf("endless nesting: %v", err)
	}
}
