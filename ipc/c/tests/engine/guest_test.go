package engine_test

import (
	"os"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/ipc/c/tests/scenario"
)

func TestKeptWorkIsNeverMentioned(t *testing.T) {
	for _, name := range []string{"follows-reloads", "keeps-through-outages"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if stderr := scenario.Run(t, scenario.Daemon(t, "offload: when-faster"), "host", name, "P11ACCEL_TIMEOUT=10m"); stderr != "" {
				t.Errorf("it said:\n%s", stderr)
			}
		})
	}
}

func TestNothingIsACancellationPoint(t *testing.T) {
	t.Parallel()
	scenario.Run(t, scenario.Daemon(t, ""), "host", "cancelled", "P11ACCEL_OFFLOAD=ec,digests")
}

func TestTheHostUnpads(t *testing.T) {
	t.Parallel()
	scenario.Run(t, scenario.Daemon(t, ""), "host", "unpads-as-host")
}

func TestAJailIsToldOnce(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to change the root folder")
	}
	t.Parallel()
	stderr := scenario.Run(t, scenario.Daemon(t, ""), "host", "jailed-children", "JAIL="+t.TempDir())
	if strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, "chroot") || strings.Contains(stderr, "p11accel serve") {
		t.Errorf("want one line about the chroot, got:\n%s", stderr)
	}
}
