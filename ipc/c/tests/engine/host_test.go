// Package engine_test tests the OpenSSL ENGINE: sanitized in a host of its own,
// and as shipped under openssl and the proxies.
package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/c/tests/scenario"
)

func TestSanitizedBulk(t *testing.T) {
	for _, name := range []string{"ciphers", "gcm", "records", "digests", "hmacs", "bulk-outage", "digest-gap", "failed-copy"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario.Run(t, scenario.Daemon(t, "legacy: true"), "host", name, "P11ACCEL_OFFLOAD=all")
		})
	}
}

func TestSanitizedKeys(t *testing.T) {
	for _, name := range []string{"keys", "defaults", "jobs", "abandoned-jobs", "patient-jobs"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario.Run(t, scenario.Daemon(t, ""), "host", name)
		})
	}
}

func TestDigestThatTokenCannotCopy(t *testing.T) {
	t.Parallel()
	token := hsmtest.SoftHSM(t, "web")
	d := scenario.Daemon(t, "providers: ["+provider(token)+", {name: cpu, type: cpu}]", token.Env())
	scenario.Run(t, d, "host", "uncopyable", "P11ACCEL_OFFLOAD=digests")
}

func TestOutageIsToldOnce(t *testing.T) {
	for _, name := range []string{"outage", "flapping"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := scenario.Daemon(t, "")
			stderr := scenario.Run(t, d, "host", name)
			if strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, d.Socket) || !strings.Contains(stderr, "p11accel serve") {
				t.Errorf("want one line with the socket and the fix, got:\n%s", stderr)
			}
		})
	}
}

func TestForbiddenFallback(t *testing.T) {
	t.Parallel()
	scenario.Run(t, scenario.Daemon(t, ""), "host", "forbidden", "P11ACCEL_FALLBACK=no", "FORBIDDER=P11ACCEL_FALLBACK=no")
	scenario.Run(t, scenario.Daemon(t, "require_hardware: true"), "host", "forbidden", "FORBIDDER=require_hardware")
}

// provider returns the configuration of a token, under the name "token".
func provider(token *hsmtest.Token) string {
	return fmt.Sprintf("{name: token, type: pkcs11, module: %q, token: %q, pin_file: %q}", token.Module, token.Label, token.PINFile)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
