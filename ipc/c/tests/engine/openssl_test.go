package engine_test

import (
	"bytes"
	"crypto/rand"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/c/tests/scenario"
)

// A shell runs openssl in a folder that has rsa.key, ec.key, a 32-byte digest and a large file.
type shell struct {
	t   *testing.T
	d   *daemontest.Daemon
	env []string
}

// newShell starts a daemon that also has those keys by name.
func newShell(t *testing.T, settings string, env ...string) shell {
	t.Parallel()
	files := map[string][]byte{"digest": random(32), "large": random(1<<20 + 77)}
	for name, kind := range map[string]proxytest.KeyKind{"rsa.key": proxytest.RSA2048, "ec.key": proxytest.P384} {
		files[name] = read(t, identity(t, kind).KeyFile)
	}
	config := settings + "\nkeys: [{name: rsa, file: rsa.key}, {name: ec, file: ec.key}]"
	return shell{t: t, d: daemontest.New(t, daemontest.Options{Config: config, Files: files, Env: env})}
}

func (s shell) with(env ...string) shell {
	s.env = env
	return s
}

// try runs openssl. The word E stands for the flag that loads the ENGINE.
func (s shell) try(line string) daemontest.Result {
	cmd := exec.Command("openssl", strings.Fields(strings.Replace(line, " E ", " -engine p11accel ", 1))...)
	cmd.Dir = s.d.Dir
	cmd.Env = append(s.d.Environ(), "OPENSSL_CONF=/dev/null", "OPENSSL_ENGINES="+filepath.Join(libs(s.t), "engines-3"))
	cmd.Env = append(cmd.Env, s.env...)
	return daemontest.Run(cmd)
}

func (s shell) run(lines ...string) (stdout string) {
	s.t.Helper()
	for _, line := range lines {
		r := s.try(line)
		must(s.t, r.Err)
		stdout = r.Stdout
	}
	return stdout
}

// alike checks that the ENGINE does not change a command's output.
func (s shell) alike(line string) {
	s.t.Helper()
	if s.run(line) != s.run(strings.Replace(line, " E ", " ", 1)) {
		s.t.Errorf("openssl %s: the ENGINE's output differs", line)
	}
}

func (s shell) sameFiles(a, b string) {
	s.t.Helper()
	if !bytes.Equal(read(s.t, filepath.Join(s.d.Dir, a)), read(s.t, filepath.Join(s.d.Dir, b))) {
		s.t.Errorf("%s differs from %s", a, b)
	}
}

func (s shell) fails(line string, says ...string) {
	s.t.Helper()
	r := s.try(line)
	if r.Code != 1 {
		s.t.Errorf("openssl %s: exit code %d", line, r.Code)
	}
	contains(s.t, r.Stderr, says...)
}

func TestListsWhatTheDaemonOffers(t *testing.T) {
	token := hsmtest.SoftHSM(t, "web")
	s := newShell(t, "legacy: true\nproviders: ["+provider(token)+", {name: cpu, type: cpu}]", token.Env())
	contains(t, s.run("engine -c -t p11accel"), "[ available ]",
		"[RSA, DSA, DH, RAND, DES-CBC, DES-EDE3-CBC, DES-ECB, DES-EDE3, RC4, AES-128-CBC, AES-192-CBC, AES-256-CBC, "+
			"AES-128-ECB, AES-192-ECB, AES-256-ECB, AES-128-CTR, AES-192-CTR, AES-256-CTR, ", "id-aes256-GCM, MD5, SHA1, ")

	s.alike("dgst E -md5 large")
	s.alike("enc E -aes-128-cbc -k secret -nosalt -pbkdf2 -iter 1 -in large")
	s.run("rand E 8")
	tallied(t, s.d, nil)

	must(t, s.d.Configure("legacy: false"))
	must(t, s.d.Reload(t.Context()))
	contains(t, s.run("engine -c p11accel"), "[RSA, RAND, AES-128-CBC", "id-aes256-GCM, SHA1")
}

