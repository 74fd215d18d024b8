package daemon_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/control"
)

// wantRefusal checks that a command fails, and leaves the token, the state folder and the keyring as they were.
func (r *keyRig) wantRefusal(reason string, command func() error) {
	r.t.Helper()
	observe := func() string {
		keys, err := control.ListKeys.Call(r.t.Context(), r.admin, control.None{})
		ok(r.t, err)
		seen := fmt.Sprint(r.keyFiles())
		for _, k := range keys {
			seen += " " + k.Name + ":" + k.Fingerprint
		}
		if r.card != nil {
			seen += fmt.Sprint(" objects: ", r.objects())
		}
		return seen
	}
	before := observe()
	wantError(r.t, command(), reason)
	if after := observe(); after != before {
		r.t.Errorf("%s: there was\n%s\nand there is\n%s", reason, before, after)
	}
}

func (r *keyRig) refusesToAdd(reason string, k control.NewKey) {
	r.t.Helper()
	r.wantRefusal(reason, func() error { return r.add(k) })
}

func TestAFailedKeyCommandChangesNothing(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	key := r.generate("www", "card0")
	file, _ := newP256(t)
	stranger, _ := newIdentity(t)
	certificate := stranger.Certificate.Raw
	writeFile(t, r.record("unread"), "{") // it has come since the last reload
	for _, provider := range []string{"cpu", "card0"} {
		for _, source := range [][]byte{nil, file} {
			r.refusesToAdd("already exists", p256(t, "www", provider, source))
			r.refusesToAdd("already exists", p256(t, "unread", provider, source))
			r.refusesToAdd("cannot name a key", p256(t, "../new", provider, source))
			k := p256(t, "new", provider, source)
			k.Users = []string{"no-such-user"}
			r.refusesToAdd("no-such-user", k)
			k.Users, k.Certificate = nil, certificate
			r.refusesToAdd("for another key", k)
		}
	}

	r.card.Set(hsmtest.LoseKeys, 1)
	r.refusesToAdd("cannot make key", p256(t, "new", "card0", nil))
	r.refusesToAdd("did not keep", p256(t, "new", "card0", file))
	r.card.Set(hsmtest.LoseKeys, 0)
	r.card.Set(hsmtest.NoImport, 1)
	r.refusesToAdd("cannot make key", p256(t, "new", "card0", file))
	r.card.Set(hsmtest.WrongNext, 1000)
	r.refusesToAdd("trial result does not match", p256(t, "new", "card0", nil))
	r.card.Set(hsmtest.WrongNext, 0)

	r.card.Set(hsmtest.Removed, 1)
	awaitStatus(t, r.Daemon, r.admin, func(s control.DaemonStatus) bool { return s.Providers[0].State == control.Down })
	r.wantRefusal("cannot delete", func() error { return r.remove("www") })
	r.refusesToAdd("cannot make key", p256(t, "new", "card0", nil))
	r.card.Set(hsmtest.Removed, 0)
	r.awaitHealth()
	r.wantServing(key)
}

func TestAKeyThatNoProviderCanUseIsNotAdded(t *testing.T) {
	t.Parallel()
	r := newKeyRig(t, daemontest.Options{Config: "legacy: true\n"})
	parameters, file := r.Dir+"/dsa.params", r.Dir+"/dsa.key"
	ok(t, daemontest.Run(exec.Command("openssl", "genpkey", "-genparam", "-algorithm", "DSA", "-pkeyopt", "pbits:1024", "-pkeyopt", "qbits:160", "-out", parameters)).Err)
	ok(t, daemontest.Run(exec.Command("openssl", "genpkey", "-paramfile", parameters, "-out", file)).Err)
	r.wantRefusal("cannot make key", func() error { return r.Run("key", "import", "old", file).Err })
}

