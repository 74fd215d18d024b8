package daemon_test

import (
	"os"
	"os/user"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/control"
)

func TestAKeyThatAProgramLostDegradesTheDaemonAndATypoDoesNot(t *testing.T) {
	t.Parallel()
	r := newKeyRig(t, daemontest.Options{})
	id, record := r.generate("www", "").Info.ID, readFile(t, r.record("www"))
	ok(t, os.Remove(r.record("www")))
	r.restart()
	r.wantNoKey("www")
	r.wantProblem("")

	program := dial(t, r.Daemon)
	_, err := hold(program, "www", id)
	wantError(t, err, "no key named")
	r.wantProblem(`key "www" is missing, and a running program still asks for it`)
	r.generate("www", "").release(t)
	r.wantProblem(`key "www" has been replaced`)
	writeFile(t, r.record("www"), record)
	r.reload()
	r.wantProblem("")

	_, err = hold(program, "other", id)
	wantError(t, err, "no key named")
	r.wantProblem("is missing")
	program.Close()
	r.awaitHealth()
}

func TestAKeyThatGoesFromItsTokenDegradesTheDaemonUntilItIsBack(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	file, _ := newP256(t)
	ok(t, r.add(p256(t, "www", "card0", file)))
	ok(t, r.reloadWith(cardAndCPU(r.card)+`keys: [{name: alias, uri: "pkcs11:object=www"}]`))
	key := r.open("alias")
	ok(t, r.remove("www"))
	if key.sign() == nil {
		t.Fatal("the deleted key signs")
	}
	r.wantProblem(`key "alias"`)
	ok(t, r.add(p256(t, "www", "card0", file)))
	r.awaitHealth() // with nobody asking for the key
	ok(t, r.Await(t.Context(), func() bool { return key.sign() == nil }))
}

func TestAKeyWhoseResultsAreWrongIsNotHealthy(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	key := r.generate("www", "card0")
	r.card.Set(hsmtest.WrongNext, 1000)
	wantError(t, key.sign(), "withheld")
	r.wantProblem(`the last request with key "www" failed`)
	r.card.Set(hsmtest.WrongNext, 0)
	ok(t, key.sign())
	r.wantProblem("")
}

func TestEveryFailureIsCountedAndLoggedWithinALimit(t *testing.T) {
	const refusalBurst = 10
	t.Parallel()
	r := newKeyRig(t, daemontest.Options{})
	key := r.generate("www", "")
	for range 3 * refusalBurst {
		_, _ = key.do(op.Request{Algorithm: op.RSA})
	}
	r.wantNoKey("typo")
	wantError(t, r.add(p256(t, "www", "", nil)), "exists")

	s := r.status()
	for _, reason := range control.Reasons() {
		if n, listed := s.Refusals[reason]; !listed || n != map[string]uint64{"invalid": 3 * refusalBurst, "unknown_key": 1, "exists": 1}[reason] {
			t.Errorf("%s: %d", reason, n)
		}
	}
	if len(s.Callers) != 1 || s.Callers[0].Failures != 3*refusalBurst+2 || s.Degraded {
		t.Errorf("%+v", s)
	}
	me, err := user.Current()
	ok(t, err)
	ok(t, r.Await(t.Context(), func() bool {
		return strings.Count(r.Log(), "refused: user="+me.Username+" uid="+me.Uid) == refusalBurst+2 && strings.Contains(r.Log(), "code=unknown_key")
	}))
}

func TestLookingCallsNoToken(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	ok(t, r.reloadWith(strings.Replace(cardAndCPU(r.card), "type: pkcs11", "type: pkcs11, hang_timeout: 1h", 1)+`keys: [{name: absent, uri: "pkcs11:object=absent"}]`))
	r.generate("www", "card0")
	r.card.Set(hsmtest.Hang, 1)
	defer r.card.Set(hsmtest.Hang, 0)
	// A look-up would wait for the token, and say that it had timed out.
	for _, command := range [][]string{{"status"}, {"key", "list"}} {
		if out := r.Run(command...); !strings.Contains(out.Stdout+out.Stderr, "no key matches") {
			t.Errorf("%s: %+v", command, out)
		}
	}
}

func TestADaemonThatRefusesAllWorkIsNotReady(t *testing.T) {
	t.Parallel()
	r := newKeyRig(t, daemontest.Options{})
	ready := r.status().Ready
	r.MustRun(t, "provider", "disable", "cpu")
	if r.status().Ready {
		t.Error("it is ready with no provider")
	}
	r.MustRun(t, "provider", "enable", "cpu")
	ok(t, r.reloadWith("require_hardware: true\n"))
	if s := r.status(); !ready || s.Ready || s.Providers[0].State != control.Up {
		t.Errorf("ready before: %v; now %+v", ready, s)
	}
}
