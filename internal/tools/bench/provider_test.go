package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

func TestMakeHasARuleForOpenSSL4(t *testing.T) {
	root, err := daemontest.Root()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "make", "--dry-run", "--always-make", "-C", root, openssl4)
	cmd.Env = append(os.Environ(), "MAKEFLAGS=")
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "openssl=4") {
		t.Errorf("%v: %s", err, out)
	}
}
