package daemon_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/control"
)

// awaitClean waits until the state folder has only these keys' records, and
// checks that they work and that the card has no more than so many key pairs.
func (r *keyRig) awaitClean(pairs int, names ...string) {
	r.t.Helper()
	var want []string
	for _, name := range names {
		want = append(want, "keys/"+name+".json")
	}
	slices.Sort(want)
	if err := r.Await(r.t.Context(), func() bool { return slices.Equal(slices.Sorted(maps.Keys(r.keyFiles())), want) }); err != nil {
		r.t.Fatalf("the files are %q: %v", slices.Sorted(maps.Keys(r.keyFiles())), err)
	}
	if got := r.objects(); got != 2*pairs {
		r.t.Errorf("the card has %d objects; want %d", got, 2*pairs)
	}
	for _, name := range names {
		ok(r.t, r.open(name).sign())
	}
}

// interrupt leaves a key in each state that a command passes through, and returns those that are to survive.
func (r *keyRig) interrupt() (survivors []string) {
	t := r.t
	pending := func(name string) string { return r.StateDir + "/pending/" + name + ".X" }
	for _, provider := range []string{"cpu", "card0"} {
		r.generate(provider+".linked", provider)
		r.generate(provider+".pending", provider)
		survivors = append(survivors, provider+".linked")
	}
	for _, name := range []string{"absent", "private-half", "public-half"} {
		r.generate(name, "card0")
	}
	r.Kill()

	// Adding and deleting go through the same states, in opposite orders.
	for _, name := range survivors {
		ok(t, os.Link(r.record(name), pending(name)))
	}
	for _, name := range []string{"cpu.pending", "card0.pending", "absent", "private-half", "public-half"} {
		ok(t, os.Rename(r.record(name), pending(name)))
	}
	r.destroyObject("privkey", "absent")
	r.destroyObject("pubkey", "absent")
	r.destroyObject("pubkey", "private-half")
	r.destroyObject("privkey", "public-half")
	whole := readFile(t, r.record("cpu.linked"))
	writeFile(t, pending("empty"), "")
	writeFile(t, pending("torn"), whole[:len(whole)-20])

	// The first release wrote a draft beside the file, and then linked it.
	writeFile(t, r.StateDir+"/.draft1", readFile(t, r.StateDir+"/state.json"))
	writeFile(t, r.StateDir+"/keys/.draft2", whole)
	ok(t, os.Link(r.record("card0.linked"), r.StateDir+"/keys/.draft3"))
	return survivors
}

func TestTheNextStartSettlesEveryInterruptedCommand(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	survivors := r.interrupt()
	r.restart()
	r.wantNoKey("cpu.pending")
	r.wantNoKey("card0.pending")
	r.awaitClean(1, survivors...)
	r.wantProblem("")
}

func TestOrphansOnATokenThatIsDownGoWhenItReturns(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	survivors := r.interrupt()
	r.card.Set(hsmtest.Removed, 1)
	r.restart()
	if warnings := fmt.Sprint(r.status().Warnings); !strings.Contains(warnings, `"card0.pending" was cut short`) {
		t.Errorf("the warnings are %s", warnings)
	}
	for path, content := range r.keyFiles() {
		if strings.Contains(content, "PRIVATE KEY") && path != "keys/cpu.linked.json" {
			t.Errorf("%s still holds a key", path)
		}
	}
	r.card.Set(hsmtest.Removed, 0)
	r.awaitClean(1, survivors...)
	awaitStatus(t, r.Daemon, r.admin, func(s control.DaemonStatus) bool {
		return !s.Degraded && !strings.Contains(fmt.Sprint(s.Warnings), "cut short")
	})
}

func TestAKillInsideAKeyCommandLeavesNoOrphan(t *testing.T) {
	t.Parallel()
	file, _ := newP256(t)
	for name, c := range map[string]struct {
		stall   hsmtest.Switch
		value   int
		command func(*keyRig) error
		inside  func(*keyRig) bool
		left    []string
	}{
		"generating": {hsmtest.KeygenMicros, 60e6, func(r *keyRig) error { return r.add(p256(r.t, "new", "card0", nil)) },
			func(r *keyRig) bool { return r.card.Get(hsmtest.Generated) > 0 }, []string{"www"}},
		"trying an import": {hsmtest.HangNext, 1, func(r *keyRig) error { return r.add(p256(r.t, "new", "card0", file)) },
			func(r *keyRig) bool { return r.card.Get(hsmtest.Hung) > 0 }, []string{"www"}},
		"deleting": {hsmtest.Hang, 1, func(r *keyRig) error { return r.remove("www") },
			func(r *keyRig) bool { return r.keyFiles()["keys/www.json"] == "" }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newCardRig(t)
			r.generate("www", "card0")
			// The card's own records say how far the command is: SoftHSM can lose an object that another process reads half written.
			r.card.Set(hsmtest.Switch(hsmtest.Generated), 0)
			r.card.Set(c.stall, c.value)
			outcome := make(chan error, 1)
			go func() { outcome <- c.command(r) }()
			ok(t, r.Await(t.Context(), func() bool { return c.inside(r) }))
			r.Kill()
			if <-outcome == nil {
				t.Fatal("the command ended before the kill")
			}
			r.card.Set(c.stall, 0)
			r.card.Release()
			r.restart()
			r.awaitClean(len(c.left), c.left...)
		})
	}
}
