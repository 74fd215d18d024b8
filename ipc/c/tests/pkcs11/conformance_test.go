package pkcs11

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

var conformance = sync.OnceValues(func() (string, error) {
	build, err := daemontest.Make("lib-pkcs11-sanitized")
	if err != nil {
		return "", err
	}
	// Named for this process, since two runs of the tests may share the folder.
	draft := filepath.Join(build, fmt.Sprint("sanitized/pkcs11-conformance.", os.Getpid()))
	if err := daemontest.Run(exec.Command("cc", slices.Concat(must(filepath.Glob("testdata/*.c")), []string{
		"-o", draft, "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-fsanitize=address,undefined",
		"-fno-sanitize-recover=all", "-I/usr/include/p11-kit-1", "-lcrypto",
	})...)).Err; err != nil {
		return "", err
	}
	return build, os.Rename(draft, filepath.Join(build, "sanitized/pkcs11-conformance"))
})

// buildConformance returns the C program in testdata and the module, both under the sanitizers.
func buildConformance(t *testing.T) (program, module string) {
	build, err := conformance()
	check(t, err)
	return filepath.Join(build, "sanitized/pkcs11-conformance"), filepath.Join(build, "sanitized/lib/pkcs11/p11accel.so")
}

// The rules that the module is held to are SoftHSM's too, except where rules.c says otherwise.
func TestRulesOnSoftHSM(t *testing.T) {
	token := hsmtest.SoftHSM(t, "web")
	program, _ := buildConformance(t)
	cmd := exec.CommandContext(t.Context(), program, token.Module, "softhsm", hsmtest.PIN)
	cmd.Env = append(os.Environ(), token.Env(), "ASAN_OPTIONS=detect_leaks=0")
	check(t, daemontest.Run(cmd).Err)
}

// TestConformance runs the C program in testdata, and does to the daemon what each line of its output asks.
func TestConformance(t *testing.T) {
	token := hsmtest.SoftHSM(t, "web")
	config := fmt.Sprintf(`
legacy: true
providers:
  - {name: cpu, type: cpu}
  - {name: card, type: pkcs11, module: %q, token: web, pin_file: %q}
%s  - {name: signer, file: rsa.key, uses: [sign]}
`, token.Module, token.PINFile, namedKeys)
	h := newHost(t, config, token.Env())
	h.MustRun(t, "key", "generate", "bulk", "--type", "aes", "--provider", "cpu")

	program, module := buildConformance(t)

	var messages strings.Builder
	cmd := h.command(program, module)
	cmd.Stderr = &messages
	answers, requests := must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))
	check(t, cmd.Start())
	for requests.Scan() {
		switch requests.Text() {
		case "add key":
			h.MustRun(t, "key", "generate", "later", "--type", "ecdsa", "--provider", "cpu")
		case "restart":
			for _, statistic := range []string{"rsaprivate", "rsapublic", "ecdsasign", "aes", "des3", "rc4", "sha256", "sha256hmac", "rng"} {
				if h.MustTally(t, "cpu", statistic) == 0 {
					t.Errorf("%s did not rise", statistic)
				}
			}
			if h.MustTally(t, "card", "dsasign") == 0 || h.MustTally(t, "card", "dhderive") == 0 {
				t.Error("the token did no DSA or no DH")
			}
			h.Kill()
			check(t, h.Restart(t.Context()))
		}
		must(io.WriteString(answers, "\n"))
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &messages)
	}
	h.expect(messages.String(), "use `p11accel key import`", "CKA_ALLOWED_MECHANISMS", "raw", "CTR counter would wrap")
}
