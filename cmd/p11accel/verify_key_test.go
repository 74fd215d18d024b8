package main

import (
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
