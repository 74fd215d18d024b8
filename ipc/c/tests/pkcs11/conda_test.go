//go:build conda

package pkcs11

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// conda returns the folder of a program that `make test-conda` installs.
func conda(t *testing.T, name string) string {
	build, err := daemontest.Make("conda")
	check(t, err)
	return filepath.Join(build, "conda", name)
}

func TestCondaLatestInterface(t *testing.T) {
	h, openssl := newHost(t, ""), conda(t, "openssl35")
	check(t, h.WriteFile("ed.key", daemontest.ZeroLedEd25519()))
	for name, seed := range daemontest.ZeroLedMLDSASeeds {
		h.run(openssl+"/bin/openssl", "genpkey", "-algorithm", name, "-pkeyopt", "hexseed:"+seed, "-out", name+".key")
	}
	names := append(slices.Collect(maps.Keys(daemontest.ZeroLedMLDSASeeds)), "ed")
	for _, name := range names {
		h.MustRun(t, "key", "import", name, filepath.Join(h.Dir, name+".key"))
	}
	h.run("cc", must(filepath.Abs("testdata/latest/main.c")), "-o", "latest", "-g", "-Wall", "-Wextra", "-Werror",
		"-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-I"+conda(t, "ssh/include/p11-kit-1"),
		"-I"+openssl+"/include", "-L"+openssl+"/lib", "-Wl,-rpath,"+openssl+"/lib", "-lcrypto")
	module := filepath.Join(must(daemontest.Make("lib-pkcs11-sanitized")), "sanitized/lib/pkcs11/p11accel.so")
	h.counts("mldsasign", 3*12, func() { h.run(filepath.Join(h.Dir, "latest"), append([]string{module}, names...)...) })
}

// OpenSSH takes RSA and ECDSA keys from a module, and from 10.1 Ed25519.
func TestCondaOpenSSH(t *testing.T) {
	h, bin := newHost(t, "keys: [{name: rsa, file: rsa.key}, {name: p521, file: ec.key}]"), conda(t, "ssh/bin")
	check(t, h.WriteFile("ed.key", daemontest.ZeroLedEd25519()))
	h.MustRun(t, "key", "import", "ed25519", filepath.Join(h.Dir, "ed.key"))
	for _, name := range []string{"p256", "p384", "mldsa44"} {
		h.MustRun(t, "key", "generate", name, "--type", name)
	}
	h.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "user")

	listed := daemontest.Run(h.command(bin+"/ssh-keygen", "-D", h.module))
	check(t, listed.Err)
	statistics := map[string]string{"rsa": "rsaprivate", "p256": "ecdsasign", "p384": "ecdsasign", "p521": "ecdsasign", "ed25519": "eddsasign"}
	for line := range strings.Lines(listed.Stdout) {
		fields := strings.Fields(line)
		name := fields[len(fields)-1]
		check(t, h.WriteFile("ca.pub", []byte(line)))
		h.counts(statistics[name], 1, func() { h.run(bin+"/ssh-keygen", "-s", "ca.pub", "-D", h.module, "-I", name, "-n", "user", "user.pub") })
		// Debian's ssh-keygen checks the signature as it reads the certificate.
		h.expect(h.run("ssh-keygen", "-L", "-f", "user-cert.pub"), `Key ID: "`+name+`"`, strings.Fields(h.run("ssh-keygen", "-l", "-f", "ca.pub"))[1])
		check(t, os.Remove(filepath.Join(h.Dir, "user-cert.pub")))
		delete(statistics, name)
	}
	if len(statistics) > 0 {
		t.Errorf("not listed: %v\n%s%s", statistics, listed.Stdout, listed.Stderr)
	}
}
