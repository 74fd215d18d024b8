//go:build system

package release

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// Going back to the release keeps every key that uses nothing newer, and harms none that does.
func TestReleaseServesOrRefusesWhatIsStoredToday(t *testing.T) {
	now := serveStored(t, today(t))
	now.MustRun(t, "key", "import", "plain", "files/rsa.key", "--certificate", "files/rsa.crt", "--allow-user", "www-data")
	now.MustRun(t, "key", "generate", "rotated", "--type", "p256")
	now.MustRun(t, "key", "ref", "rotated", "-o", "rotated.key")
	now.MustRun(t, "key", "import", "rotated", "files/padded.key", "--replace")
	reference := now.MustRun(t, "key", "ref", "rotated")

	old, err := daemontest.Prepare(daemontest.Options{Binary: released(t).binary})
	check(t, err)
	t.Cleanup(func() { check(t, old.Close()) })
	check(t, old.Configure("providers: [{name: cpu, type: cpu}]\n"))
	copyPrivately(t, now.StateDir, old.StateDir)
	check(t, old.Restart(t.Context()))
	old.MustRun(t, "key", "csr", "plain")
	if got := old.MustRun(t, "key", "ref", "rotated"); got != reference {
		t.Errorf("the release serves\n%s\nin place of\n%s", got, reference)
	}
	check(t, old.Stop())

	now.MustRun(t, "key", "set", "plain", "--providers", "cpu")
	copyPrivately(t, now.StateDir, old.StateDir)
	record := filepath.Join(old.StateDir, "keys", "plain.json")
	before := string(readFile(t, record))
	if old.Restart(t.Context()) == nil || !strings.Contains(old.Log(), record+" was written by a newer p11accel (format 2") {
		t.Errorf("the release does not refuse the record by name:\n%s", old.Log())
	}
	if string(readFile(t, record)) != before {
		t.Error("the release changed the record")
	}
}
