package worker

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"
)

func TestOutputIsLoggedAsBoundedText(t *testing.T) {
	output, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		defer input.Close()
		fmt.Fprint(input, "\x1b[2Jcleared\r[ERROR] forged\xff\n", strings.Repeat("chatter\n", 50_000))
	}()
	var log strings.Builder
	logLines(output, hclog.New(&hclog.LoggerOptions{Output: &log}))
	if text := log.String(); strings.ContainsAny(text, "\x1b\r") || !utf8.ValidString(text) || !strings.Contains(text, "cleared") ||
		!strings.Contains(text, "too fast") || strings.Count(text, "\n") > 300 {
		t.Errorf("the log is %.500q", text)
	}
}

func TestEnvironment(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "notify")
	t.Setenv("VENDOR_HOME", "inherited")
	t.Setenv("VENDOR_CONF", "inherited")
	cmd, err := Spec{Env: []string{"VENDOR_CONF=set", "GOTRACEBACK=crash"}}.command()
	if err != nil {
		t.Fatal(err)
	}
	for setting, want := range map[string]bool{"NOTIFY_SOCKET=notify": false, "VENDOR_HOME=inherited": true, "VENDOR_CONF=set": true,
		"VENDOR_CONF=inherited": false, "GOTRACEBACK=none": true, "P11ACCEL_INSIDE_DAEMON=1": true} {
		if slices.Contains(cmd.Environ(), setting) != want {
			t.Errorf("%s: want it there to be %v", setting, want)
		}
	}
}
