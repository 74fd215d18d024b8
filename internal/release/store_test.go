//go:build system

package release

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

const rejectedPIN = "mistyped-4410"

func TestReleaseStoresWhatOpensToday(t *testing.T) {
	stored := t.TempDir()
	if *record {
		if os.Geteuid() != 0 {
			t.Fatal("only root can record who may use each key")
		}
		stored = "testdata/stored"
		check(t, os.RemoveAll(stored))
	}
	old := released(t)
	writeInputs(t, stored)
	storeKeys(t, old, stored)

	s := prepareSite(t, old, stored)
	check(t, s.Restart(t.Context()))
	s.keyFacts(t).write(t, filepath.Join(stored, "keys.txt"))
	if os.Geteuid() == 0 {
		s.accessFacts(t).write(t, filepath.Join(stored, "access.txt"))
	}
	opensWhole(t, today(t), stored)
}

// writeInputs writes what an operator brings.
func writeInputs(t *testing.T, stored string) {
	writeFile(t, filepath.Join(stored, "p11accel.yaml"), string(readFile(t, "testdata/site.yaml")))
	files := filepath.Join(stored, "files")
	for name, line := range map[string]string{
		"web.pin": hsmtest.PIN, "rejected.pin": rejectedPIN, "passphrase": "protects nothing",
		"aes.hex": fmt.Sprintf("%x", digest[:16]), "hmac.txt": "a key that is shorter than its hash",
	} {
		writeFile(t, filepath.Join(files, name), line+"\n")
	}
	for _, args := range []string{
		"req -x509 -newkey rsa:2048 -noenc -keyout rsa.key -subj /CN=www.example.com -days 36500 -out rsa.crt",
		"genpkey -algorithm DH -pkeyopt group:ffdhe2048 -out dh.key",
		"genpkey -algorithm RSA -out padded.key",
		"genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -aes-128-cbc -pass file:passphrase -out encrypted.key",
	} {
		cmd := exec.Command("openssl", strings.Fields(args)...)
		cmd.Dir = files
		output(t, cmd)
	}
}

// storeKeys runs the release's key commands, and keeps all that they leave.
func storeKeys(t *testing.T, old build, stored string) {
	s := prepareSite(t, old, stored)
	for _, label := range []string{"web", "guarded"} {
		_, err := s.store.NewToken(label)
		check(t, err)
	}
	// Some of the configured keys are yet to be made.
	providers, _, _ := strings.Cut(string(readFile(t, s.ConfigFile)), "\nkeys:")
	check(t, s.Configure(providers))
	check(t, s.Restart(t.Context()))
	run := func(command string) string { return s.MustRun(t, strings.Fields(command)...) }

	for _, provider := range []string{"cpu", "token"} {
		for _, command := range []string{
			"generate %s-rsa --allow-user www-data",
			"generate %s-p256 --type p256 --uses sign --allow-group nogroup",
			"generate %s-aes --type aes --allow-user daemon --allow-group www-data",
			"generate %s-hmac --type hmac --uses sign",
			"import %s-imported-rsa files/rsa.key --certificate files/rsa.crt --uses sign,decrypt,raw --allow-user 65534",
			"import %s-imported-p384 files/encrypted.key --passphrase-file files/passphrase",
			"import %s-imported-aes files/aes.hex --type aes --uses decrypt",
			"import %s-imported-hmac files/hmac.txt --type hmac",
		} {
			run("key " + fmt.Sprintf(command, provider) + " --provider " + provider)
		}
		for _, name := range []string{provider + "-rsa", provider + "-p256"} {
			writeFile(t, filepath.Join(stored, "references", name+".key"), run("key ref "+name))
			public := exec.Command("openssl", "req", "-pubkey", "-noout")
			public.Stdin = strings.NewReader(run("key csr " + name))
			writeFile(t, filepath.Join(stored, "references", name+".pub"), output(t, public))
		}
	}
	for _, kind := range []string{"p521", "des", "3des", "rc4"} {
		run("key generate cpu-" + kind + " --type " + kind)
	}
	run("key generate token-dsa --type dsa1024 --provider token")
	run("key import cpu-dh files/dh.key")
	run("key import cpu-sign-only files/rsa.key --uses sign")
	run("key import cpu-decrypt-only files/rsa.key --uses decrypt")
	run("key generate forgotten --type p256 --provider token")
	run("key delete forgotten --forget")
	check(t, s.Stop())

	var secret struct{ PEM string }
	check(t, json.Unmarshal(readFile(t, filepath.Join(s.StateDir, "keys", "cpu-aes.json")), &secret))
	writeFile(t, filepath.Join(stored, "files", "secret.pem"), secret.PEM)

	// From here a daemon that forgets the rejection logs in, which a test can see.
	change := exec.Command("pkcs11-tool", "--module", s.store.Module, "--token-label", "guarded",
		"--change-pin", "--pin", hsmtest.PIN, "--new-pin", rejectedPIN)
	change.Env = append(os.Environ(), s.store.Env())
	check(t, daemontest.Run(change).Err)

	// SoftHSM cannot destroy an object without its empty lock file, so those are kept too.
	for _, folder := range []string{"state", "tokens"} {
		for name, content := range contents(t, filepath.Join(s.Dir, folder)) {
			writeFile(t, filepath.Join(stored, folder, name), content)
		}
	}
}
