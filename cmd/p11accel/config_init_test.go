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

func TestConfigInitPairsOnlyCountersThatTheTokenMoves(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "ncp", "n2cp")
	stranger := hsmtest.Simulated(t, "stranger")
	// Solaris's kstat, on a host whose counters are the first card's.
	bin := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\ncase $2 in ncp:*) exec cat %q;; n2cp:*) exec cat %q;; esac\nexit 1\n", card.CounterPath("ncp"), card.CounterPath("n2cp"))
	if err := os.WriteFile(filepath.Join(bin, "kstat"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	d, err := daemontest.Prepare(daemontest.Options{Env: []string{"PATH=" + bin + ":" + os.Getenv("PATH")}})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()

	r := d.Run("config", "init", "--module", stranger.Module, "--pin-file", stranger.PINFile)
	if r.Code != 0 || !strings.Contains(r.Stdout, "name: stranger") || strings.Contains(r.Stdout, "profile:") {
		t.Errorf("the only token was given another's counters: %+v", r)
	}
	wantText(t, r.Stderr, "this host has counters of ncp, n2cp")

	// A probe on a busy host may be inconclusive, and is then rightly no proof.
	if err := d.Await(t.Context(), func() bool {
		r = d.Run("config", "init", "--module", card.Module, "--pin-file", card.PINFile)
		return strings.Contains(r.Stdout, "profile: [ncp, n2cp]\n")
	}); err != nil {
		t.Errorf("the card did not get its counters: %+v", r)
	}
	if n := card.Get(hsmtest.Logins) + card.Get(hsmtest.BadLogins); n != 0 {
		t.Errorf("%d logins were tried", n)
	}
}

func TestConfigInitSaysThatItCannotDraftNSS(t *testing.T) {
	t.Parallel()
	d := daemontest.New(t, daemontest.Options{})
	if r := d.Run("config", "init", "--module", hsmtest.NSS(t).Module); r.Err == nil || !strings.Contains(r.Stderr, "write this provider's entry yourself") {
		t.Errorf("got %v: %s", r.Err, r.Stderr)
	}
}