func signAndDecrypt(s shell, rsa, ec string) {
	const (
		pss  = " -pkeyopt digest:sha256 -pkeyopt rsa_padding_mode:pss -pkeyopt rsa_mgf1_md:sha1 -pkeyopt rsa_pss_saltlen:"
		oaep = " -pkeyopt rsa_padding_mode:oaep -pkeyopt rsa_oaep_md:sha256 -pkeyopt rsa_oaep_label:00ff"
	)
	s.run("dgst E -sha512 -sign "+rsa+" -out sig large", "dgst -sha512 -prverify rsa.key -signature sig large")
	s.run("dgst E -sign "+ec+" -out sig large", "dgst -prverify ec.key -signature sig large")
	for _, salt := range []string{"digest", "max", "11"} {
		s.run("pkeyutl E -sign -inkey "+rsa+" -in digest -out sig"+pss+salt, "pkeyutl -verify -inkey rsa.key -in digest -sigfile sig"+pss+salt)
	}
	for _, padding := range []string{"", oaep} {
		s.run("pkeyutl -encrypt -inkey rsa.key -in digest -out sealed"+padding, "pkeyutl E -decrypt -inkey "+rsa+" -in sealed -out opened"+padding)
		s.sameFiles("opened", "digest")
	}
	tallied(s.t, s.d, map[string]uint64{"rsaprivate": 6, "ecdsasign": 1})
}

func TestPEMKeys(t *testing.T) {
	signAndDecrypt(newShell(t, ""), "rsa.key", "ec.key")
}

func TestNamedKeys(t *testing.T) {
	s := newShell(t, "")
	signAndDecrypt(s, "rsa -keyform engine", "org.openssl.engine:p11accel:ec")
	if s.run("pkey E -inform engine -pubin -in rsa -pubout") != s.run("pkey -in rsa.key -pubout") {
		t.Error("the public key differs")
	}
	s.run("req E -new -key ec -keyform engine -subj /CN=www -out csr", "req -in csr -verify -noout")
	s.fails("dgst E -keyform engine -sign rssa digest", `"rssa"`)
	s.run("pkeyutl -encrypt -inkey rsa.key -in digest -out sealed")
	s.fails("pkeyutl E -decrypt -inkey rsa -keyform engine -in sealed -pkeyopt rsa_padding_mode:none", "raw")
}

func TestKeysThatItCannotTakeAreReferred(t *testing.T) {
	s := newShell(t, "")
	const referral = "use the p11accel provider or the PKCS#11 module"
	s.run("genpkey -algorithm RSA-PSS -pkeyopt rsa_keygen_bits:1024 -out pss.key", "pkey -in ec.key -pubout -out peer")
	s.d.MustRun(t, "key", "import", "pss", filepath.Join(s.d.Dir, "pss.key"))
	for _, name := range []string{"ed25519", "mldsa44"} {
		s.d.MustRun(t, "key", "generate", name, "--type", name)
	}
	for name, kind := range map[string]string{"pss": "RSA-PSS", "ed25519": "Ed25519", "mldsa44": "ML-DSA-44"} {
		s.fails("pkeyutl E -sign -keyform engine -in digest -inkey "+name, kind, referral)
	}
	s.fails("pkeyutl E -derive -keyform engine -inkey ec -peerkey peer", "ECDH", referral)
	s.alike("pkeyutl E -derive -inkey ec.key -peerkey peer")
}

func TestWhatIsNotOffloadedStillWorks(t *testing.T) {
	s := newShell(t, "").with("P11ACCEL_OFFLOAD=all")
	s.run("genpkey E -algorithm RSA -pkeyopt rsa_keygen_bits:1024", "genpkey E -algorithm ED25519",
		"genpkey E -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out peer.key", "pkey -in peer.key -pubout -out peer.pub",
		"req E -new -x509 -key rsa.key -subj /CN=www -out crt", "verify E -check_ss_sig -CAfile crt crt")
	s.alike("x509 E -in crt -noout -fingerprint -text")
	s.alike("pkeyutl E -derive -inkey ec.key -peerkey peer.pub")
	s.alike("dgst E -sha3-256 large")
	s.alike("dgst E -md5 large")
	s.alike("enc E -chacha20 -k secret -nosalt -pbkdf2 -iter 1 -in large")
}