func TestKeyCommandsOnSoftHSM(t *testing.T) {
	t.Parallel()
	token := hsmtest.SoftHSM(t, "soft")
	r := newKeyRig(t, daemontest.Options{Env: []string{token.Env()},
		Config: fmt.Sprintf("providers: [{name: soft, type: pkcs11, module: %q, token: soft, pin_file: %q}]\n", token.Module, token.PINFile)})
	r.awaitHealth()
	file, _ := newP256(t)
	ok(t, r.add(p256(t, "imported", "", file)))
	r.generate("generated", "")
	r.Kill()
	r.restart()
	for _, name := range []string{"imported", "generated"} {
		ok(t, r.open(name).sign())
		ok(t, r.remove(name))
	}
	if n, err := token.StoredObjects(); err != nil || n != 0 || len(r.keyFiles()) != 0 {
		t.Errorf("%d objects (%v) and the files %q are left", n, err, r.keyFiles())
	}
}

func TestANewerReleasesFilesAreLeftAlone(t *testing.T) {
	t.Parallel()
	const newer, reason = `{"version": 3, "uses": {"sign": true}}`, "newer p11accel"
	r := newCardRig(t)
	key := r.generate("www", "card0")
	whole := readFile(t, r.record("www"))
	writeFile(t, r.record("www"), newer)
	writeFile(t, r.record("unread"), newer)
	r.wantRefusal(reason, func() error { return r.Reload(t.Context()) })
	r.wantRefusal(reason, func() error { return r.remove("www") })
	r.wantRefusal(reason, func() error { return r.Run("key", "delete", "www", "--forget").Err })
	r.refusesToAdd("already exists", p256(t, "unread", "card0", nil))
	r.wantServing(key)

	refusesToStart := func(path string) {
		t.Helper()
		wantError(t, r.Restart(t.Context()), path+" was written by a "+reason)
		if got := readFile(t, path); got != newer {
			t.Errorf("%s now has %q", path, got)
		}
	}
	refusesToStart(r.record("www"))
	writeFile(t, r.record("www"), whole)
	ok(t, os.Remove(r.record("unread")))

	pending := r.StateDir + "/pending/half.X"
	writeFile(t, pending, newer)
	r.restart()
	if warnings := fmt.Sprint(r.status().Warnings); readFile(t, pending) != newer || !strings.Contains(warnings, reason) {
		t.Errorf("the pending record has %q, and the warnings are %s", readFile(t, pending), warnings)
	}
	writeFile(t, r.StateDir+"/state.json", newer)
	refusesToStart(r.StateDir + "/state.json")
}

func TestASecondDaemonServesAndLaterTakesOver(t *testing.T) {
	t.Parallel()
	first := newKeyRig(t, daemontest.Options{})
	first.generate("kept", "")
	first.generate("deleted", "")
	inProgress := first.StateDir + "/pending/half.X"
	writeFile(t, inProgress, "{")
	second := newKeyRig(t, daemontest.Options{Config: "state_dir: " + first.StateDir + "\n"})
	second.StateDir = first.StateDir
	kept, deleted := second.open("kept"), second.open("deleted")
	second.wantServing(kept)

	owner := fmt.Sprintf("process %d, at %s", first.PID(), first.Socket)
	second.refusesToAdd(owner, p256(t, "new", "", nil))
	second.wantRefusal(owner, func() error { return second.remove("kept") })
	if warnings := fmt.Sprint(second.status().Warnings); !strings.Contains(warnings, owner) {
		t.Errorf("the warnings are %s", warnings)
	}
	ok(t, os.Remove(inProgress)) // the second has left it alone

	ok(t, first.remove("deleted"))
	later := first.generate("later", "")
	first.Kill()
	wantError(t, second.add(p256(t, "later", "", nil)), "already exists")
	if !bytes.Equal(second.open("later").Info.ID, later.Info.ID) || deleted.sign() == nil {
		t.Error("the second daemon missed what the first had changed")
	}
	second.wantServing(kept)
	second.generate("new", "")

	first.restart()
	ok(t, first.open("new").sign())
	first.wantRefusal(second.Socket, func() error { return first.remove("new") })
}
