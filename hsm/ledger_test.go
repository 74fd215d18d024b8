package hsm

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func TestNewerRecordIsNeverRewritten(t *testing.T) {
	t.Parallel()
	r, c, p := onCard(t, nil)
	p.Close()
	e := r.fleet.ledger.open(p.driver.tokenName)
	e.close()
	const newer = `{"version": 2, "rejected": {"in": "another form"}}`
	ok(t, os.WriteFile(e.path, []byte(newer), 0o600))
	untouched := func() {
		t.Helper()
		if files := must(os.ReadDir(filepath.Dir(e.path))); len(files) != 1 || string(must(os.ReadFile(e.path))) != newer {
			t.Errorf("the record changed, or has company: %v", files)
		}
		if warnings := strings.Join(p.State().Warnings, "\n"); !strings.Contains(warnings, e.path+" is from a newer release") {
			t.Errorf("warnings: %q", warnings)
		}
	}

	r.restart()
	s := settings(c.Token)
	s.PINFile = filepath.Join(t.TempDir(), "pin")
	writePIN(t, s.PINFile, "wrong-guess")
	p = r.open(s)
	fails(t, p.State().Down, op.ErrUnavailable, e.path, "newer release", "provider retry card0")
	untouched()
	fails(t, p.Retry(ctx), op.ErrDenied)
	fails(t, p.Refresh(ctx), op.ErrDenied)
	wantRecord(t, c, hsmtest.BadLogins, 1)
	untouched()
	writePIN(t, s.PINFile, hsmtest.PIN)
	ok(t, p.Retry(ctx))
	untouched()
}

func TestStartRemovesAHalfWrittenRecord(t *testing.T) {
	r := newRig(t)
	e := r.fleet.ledger.open("token")
	e.begin()
	e.close()
	draft := e.path + draftSuffix
	ok(t, os.WriteFile(draft, []byte("{"), 0o600))

	writer := must(os.Open(filepath.Dir(draft)))
	defer writer.Close()
	ok(t, unix.Flock(int(writer.Fd()), unix.LOCK_SH))
	r.restart()
	if _, err := os.Stat(draft); err != nil {
		t.Errorf("another daemon's draft was removed: %v", err)
	}
	ok(t, unix.Flock(int(writer.Fd()), unix.LOCK_UN))
	r.restart()
	if left := must(filepath.Glob(r.dir + "/logins/*")); len(left) != 1 || left[0] != e.path {
		t.Errorf("left: %v", left)
	}
}

// A namer is a worker that calls its token whatever the function says.
type namer func() string

func (n namer) Control(context.Context, string, []byte) ([]byte, error) {
	return json.Marshal(token.LoginState{Name: n()})
}

func TestWorkerCannotGrowTheLedgerWithoutBound(t *testing.T) {
	r, calls := newRig(t), 0
	d := &driver{Fleet: r.fleet}
	logIn := func(n namer) error { _, err := d.logIn(ctx, n, 1, nil); return err }
	for words, n := range map[string]namer{
		"too long":  func() string { return strings.Repeat("x", 2*maxTokenName) },
		"two names": func() string { calls++; return fmt.Sprint(calls - 1) },
	} {
		if err := logIn(n); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v; want %q", err, words)
		}
	}
	for i := range 2 * maxTokens {
		if err := logIn(func() string { return fmt.Sprint(i) }); (err == nil) != (i < maxTokens) {
			t.Fatalf("token %d: %v", i, err)
		}
	}
	if n := len(r.fleet.ledger.entries); n != maxTokens {
		t.Errorf("the ledger has %d entries", n)
	}
}