func TestOffloadAll(t *testing.T) {
	s := newShell(t, "").with("P11ACCEL_OFFLOAD=all", "P11ACCEL_FALLBACK=no")
	const key = " -K 000102030405060708090a0b0c0d0e0f -iv 00112233445566778899aabbccddeeff"
	s.alike("enc E -aes-128-ctr -in large" + key)
	s.run("enc -aes-128-cbc -in large -out sealed"+key, "enc E -d -aes-128-cbc -bufsize 100000 -in sealed -out opened"+key)
	s.sameFiles("opened", "large")
	s.alike("dgst E -sha384 large")
	s.alike("dgst E -sha1 -hmac secret large")
	if first := s.run("rand E 32"); len(first) != 32 || first == s.run("rand E 32") {
		t.Errorf("rand gave %q twice", first)
	}
	for _, key := range []string{"rsa.key", "ec.key"} {
		s.run("dgst -sign "+key+" -out sig large", "dgst E -prverify "+key+" -signature sig large")
		s.fails("dgst E -prverify " + key + " -signature sig digest")
	}
	s.run("pkeyutl E -encrypt -inkey rsa.key -in digest -out sealed", "pkeyutl -decrypt -inkey rsa.key -in sealed -out opened")
	s.sameFiles("opened", "digest")
	moved(t, s.d, "aes", "sha384", "sha1hmac", "rng", "rsapublic", "ecdsaverify")
}

func TestLegacyIsNamed(t *testing.T) {
	s := newShell(t, "").with("P11ACCEL_OFFLOAD=ciphers,digests", "P11ACCEL_FALLBACK=no")
	for _, line := range []string{
		"enc E -des-ede3-cbc -k secret -nosalt -pbkdf2 -iter 1 -in large", "dgst E -engine_impl -md5 large", "dgst E -md5 large",
	} {
		if stderr := s.try(line).Stderr; strings.Count(stderr, "`legacy: true`") != 1 {
			t.Errorf("openssl %s: want the setting named once, got:\n%s", line, stderr)
		}
	}
	s.alike("enc E -des-ede3-cbc -k secret -nosalt -pbkdf2 -iter 1 -in large")
	s.alike("dgst E -md5 large")
	s.alike("dgst E -md5 -hmac secret large")
	for _, quiet := range []daemontest.Result{s.try("dgst E -sha256 large"), s.with().try("dgst E -md5 large")} {
		if quiet.Err != nil || strings.Contains(quiet.Stderr, "legacy") {
			t.Errorf("want success and no word of the setting, got %v:\n%s", quiet.Err, quiet.Stderr)
		}
	}
	if list := s.run("engine -c -t p11accel"); strings.Contains(list, "MD5") {
		t.Errorf("MD5 is listed without the setting:\n%s", list)
	}
}

func TestLegacyIsNamedForDSA(t *testing.T) {
	s := newShell(t, "").with("P11ACCEL_OFFLOAD=all", "P11ACCEL_FALLBACK=no")
	s.run("dsaparam -genkey -out dsa.key 1024")
	if stderr := s.try("dgst E -sha256 -sign dsa.key -out sig digest").Stderr; strings.Count(stderr, "`legacy: true`") != 1 {
		t.Errorf("want the setting named once, got:\n%s", stderr)
	}
	s.run("dgst -sha256 -prverify dsa.key -signature sig digest")
	if list := s.run("engine -c -t p11accel"); strings.Contains(list, "DSA") {
		t.Errorf("DSA is listed without the setting:\n%s", list)
	}
}

func TestOtherCurveIsAFallback(t *testing.T) {
	s := newShell(t, "").with("P11ACCEL_FALLBACK=no")
	s.run("ecparam -genkey -name brainpoolP256r1 -out other.key")
	s.fails("dgst E -sign other.key digest", "curve", "P11ACCEL_FALLBACK=no")
}

