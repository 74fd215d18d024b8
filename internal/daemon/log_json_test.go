package daemon

import (
	"os"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/config"
)

func TestJSONLogEscapesControls(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/log")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	stderr := os.Stderr
	os.Stderr = file
	log := newLogger(config.Log{Level: "info", Format: "json"})
	os.Stderr = stderr

	log.Warn("refused", "reason", "a\u009b\u202e")
	if line, err := os.ReadFile(file.Name()); err != nil || !strings.Contains(string(line), `"a\u009b\u202e"`) {
		t.Errorf("got %q, %v", line, err)
	}
}
