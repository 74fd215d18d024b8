// Package scenario runs the sanitized C test programs in ipc/c/tests/programs
// against a daemon, and does to it what they ask.
package scenario

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

const patience = 2 * time.Minute

var build = sync.OnceValues(func() (string, error) {
	return daemontest.Make("-j2", "lib-engine-sanitized",
		"build/sanitized/tests/unit", "build/sanitized/tests/client", "build/sanitized/tests/host")
})

// Command returns a test program's command for one scenario, with the
// sanitized ENGINE on its path.
func Command(t *testing.T, program, scenario string, env ...string) *exec.Cmd {
	t.Helper()
	dir, err := build()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, filepath.Join(dir, "sanitized/tests", program), scenario)
	cmd.Env = append([]string{daemontest.LeakOptions, "OPENSSL_CONF=/dev/null", "OPENSSL_ENGINES=" + filepath.Join(dir, "sanitized/lib/engines-3")}, env...)
	return cmd
}

// Daemon starts a daemon with these further settings, and the P-256 key www
// that only its own user may use.
func Daemon(t *testing.T, settings string, env ...string) *daemontest.Daemon {
	t.Helper()
	return daemontest.New(t, daemontest.Options{
		Config: settings + "\nkeys: [{name: www, file: www.key, allow: {users: [root]}}]\n",
		Files:  map[string][]byte{"www.key": newKey(t)},
		Env:    env,
	})
}

func newKey(t *testing.T) []byte {
	id, err := proxytest.NewIdentity(t.TempDir(), "www", proxytest.P256)
	if err != nil {
		t.Fatal(err)
	}
	key, err := os.ReadFile(id.KeyFile)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

// Run runs a scenario to its end, and returns what it wrote to stderr.
func Run(t *testing.T, d *daemontest.Daemon, program, scenario string, env ...string) string {
	t.Helper()
	cmd := Command(t, program, scenario, append([]string{"P11ACCEL_SOCKET=" + d.Socket}, env...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	requests, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	answers, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var marked Counts
	for lines := bufio.NewScanner(requests); lines.Scan(); {
		if words := strings.Fields(lines.Text()); words[0] == "mark" {
			marked = ReadCounts(t, d)
			fmt.Fprintln(answers)
		} else if words[0] == "rose" { // since the mark
			fmt.Fprintln(answers, map[bool]string{true: "y", false: "n"}[ReadCounts(t, d).Done[words[1]] > marked.Done[words[1]]])
		} else if err := obey(t, d, words, func() { fmt.Fprintln(answers) }); err != nil {
			t.Errorf("%s: %v", lines.Text(), err)
			_ = answers.Close()
		}
	}
	if err := cmd.Wait(); err != nil {
		_ = d.Signal(syscall.SIGCONT)
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return stderr.String()
}

func obey(t *testing.T, d *daemontest.Daemon, words []string, answer func()) (err error) {
	switch words[0] {
	case "start-soon":
		answer()
		return d.Restart(t.Context())
	case "start":
		err = d.Restart(t.Context())
	case "kill":
		d.Kill()
	case "freeze":
		err = d.Freeze(t.Context())
	case "thaw":
		err = d.Signal(syscall.SIGCONT)
	case "renew":
		if err = d.WriteFile("www.key", newKey(t)); err == nil {
			err = d.Reload(t.Context())
		}
	case "configure":
		if err = d.Configure(strings.ReplaceAll(strings.Join(words[1:], " "), "; ", "\n")); err == nil {
			err = d.Reload(t.Context())
		}
	case "moved":
		done := ReadCounts(t, d).Done
		for _, statistic := range words[1:] {
			if done[statistic] == 0 {
				err = fmt.Errorf("%s is zero in %v", statistic, done)
			}
		}
	default:
		err = awaitCount(t, d, words[0], words[1], words[2])
	}
	if err == nil {
		answer()
	}
	return err
}

// Frames that want no reply may still be on their way, so a count is waited for.
func awaitCount(t *testing.T, d *daemontest.Daemon, kind, name, want string) error {
	var got uint64
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if d.Await(ctx, func() bool {
		counts := ReadCounts(t, d)
		got = map[string]map[string]uint64{"done": counts.Done, "missed": counts.Missed, "status": counts.Status}[kind][name]
		return fmt.Sprint(got) == want
	}) != nil {
		return fmt.Errorf("it is %d", got)
	}
	return nil
}

// Counts are the numbers in `p11accel status`.
type Counts struct {
	Done   map[string]uint64 // by statistic, over all providers
	Missed map[string]uint64 // what callers computed themselves
	Status map[string]uint64 // connections, streams and transparent_keys
}

// ReadCounts asks the daemon for its counts.
func ReadCounts(t *testing.T, d *daemontest.Daemon) Counts {
	t.Helper()
	var status struct {
		Providers            []struct{ Operations map[string]uint64 }
		Fallbacks            map[string]uint64
		Connections, Streams uint64
		TransparentKeys      uint64 `json:"transparent_keys"`
	}
	r := d.Run("status", "--json") // which exits 1 when degraded
	if err := json.Unmarshal([]byte(r.Stdout), &status); err != nil {
		t.Fatal(err, r.Err)
	}
	counts := Counts{Done: map[string]uint64{}, Missed: status.Fallbacks, Status: map[string]uint64{
		"connections": status.Connections, "streams": status.Streams, "transparent_keys": status.TransparentKeys,
	}}
	for _, provider := range status.Providers {
		for statistic, n := range provider.Operations {
			counts.Done[statistic] += n
		}
	}
	return counts
}
