package daemontest

import "testing"

// New returns a daemon that lasts as long as the test, and shows its log if
// the test fails.
func New(t testing.TB, o Options) *Daemon {
	t.Helper()
	d, err := Start(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the daemon's log:\n%s", d.Log())
		}
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d
}

// MustRun returns what a p11accel command printed, and ends the test if it fails.
func (d *Daemon) MustRun(t testing.TB, args ...string) string {
	t.Helper()
	r := d.Run(args...)
	if r.Err != nil {
		t.Fatal(r.Err)
	}
	return r.Stdout
}

// MustTally is [Daemon.Tally], and ends the test if that fails.
func (d *Daemon) MustTally(t testing.TB, provider, statistic string) uint64 {
	t.Helper()
	n, err := d.Tally(provider, statistic)
	if err != nil {
		t.Fatal(err)
	}
	return n
}
