package daemon_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

func TestADamagedRecordLeavesItsKeyServing(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	for _, provider := range []string{"cpu", "card0"} {
		key, path := r.generate(provider, provider), r.record(provider)
		whole := readFile(t, path)
		for _, damaged := range []string{
			"", whole[:len(whole)/2], "null", `{"version": 1}`,
			strings.Replace(whole, `"sign"`, `"sigh"`, 1),
			strings.Replace(whole, `"uses"`, `"usas"`, 1),
			strings.NewReplacer("pkcs11:", "pkcs!!:", "BEGIN", "BEGUN").Replace(whole),
		} {
			t.Logf("%s has %.60q", provider, damaged)
			writeFile(t, path, damaged)
			r.reload()
			r.wantServing(key)
			r.wantProblem("needs mending")
			writeFile(t, path, whole)
			r.reload()
			r.wantProblem("")
		}
	}
}

func TestDamageDoesNotOpenAKeyToEveryone(t *testing.T) {
	t.Parallel()
	r := newKeyRig(t, daemontest.Options{})
	k := p256(t, "www", "", nil)
	k.Users = []string{"61001"}
	ok(t, r.add(k))
	writeFile(t, r.record("www"), strings.Replace(readFile(t, r.record("www")), `"users"`, `"usurs"`, 1))
	r.reload()
	r.wantProblem("is damaged")
}

func TestALostStateFolderLeavesItsKeysServing(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	keys := []heldKey{r.generate("a", "cpu"), r.generate("b", "card0")}
	for _, emptied := range []bool{false, true} {
		ok(t, os.Rename(r.StateDir, r.StateDir+".away"))
		if emptied {
			ok(t, os.Mkdir(r.StateDir, 0o700))
		}
		r.reload()
		// A new key would bring a keys folder, from which the others were missing.
		wantError(t, r.add(p256(t, "c", "cpu", nil)), "restore them")
		r.reload()
		for _, key := range keys {
			r.wantServing(key)
		}
		r.wantProblem("restore them")

		ok(t, os.RemoveAll(r.StateDir))
		ok(t, os.Rename(r.StateDir+".away", r.StateDir))
		r.reload()
		r.wantProblem("")
		c := r.generate("c", "cpu")
		ok(t, c.sign())
		c.release(t)
		ok(t, r.remove("c"))
	}
}

func TestAKeyThatComesBackRevivesItsHandles(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	file, _ := newP256(t)
	other, _ := newP256(t)
	gone := func(k heldKey, want error) {
		t.Helper()
		if err := k.sign(); !errors.Is(err, want) {
			t.Errorf("got %v; want %v", err, want)
		}
	}
	ok(t, r.WriteFile("www.key", file))
	ok(t, r.reloadWith(cardAndCPU(r.card)+wwwKey))
	key := r.open("www")
	ok(t, r.reloadWith(cardAndCPU(r.card)))
	gone(key, op.ErrUnknownKey)
	ok(t, r.reloadWith(cardAndCPU(r.card)+wwwKey))
	r.wantServing(key)
	ok(t, r.reloadWith(cardAndCPU(r.card)))

	for _, provider := range []string{"cpu", "card0"} {
		ok(t, r.add(p256(t, "www", provider, other)))
		gone(key, op.ErrKeyChanged)
		ok(t, r.remove("www"))
		ok(t, r.add(p256(t, "www", provider, file)))
		r.wantServing(key)

		ok(t, os.Rename(r.record("www"), r.Dir+"/away"))
		r.reload()
		gone(key, op.ErrUnknownKey)
		ok(t, os.Rename(r.Dir+"/away", r.record("www")))
		r.reload()
		r.wantServing(key)
		ok(t, r.remove("www"))
	}
}

func TestADamagedRecordDoesNotKeepTheConfiguredKeyThatHidIt(t *testing.T) {
	t.Parallel()
	file, _ := newP256(t)
	r := newKeyRig(t, daemontest.Options{Files: map[string][]byte{"www.key": file}})
	r.generate("www", "cpu")
	ok(t, r.reloadWith(wwwKey))
	configured := r.open("www")
	writeFile(t, r.record("www"), "{")
	ok(t, r.reloadWith(""))
	if configured.sign() == nil {
		t.Error("a key that the operator removed still signs")
	}
	r.wantNoKey("www")
	r.MustRun(t, "key", "delete", "www", "--forget")
	r.wantProblem("still holds it")
}