func TestDSAAndDHOnToken(t *testing.T) {
	token := hsmtest.SoftHSM(t, "web")
	s := newShell(t, "legacy: true\nproviders: ["+provider(token)+", {name: cpu, type: cpu}]", token.Env()).with("P11ACCEL_OFFLOAD=dsa,dh,public")
	s.run("dsaparam -genkey -out dsa.key 1024",
		"dgst E -sha1 -sign dsa.key -out sig digest", "dgst -sha1 -prverify dsa.key -signature sig digest",
		"dgst E -sha1 -prverify dsa.key -signature sig digest")
	s.fails("dgst E -sha1 -prverify dsa.key -signature sig large")
	s.run("genpkey -algorithm DH -pkeyopt group:ffdhe2048 -out dh.key", "genpkey E -algorithm DH -pkeyopt group:ffdhe2048 -out peer.key",
		"pkey -in peer.key -pubout -out peer.pub")
	s.alike("pkeyutl E -derive -inkey dh.key -peerkey peer.pub")
	moved(t, s.d, "dsasign", "dsaverify", "dhderive")
}

func TestSpeedWithSeveralProcesses(t *testing.T) {
	s := newShell(t, "").with("P11ACCEL_FALLBACK=no")
	contains(t, s.run("speed E -elapsed -seconds 1 -multi 2 rsa2048"), "rsa 2048 bits")
	moved(t, s.d, "rsaprivate")
}

func TestSettingsInOpenSSLConf(t *testing.T) {
	s := newShell(t, "")
	config, err := proxytest.OpenSSLConf("openssl-engine.cnf", libs(t), s.d.Socket)
	must(t, err)
	s = s.with("P11ACCEL_SOCKET=", "OPENSSL_CONF=cnf")
	set := func(line string) {
		must(t, s.d.WriteFile("cnf", []byte(strings.Replace(config, "\nsocket =", "\n"+line+"\nsocket =", 1))))
	}
	set("P11ACCEL_OFFLOAD = digests")
	s.run("dgst -sha512 -sign rsa.key digest")
	tallied(t, s.d, map[string]uint64{"sha512": 1})
	set("offload = aes")
	s.fails("dgst digest", `P11ACCEL_OFFLOAD cannot be "aes"`)
}

func TestWithoutDaemon(t *testing.T) {
	s := newShell(t, "")
	s.d.Kill()
	r := s.try("engine -t p11accel")
	contains(t, r.Stdout, "[ unavailable ]")
	contains(t, r.Stderr, s.d.Socket, "p11accel serve")
	contains(t, s.with("P11ACCEL_TIMEOUT=soon").try("engine -t p11accel").Stderr, `P11ACCEL_TIMEOUT cannot be "soon"`)

	optional := s.with("P11ACCEL_OPTIONAL=yes")
	contains(t, optional.run("engine -t p11accel"), "[ available ]")
	optional.alike("dgst E -sign rsa.key digest")
	optional.fails("dgst E -keyform engine -sign rsa digest", s.d.Socket)

	if r := s.with("P11ACCEL_INSIDE_DAEMON=1").try("dgst E -sign rsa.key digest"); r.Err != nil || strings.Contains(r.Stderr, "p11accel:") {
		t.Errorf("inside the daemon the ENGINE is not inert: %v %s", r.Err, r.Stderr)
	}
}

// tallied checks that the daemon did exactly this work, and that none fell back.
func tallied(t *testing.T, d *daemontest.Daemon, want map[string]uint64) {
	t.Helper()
	if counts := scenario.ReadCounts(t, d); !maps.Equal(counts.Done, want) || len(counts.Missed) > 0 {
		t.Errorf("the daemon did %v and missed %v, want %v and none", counts.Done, counts.Missed, want)
	}
}

func moved(t *testing.T, d *daemontest.Daemon, statistics ...string) {
	t.Helper()
	counts := scenario.ReadCounts(t, d)
	for _, statistic := range statistics {
		if counts.Done[statistic] == 0 || counts.Missed[statistic] > 0 {
			t.Errorf("%s: the daemon did %v and missed %v", statistic, counts.Done, counts.Missed)
		}
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func identity(t *testing.T, kind proxytest.KeyKind) proxytest.Identity {
	id, err := proxytest.NewIdentity(t.TempDir(), "www", kind)
	must(t, err)
	return id
}

func libs(t *testing.T) string {
	dir, err := daemontest.Libs()
	must(t, err)
	return dir
}

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func random(n int) []byte {
	content := make([]byte, n)
	_, _ = rand.Read(content)
	return content
}
