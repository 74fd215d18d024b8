package pkcs11

import (
	"bufio"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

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

	module := filepath.Join(must(daemontest.Make("lib-pkcs11-sanitized")), "sanitized/lib/pkcs11/p11accel.so")
	h.run("cc", slices.Concat(must(filepath.Glob(must(filepath.Abs("testdata/*.c")))), []string{
		"-o", "conformance", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-fsanitize=address,undefined",
		"-fno-sanitize-recover=all", "-I/usr/include/p11-kit-1", "-lcrypto",
	})...)

	var messages strings.Builder
	cmd := h.command(filepath.Join(h.Dir, "conformance"), module)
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
	h.expect(messages.String(), "use `p11accel key import`", "raw", "CTR counter would wrap")
}
