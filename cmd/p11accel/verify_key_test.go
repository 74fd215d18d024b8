package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func TestVerifyProbesAStoredKeyAsItself(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "ncp")
	d := daemontest.New(t, daemontest.Options{Config: "audit: {enabled: false}\nproviders:\n" + ncpEntry(card), Env: []string{card.Env()}})
	for _, uses := range []string{"sign", "decrypt"} {
		if r := d.Run("key", "generate", uses, "--provider", "card", "--type", "rsa2048", "--uses", uses); r.Code != 0 {
			t.Fatal(r.Stderr)
		}
		wantVerdicts(t, d, "--key "+uses, 0, "rsa2048 hardware")
	}
	for _, args := range [][]string{{"--key", "nobody"}, {"--key", ""}, {"--key", "sign", "aes"}} {
		if r := d.Run(append([]string{"verify"}, args...)...); r.Code != 2 {
			t.Errorf("verify %q exits %d: %s%s", args, r.Code, r.Stdout, r.Stderr)
		}
	}

	card.Set(hsmtest.StoredInSoftware, 1)
	wantVerdicts(t, d, "--key sign", 1, "rsa2048 software")
	wantVerdicts(t, d, "rsa2048", 1, "rsa2048 hardware", "rsa2048 software", "rsa2048 software")
	wantText(t, d.Run("speed", "-seconds", "0.05", "-key", "sign", "rsa2048").Stdout, "software")
	wantText(t, d.Run("status").Stdout, "rsa2048/sign", "has changed to software")
}

func TestVerifyProbesAStoredSecretKeyAsItself(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "n2cp")
	entry := tokenEntry("card", card.Token, fmt.Sprintf("profile: n2cp, counters: {path: %q}", card.CounterPath("n2cp")))
	d := daemontest.New(t, daemontest.Options{Config: "audit: {enabled: false}\nproviders:\n" + entry, Env: []string{card.Env()}})
	d.MustRun(t, "key", "generate", "tickets", "--provider", "card", "--type", "aes128")
	wantVerdicts(t, d, "--key tickets aes-128-cbc", 0, "aes-128-cbc hardware")

	card.Set(hsmtest.StoredInSoftware, 1)
	wantVerdicts(t, d, "--key tickets aes-128-cbc", 1, "aes-128-cbc software")
	wantVerdicts(t, d, "aes-128-cbc", 1, "aes-128-cbc hardware", "aes-128-cbc software")
	wantText(t, d.Run("status").Stdout, "aes-128-cbc/tickets")
}

func TestDoctorWarnsOfForeignTraffic(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "ncp")
	// Someone else does a thousand operations between any two readings.
	script := filepath.Join(t.TempDir(), "read")
	if err := os.WriteFile(script, []byte(`printf x >>"$0.n"; printf 'ncp:0:ncp0:rsaprivate\t%d\n' $(($(wc -c <"$0.n") * 1000))`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ required, shared, warns bool }{{true, false, true}, {true, true, false}, {false, false, false}} {
		counters := fmt.Sprintf("profile: ncp, counters: {command: %s, shared: %t}", flowList([]string{"/bin/sh", script}), c.shared)
		d := daemontest.New(t, daemontest.Options{
			Config: fmt.Sprintf("require_hardware: %t\nproviders:\n%s", c.required, tokenEntry("card", card.Token, counters)),
			Env:    []string{card.Env()},
		})
		out := strings.Join(strings.Fields(d.Run("doctor").Stdout), " ")
		wantText(t, out, "the daemon can read every provider's counters")
		if strings.Contains(out, "shows foreign traffic") != c.warns || strings.Contains(out, "`shared: true`") != c.warns {
			t.Errorf("with %+v, doctor says: %s", c, out)
		}
	}
}
