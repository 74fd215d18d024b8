package ossl_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/control"
)

func TestOpenSSLsOwnProviders(t *testing.T) {
	t.Parallel()
	// The system's configuration loads p11accel, and asks for an algorithm that nothing has.
	conf := filepath.Join(t.TempDir(), "openssl.cnf")
	text := must(proxytest.OpenSSLConf("openssl-provider.cnf", must(daemontest.Libs()), "/nonexistent"))
	ok(t, os.WriteFile(conf, []byte(strings.Replace(text, "?p11accel.offload=yes", "provider=none", 1)), 0o644))
	r := start(t, `legacy: true
providers:
  - {name: old, type: openssl, provider: legacy, options: {ignored: 'a "b" \ $c #d'}}
  - {name: new, type: openssl, provider: default}
`, "OPENSSL_CONF="+conf)
	r.offers("old", "DES-CBC", "DES-ECB", "RC4") // the default provider is beside it, and fills in nothing
	if !r.status("old").Software || !r.status("new").Software {
		t.Error("they are not called software")
	}
	if maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", r.worker("new"))); os.Geteuid() == 0 && (err != nil || bytes.Contains(maps, []byte("p11accel.so"))) {
		t.Errorf("the worker has read openssl.cnf: %v", err)
	}
	r.everyKind("new")

	request := op.Request{Algorithm: op.AES256GCM, Verb: op.Encrypt, Secret: random(32), IV: random(20), Extra: random(5), Input: random(100), Size: 16}
	sealed := r.do(nil, request)
	gcm := must(cipher.NewGCMWithNonceSize(must(aes.NewCipher(request.Secret)), 20))
	if want := gcm.Seal(nil, request.IV, request.Input, request.Extra); !bytes.Equal(append(sealed.Output, sealed.Tag...), want) {
		t.Errorf("GCM gave %x %x; want %x", sealed.Output, sealed.Tag, want)
	}
	request.Verb, request.Size, request.Input, request.Tag = op.Decrypt, 0, sealed.Output, random(16)
	if result, err := r.c.Do(t.Context(), nil, request); !errors.Is(err, op.ErrDecrypt) || len(result.Output) > 0 {
		t.Errorf("a wrong tag gave %x, %v", result.Output, err)
	}
	if verdict := r.d.Run("verify", "--provider", "new", "rsa2048"); verdict.Code == 0 || !strings.Contains(verdict.Stdout, "software") {
		t.Errorf("%+v", verdict)
	}
}

func TestAModuleThatCannotLoadSaysWhy(t *testing.T) {
	t.Parallel()
	dir, lib := t.TempDir(), must(daemontest.Libs())
	// What an ENGINE for OpenSSL 1.0 answers when it is asked its version.
	compile := func(name string, flags ...string) {
		cc := exec.Command("cc", append([]string{"-shared", "-fPIC", "-o", dir + "/" + name, "-xc", "-", "-xnone"}, flags...)...)
		cc.Stdin = strings.NewReader("unsigned long v_check(unsigned long v) { return 0x20000; } int bind_engine(void) { return 1; }")
		ok(t, daemontest.Run(cc).Err)
	}
	compile("old.so")
	compile("libcrypto.so.1.1", "-Wl,-soname,libcrypto.so.1.1")
	compile("other.so", "-Wl,--no-as-needed,-rpath,"+dir, dir+"/libcrypto.so.1.1")
	ok(t, os.Symlink(lib+"/engines-3/p11accel.so", dir+"/engine.so"))
	ok(t, os.Symlink(lib+"/ossl-modules/p11accel.so", dir+"/provider.so"))
	cases := [][2]string{
		{"engine: absent", "no such engine"},
		{"provider: absent", "absent.so: cannot open shared object file"},
		{"engine: " + dir + "/old.so", "version incompatibility"},
		{"provider: " + dir + "/old.so", "OSSL_provider_init"},
		{"engine: pkcs11, options: {MODULE: x}", "it refused the option MODULE: invalid cmd name"},
		{"engine: " + dir + "/other.so", "is built for libcrypto.so.1.1"},
		{"engine: pkcs11, options: {MODULE_PATH: /absent.so}", "PKCS#11 module that cannot be found"},
		{"provider: base", "implements none"},
		{"engine: " + dir + "/engine.so", "p11accel's own"},
		{"provider: " + dir + "/provider.so", "p11accel's own"},
	}
	config := "providers:\n"
	for i, c := range cases {
		config += fmt.Sprintf("  - {name: p%d, type: openssl, %s}\n", i, c[0])
	}
	r := start(t, config+"  - {name: old, type: openssl, provider: legacy}\n"+cpuEntry)
	mentions(t, r.says("old"), "it gets no work")
	if report := r.d.Run("doctor").Stdout; strings.Count(report, "it refused the option MODULE") != 1 {
		t.Errorf("doctor should say it once:\n%s", report)
	}
	mentions(t, r.d.Run("config", "init", "--engine", "pkcs11").Stderr, "works only with keys that it holds")
	for i, c := range cases {
		if s := r.status(fmt.Sprint("p", i)); s.State != control.Down || !strings.Contains(s.Reason, c[1]) {
			t.Errorf("%s is %s: %s", c[0], s.State, s.Reason)
		}
	}
	r.counts("cpu", "ecdsasign", 1, func() { ok(t, sign(r.load(ecKey()))) })
}

// The loader lets a weak symbol be missing, and refuses a version that the library lacks.
func TestTheDaemonStartsWithAnyOpenSSL3(t *testing.T) {
	t.Parallel()
	program := must(elf.Open(must(daemontest.Binary())))
	defer program.Close()
	engines := 0
	for _, s := range must(program.DynamicSymbols()) {
		if strings.HasPrefix(s.Name, "ENGINE_") {
			if engines++; elf.ST_BIND(s.Info) != elf.STB_WEAK {
				t.Errorf("it cannot start without %s", s.Name)
			}
		}
		if strings.HasPrefix(s.Version, "OPENSSL_") && s.Version != "OPENSSL_3.0.0" {
			t.Errorf("%s needs %s", s.Name, s.Version)
		}
	}
	if engines == 0 {
		t.Error("it uses no ENGINE function")
	}
}
