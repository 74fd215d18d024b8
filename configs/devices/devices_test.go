package devices

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

const copier = "p11accel-counters.service"

func TestCopierIsAValidUnit(t *testing.T) {
	if r := daemontest.Run(exec.Command("systemd-analyze", "verify", "--man=no", "./"+copier)); r.Err != nil || strings.Contains(r.Stderr, "p11accel") {
		t.Errorf("%+v", r)
	}
}

func TestCopierFollowsItsFilesAndStopsWithThem(t *testing.T) {
	unit, err := os.ReadFile(copier)
	script := regexp.MustCompile(`(?m)^ExecStart=/bin/sh -ec '(.*)'$`).FindSubmatch(unit)
	if script == nil {
		t.Fatalf("no script: %v", err)
	}
	dir := t.TempDir()
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	await := func(want string) {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
			if got, _ := os.ReadFile(filepath.Join(dir, "counters")); string(got) == want {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("the copy is %q, want %q", got, want)
			}
		}
	}
	write("a", "1\n")
	write("b", "2\n")
	cmd := exec.CommandContext(t.Context(), "/bin/sh", "-ec", strings.ReplaceAll(string(script[1]), "$$", "$"))
	cmd.Env = append(os.Environ(), "RUNTIME_DIRECTORY="+dir, "FILES=a b")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	await("1\n2\n")
	write("b", "30\n")
	await("1\n30\n")
	if err := os.Remove(filepath.Join(dir, "a")); err != nil {
		t.Fatal(err)
	}
	if cmd.Wait() == nil {
		t.Error("it ended well without its file")
	}
}
