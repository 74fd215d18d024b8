package provider

import (
	"bytes"
	"crypto/tls"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestBulkAgainstStock(t *testing.T) { t.Parallel(); testBulkAgainstStock(t, sanitized()) }

func testBulkAgainstStock(t *testing.T, s stack) {
	d := newDaemon(t, "legacy: true\n")
	sh := s.shell(t, d.Socket).with("P11ACCEL_OFFLOAD=ciphers,digests")
	moves(t, d, []string{"aes", "des", "des3", "rc4", "md5", "sha512", "sha1hmac"}, func() { sh.drive("bulk") })
	sh.drive("alone", d.Socket)
}

func TestBulkCommands(t *testing.T) { t.Parallel(); testBulkCommands(t, sanitized()) }

func testBulkCommands(t *testing.T, s stack) {
	d := newDaemon(t, "")
	sh := s.shell(t, d.Socket).with("P11ACCEL_OFFLOAD=all", "P11ACCEL_FALLBACK=no")
	sh.write("data", noise(300_001))
	key := strings.Repeat("5a", 16)
	for statistic, command := range map[string]string{
		"aes":        "enc -aes-128-cbc -in data -K " + key + " -iv " + key,
		"sha256":     "dgst -sha256 data",
		"sha384hmac": "mac -digest SHA384 -macopt key:secret -in data HMAC",
		"sha1hmac":   "dgst -sha1 -hmac secret data",
	} {
		moves(t, d, []string{statistic}, func() {
			if !bytes.Equal(sh.openssl("%s", command), sh.stock().openssl("%s", command)) {
				t.Errorf("%s differs from stock OpenSSL's", command)
			}
		})
	}
	sh.write("junk", noise(32))
	sh.refuses("bad decrypt", "enc -d -aes-128-cbc -in junk -K %s -iv %[1]s", key)
	moves(t, d, []string{"rng"}, func() {
		first, second := sh.openssl("rand 100000"), sh.openssl("rand 100000")
		if len(first) != 100_000 || bytes.Equal(first[99_000:], second[99_000:]) || bytes.Contains(first, make([]byte, 8)) {
			t.Error("the bytes are not random")
		}
	})
	// Without `legacy: true`, these stay with the host.
	for _, command := range []string{
		"dgst -md5 data", "dgst -md5 -hmac secret data", "enc -des-ede3-cbc -pbkdf2 -iter 2 -nosalt -pass pass:x -in data",
	} {
		result := sh.try("%s", command)
		check(t, result.Err)
		if result.Stdout != string(sh.stock().openssl("%s", command)) || strings.Count(result.Stderr, "`legacy: true`") != 1 {
			t.Errorf("%s: want stock OpenSSL's output and the setting named once, got:\n%s", command, result.Stderr)
		}
	}
	if sh.try("enc -rc4 -K %s -in data", key).Code == 0 {
		t.Error("the provider brought RC4 to a host that lacks it")
	}
}

func TestPublicOperations(t *testing.T) { t.Parallel(); testPublicOperations(t, sanitized()) }

func testPublicOperations(t *testing.T, s stack) {
	d := newDaemon(t, "")
	sh := s.shell(t, d.Socket).with("P11ACCEL_OFFLOAD=public", "P11ACCEL_FALLBACK=no")
	sh.write("message", message)
	for name, statistic := range map[string]string{"www": "rsapublic", "p521": "ecdsaverify"} {
		key := keys()[name].KeyFile
		sh.stock().openssl("dgst -sha256 -sign %s -out signature message", key)
		counts(t, d, statistic, 1, func() { sh.openssl("dgst -sha256 -prverify %s -signature signature message", key) })
		if sh.try("dgst -sha256 -prverify %s -signature signature openssl.cnf", key).Code == 0 {
			t.Errorf("%s: a signature of something else verified", name)
		}
	}
	key := keys()["www"].KeyFile
	counts(t, d, "rsapublic", 1, func() {
		sh.openssl("pkeyutl -encrypt -inkey %s -pkeyopt rsa_padding_mode:oaep -in message -out secret", key)
	})
	if got := sh.openssl("pkeyutl -decrypt -inkey %s -pkeyopt rsa_padding_mode:oaep -in secret", key); !bytes.Equal(got, message) {
		t.Errorf("decrypted %q", got)
	}
	if n := tallies(t, d)["rsaprivate"]; n != 0 {
		t.Errorf("%d private operations were offloaded", n)
	}
}

// tokenProvider is the start of a configuration with a token before the CPU.
func tokenProvider(token *hsmtest.Token) string {
	return "providers:\n  - {name: card, type: pkcs11, module: " + token.Module + ", token: " + token.Label + ", pin_file: " + token.PINFile + "}\n"
}

func TestLegacyIsNamedForDSA(t *testing.T) {
	t.Parallel()
	sh := sanitized().shell(t, newDaemon(t, "").Socket).with("P11ACCEL_OFFLOAD=dsa", "P11ACCEL_FALLBACK=no")
	sh.write("message", message)
	sh.stock().openssl("dsaparam -genkey -out dsa 1024")
	result := sh.try("dgst -sha256 -sign dsa -out signature message")
	if strings.Count(result.Stderr, "`legacy: true`") != 1 {
		t.Errorf("want the setting named once, got:\n%s", result.Stderr)
	}
	sh.stock().openssl("dgst -sha256 -prverify dsa -signature signature message")
}

func TestDSAAndDH(t *testing.T) { t.Parallel(); testDSAAndDH(t, sanitized()) }

func testDSAAndDH(t *testing.T, s stack) {
	token := hsmtest.SoftHSM(t, "web")
	d := newDaemon(t, "legacy: true\n"+tokenProvider(token), token.Env())
	sh := s.shell(t, d.Socket).with("P11ACCEL_OFFLOAD=dsa,dh,public", "P11ACCEL_FALLBACK=no")
	sh.write("message", message)

	sh.openssl("genpkey -genparam -algorithm DSA -pkeyopt pbits:1024 -pkeyopt qbits:160 -out params")
	sh.openssl("genpkey -paramfile params -out dsa")
	counts(t, d, "dsasign", 1, func() { sh.openssl("dgst -sha256 -sign dsa -out signature message") })
	sh.stock().openssl("dgst -sha256 -prverify dsa -signature signature message")
	counts(t, d, "dsaverify", 1, func() { sh.openssl("dgst -sha256 -prverify dsa -signature signature message") })

	check(t, d.WriteFile("dsa.key", sh.read("dsa")))
	check(t, d.Configure("audit: {enabled: false}\nlegacy: true\n"+tokenProvider(token)+"keys: [{name: old, file: dsa.key}]\n"))
	check(t, d.Reload(t.Context()))
	sh.openssl("dgst -sha256 -sign p11accel:old -out signature message")
	sh.stock().openssl("dgst -sha256 -prverify dsa -signature signature message")

	sh.openssl("genpkey -algorithm DH -pkeyopt group:ffdhe2048 -out ours")
	sh.openssl("genpkey -algorithm DH -pkeyopt group:ffdhe2048 -out theirs")
	sh.openssl("pkey -in theirs -pubout -out peer")
	counts(t, d, "dhderive", 2, func() {
		for _, pad := range []string{"0", "1"} {
			command := "pkeyutl -derive -inkey ours -peerkey peer -pkeyopt pad:" + pad
			if !bytes.Equal(sh.openssl("%s", command), sh.stock().openssl("%s", command)) {
				t.Errorf("%s differs from stock OpenSSL's", command)
			}
		}
	})

	o := options("nginx-provider.conf", d.Socket, keys()["www"])
	o.Env = []string{"P11ACCEL_OFFLOAD=dh"}
	p := start(t, o)
	counts(t, d, "dhderive", 1, func() { sh.stock().openssl("s_client -groups ffdhe2048 -connect %s", p.Addr) })
}

func TestDownload(t *testing.T) { t.Parallel(); testDownload(t, "") }

func testDownload(t *testing.T, nginx string) {
	d := newDaemon(t, "")
	o := options("nginx-provider.conf", d.Socket, keys()["www"])
	o.Binary, o.Env = nginx, []string{"P11ACCEL_OFFLOAD=all"}
	// Without this, libssl takes a combined AES-CBC and HMAC cipher that is the host's alone.
	o.Env = append(o.Env, "OPENSSL_ia32cap=~0x200000000000000")
	p := start(t, o)
	content := noise(500_001)
	check(t, p.Publish("big", content))

	client := p.Client()
	for _, client.Suite = range []uint16{0, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA} {
		before := tallies(t, d)["aes"]
		if got, err := client.Get(t.Context(), "/big"); !bytes.Equal(got, content) {
			t.Fatalf("suite %#x: got %d bytes, %v", client.Suite, len(got), err)
		}
		if n := tallies(t, d)["aes"] - before; n < uint64(len(content)>>14) {
			t.Errorf("suite %#x: the daemon did %d operations, fewer than the records", client.Suite, n)
		}
	}

	// Go's client lacks encrypt-then-MAC.
	sh := plain().shell(t, "").stock()
	sh.write("request", []byte("GET /big HTTP/1.0\r\n\r\n"))
	result := sh.run("sh", "-c", "openssl s_client -quiet -tls1_2 -cipher ECDHE-RSA-AES256-SHA384 -connect \"$0\" <request", p.Addr)
	if !strings.HasSuffix(result.Stdout, string(content)) {
		t.Errorf("with encrypt-then-MAC: got %d bytes: %s", len(result.Stdout), result.Stderr)
	}
}
