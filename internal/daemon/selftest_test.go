package daemon_test

import (
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/client"
)

func TestATokenWithoutSessionKeysIsTestedWithItsOwn(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web")
	card.Set(hsmtest.NoSessionKeys, 1)
	d := daemontest.New(t, daemontest.Options{Config: cardAndCPU(card)})
	ok(t, d.Await(t.Context(), func() bool { return !statusOf(t, d).Degraded }))
	selfTest := func(wanted ...string) string {
		out := d.MustRun(t, "engine", "-t", "-v", "card0")
		for _, want := range wanted {
			if !strings.Contains(out, want) {
				t.Errorf("engine -t lacks %q:\n%s", want, out)
			}
		}
		return out
	}
	selfTest("nothing was tested with a key", "not tested: RSA", "not tested: ECDSA", "only with keys that it stores: AES-128")
	d.MustRun(t, "key", "generate", "www", "--type", "p384", "--provider", "card0")
	d.MustRun(t, "key", "generate", "disk", "--type", "aes256", "--provider", "card0")
	if out := selfTest(`key "www"`, `ECDH with P-384 key "www"`, `AES-256 key "disk"`, "not tested: Ed25519", "not tested: RSA"); strings.Contains(out, "nothing was tested") {
		t.Error(out)
	}

	// A caller's own key passes the card by.
	c, err := client.Dial(t.Context(), client.Options{Socket: d.Socket})
	ok(t, err)
	defer c.Close()
	_, err = c.Do(t.Context(), nil, op.Request{Algorithm: op.AES128ECB, Verb: op.Encrypt, Secret: make([]byte, 16), Input: make([]byte, 16)})
	ok(t, err)
}
