package daemon_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/control"
)

func (r *keyRig) replace(name, provider string, file []byte) (same bool, err error) {
	out, err := control.ReplaceKey.Call(r.t.Context(), r.admin,
		control.Replacement{KeyChange: control.KeyChange{Name: name}, Provider: provider, Key: p256(r.t, name, "", file).Key})
	return out.Same, err
}

// rotate gives a name another key, and returns its id.
func (r *keyRig) rotate(name string) []byte {
	r.t.Helper()
	file, id := newP256(r.t)
	_, err := r.replace(name, "", file)
	ok(r.t, err)
	return []byte(id)
}

// reopen is what a library does once it has reconnected.
func (r *keyRig) reopen(name string, id []byte) error {
	k, err := hold(r.admin, name, id)
	if err != nil {
		return err
	}
	defer k.release(r.t)
	return k.sign()
}

func (r *keyRig) retired() []string {
	files, _ := filepath.Glob(r.StateDir + "/retired/*")
	return files
}

func (r *keyRig) awaitRetired(n int) {
	r.t.Helper()
	ok(r.t, r.Await(r.t.Context(), func() bool { return len(r.retired()) == n }))
}

func TestRetiredKeysOutliveARestartAndThenEnd(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	ids := map[string][][]byte{}
	for _, name := range []string{"cpu", "card0"} {
		first := r.generate(name, name)
		ids[name] = [][]byte{first.Info.ID, r.rotate(name), r.rotate(name)}
		ok(t, first.sign())
	}
	r.Kill()
	for _, path := range r.retired() { // no daemon has run for a year
		ok(t, os.Chtimes(path, time.Time{}, time.Now().AddDate(-1, 0, 0)))
	}
	r.restart()
	var held []heldKey
	for name, versions := range ids {
		for _, id := range versions {
			ok(t, r.reopen(name, id))
		}
		if k := r.open(name); string(k.Info.ID) != string(versions[2]) {
			t.Errorf("%s opens as a retired key", name)
		}
		k, err := hold(r.admin, name, versions[0])
		ok(t, err)
		held = append(held, k)
	}

	ok(t, r.reloadWith("keep_retired: 1s\n"+cardAndCPU(r.card)))
	r.awaitRetired(2)
	for _, k := range held {
		ok(t, k.sign())
		k.release(t)
	}
	r.awaitRetired(0)
	r.awaitClean(1, "cpu", "card0")
	for name, versions := range ids {
		ok(t, r.Await(t.Context(), func() bool { return errors.Is(r.reopen(name, versions[0]), op.ErrKeyChanged) }))
	}
}

func TestAKeyThatComesBackOrMovesIsStoredOnce(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	file, _ := newP256(t)
	ok(t, r.add(p256(t, "www", "card0", file)))
	first := r.open("www")
	before := r.keyFiles()
	if same, err := r.replace("www", "", file); err != nil || !same || !maps.Equal(before, r.keyFiles()) {
		t.Errorf("the same key again gave %t, %v and %q", same, err, r.keyFiles())
	}
	r.rotate("www")
	_, err := r.replace("www", "", file)
	ok(t, err)
	if r.wantServing(first); r.objects() != 4 || len(r.retired()) != 1 {
		t.Errorf("going back left %d objects and %q", r.objects(), r.retired())
	}
	_, err = control.DeleteKeyIf.Call(t.Context(), r.admin, control.Removal{Name: "www", Retired: true, IfUnused: true})
	ok(t, err)
	r.awaitClean(1, "www")

	for pairs, provider := range []string{"cpu", "card0"} {
		_, err := r.replace("www", provider, file)
		ok(t, err)
		r.wantServing(first)
		r.awaitClean(pairs, "www")
	}

	r.rotate("www")
	ok(t, r.remove("www"))
	r.awaitClean(0)
	r.generate("www", "cpu")
	if first.sign() == nil {
		t.Error("a deleted key's retired version serves under the next key of its name")
	}
}

func TestAKillInsideAReplacementLosesNoKey(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	id := r.generate("www", "card0").Info.ID
	record := readFile(t, r.record("www"))

	// While the new key is tried.
	file, _ := newP256(t)
	r.card.Set(hsmtest.HangNext, 1)
	outcome := make(chan error, 1)
	go func() { _, err := r.replace("www", "", file); outcome <- err }()
	ok(t, r.Await(t.Context(), func() bool { return r.card.Get(hsmtest.Hung) > 0 }))
	r.Kill()
	if <-outcome == nil {
		t.Fatal("the command ended before the kill")
	}
	r.card.Release()
	ok(t, r.Configure("keep_retired: 1h\n"+cardAndCPU(r.card)))
	r.restart()
	r.awaitClean(1, "www")

	// Between retiring the old record and replacing it.
	r.rotate("www")
	r.Kill()
	ok(t, os.Rename(r.record("www"), r.StateDir+"/pending/www.X"))
	writeFile(t, r.record("www"), record)
	ok(t, r.Configure("keep_retired: 1s\n"+cardAndCPU(r.card)))
	r.restart()
	r.awaitRetired(0)
	r.awaitClean(1, "www")
	ok(t, r.reopen("www", id))
}

func TestARetiredKeyNeedsBothItsOwnRulesAndThePresentOnes(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	set := func(name string, uses ...string) error {
		_, err := control.SetKey.Call(t.Context(), r.admin, control.KeyChange{Name: name, Uses: new(usesOf(t, uses...))})
		return err
	}
	id := r.generate("www", "cpu").Info.ID
	ok(t, set("www", "decrypt"))
	second := r.rotate("www")
	ok(t, set("www", "sign"))
	r.rotate("www")
	r.restart()
	if err := r.reopen("www", id); !errors.Is(err, op.ErrDenied) {
		t.Errorf("a key that was retired with no right to sign: %v", err)
	}
	ok(t, r.reopen("www", second))
	ok(t, set("www", "decrypt"))
	if err := r.reopen("www", second); !errors.Is(err, op.ErrDenied) {
		t.Errorf("a retired key whose name may no longer sign: %v", err)
	}

	r.MustRun(t, "key", "generate", "signer", "--type", "rsa1024", "--uses", "sign")
	wantError(t, set("signer", "sign", "decrypt"), "a token keeps the uses")
	_, err := control.SetKey.Call(t.Context(), r.admin, control.KeyChange{Name: "signer", Providers: []string{"cpu"}})
	wantError(t, err, "must list that")
	ok(t, r.reloadWith(cardAndCPU(r.card)+"keys: [{name: configured, uri: 'pkcs11:object=signer'}]\n"))
	if list := r.MustRun(t, "key", "list"); strings.Contains(list, "sign,decrypt") {
		t.Errorf("a key that its token lets only sign is listed as\n%s", list)
	}
}
