package guest_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

// withAbsentCard starts a daemon whose card has never said what it offers. config has %s for the card's entry.
func withAbsentCard(t *testing.T, config string, test func(h host)) {
	card := hsmtest.Simulated(t, "web", "ncp")
	card.Set(hsmtest.Removed, 1)
	entry := fmt.Sprintf("{name: card, type: pkcs11, module: %q, token: web, pin_file: %q, profile: ncp, counters: {path: %q}}",
		card.Module, card.PINFile, card.CounterPath("ncp"))
	eachLibrary(t, fmt.Sprintf(config, entry), test)
}

func TestTheHostDoesNotStandInForAProviderThatIsStarting(t *testing.T) {
	for forbidder, c := range map[string]struct{ config, setting string }{
		"require_hardware": {"require_hardware: true", ""},
		"FALLBACK=no":      {"", "fallback = no"},
	} {
		t.Run(forbidder, func(t *testing.T) {
			withAbsentCard(t, c.config+"\nlegacy: true\nproviders: [%s]", func(h host) {
				aes, des := "enc -aes-128-ecb -K "+strings.Repeat("01", 16), "enc -des-ede3 -K "+strings.Repeat("01", 24)
				for optional, commands := range map[string][]string{"no": {aes, des, "sha256", "sha256 -hmac key"}, "yes": {aes, "sha256"}} {
					h.configure("offload = ciphers, digests", "optional = "+optional, c.setting)
					for _, command := range commands {
						cmd := h.command("openssl", strings.Fields(command)...)
						cmd.Stdin = strings.NewReader("text")
						if r := daemontest.Run(cmd); r.Err == nil || !strings.Contains(r.Stderr, forbidder) {
							h.Errorf("optional = %s, %s: %v\n%s", optional, command, r.Err, r.Stderr)
						}
					}
				}
			})
		})
	}
}

// The provider cpu has no Diffie-Hellman.
func TestWhatTurnsOutNotToBeOfferedIsLeftToTheHost(t *testing.T) {
	withAbsentCard(t, "providers: [%s, {name: cpu, type: cpu}]", func(h host) {
		h.quietly(h.command("openssl", "genpkey", "-algorithm", "DH", "-pkeyopt", "group:ffdhe2048", "-out", "dh.key"))
		h.quietly(h.command("openssl", "pkey", "-in", "dh.key", "-pubout", "-out", "dh.pub"))
		derive := func(key string) daemontest.Result {
			return daemontest.Run(h.command("openssl", "pkeyutl", "-derive", "-inkey", key, "-peerkey", "dh.pub", "-out", "secret"))
		}
		h.configure("offload = dh", "fallback = no")
		h.contains(derive("dh.key").Stderr, "FALLBACK=no")

		h.must(syscall.Mkfifo(h.path("pipe"), 0o600))
		done := make(chan daemontest.Result, 1)
		go func() { done <- derive("pipe") }()
		var pipe *os.File
		h.must(h.d.Await(h.Context(), func() bool { // it opens its key only after it has met the daemon
			pipe, _ = os.OpenFile(h.path("pipe"), os.O_WRONLY|syscall.O_NONBLOCK, 0)
			return pipe != nil
		}))
		h.must(h.d.Configure(""))
		h.must(h.d.Reload(h.Context()))
		key, err := os.ReadFile(h.path("dh.key"))
		h.must(err)
		_, err = pipe.Write(key)
		h.must(err)
		h.must(pipe.Close())
		if r := <-done; r.Err != nil || r.Stderr != "" {
			h.Errorf("%v\n%s", r.Err, r.Stderr)
		}
	})
}
