package main

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
)

// A watcher collects the demo's output, and interrupts it at a cue.
type watcher struct {
	text      strings.Builder
	cue       string
	interrupt func()
}

func (w *watcher) Write(p []byte) (int, error) {
	if w.cue != "" && strings.Contains(string(p), w.cue) {
		w.interrupt()
	}
	return w.text.Write(p)
}

func runDemo(t *testing.T, cue string) (string, error) {
	t.Helper()
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w := &watcher{cue: cue, interrupt: cancel}
	err := run(ctx, w, 1)
	config := regexp.MustCompile(`--config (\S+)`).FindStringSubmatch(w.text.String())
	if config == nil {
		t.Fatalf("no daemon started: %v", err)
	}
	if _, err := os.Stat(config[1]); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("%s was left behind", config[1])
	}
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
	return w.text.String(), err
}

func TestDemo(t *testing.T) {
	output, err := runDemo(t, "")
	want := regexp.MustCompile(`(?s)\[ available \].*:cpu:rsaprivate.*rose by 200\..*:softhsm:rsaprivate.*rose by 200\..*` +
		`rsa2048.*hardware.*rsa4096.*software.*kill -KILL.*is down.*and 0 failed.*times OpenSSL's rate.*Done\.`)
	if err != nil || !want.MatchString(output) {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestAnInterruptedDemoCleansUp(t *testing.T) {
	if output, err := runDemo(t, "TLS handshakes"); !errors.Is(err, context.Canceled) || strings.Contains(output, "== 4.") {
		t.Errorf("%v\n%s", err, output)
	}
}
