package daemon_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/control"
)

func (r *keyRig) awaitProblem(reason string) {
	r.t.Helper()
	awaitStatus(r.t, r.Daemon, r.admin, func(s control.DaemonStatus) bool { return strings.Contains(strings.Join(s.Problems, "\n"), reason) })
}

func TestAKeyThatCannotBeReadAtStartCostsOnlyItself(t *testing.T) {
	t.Parallel()
	good, _ := newP256(t)
	keys := func(more string) string {
		return `keys: [{name: empty, file: empty.key}, {name: absent, file: absent.key}, {name: pipe, file: pipe}, {name: far, uri: "pkcs11:object=x"},
  {name: certified, file: good.key, certificate: other.crt}, {name: stranger, file: good.key, allow: {users: no-such-user}}, {name: good, file: good.key}` + more + "]"
	}
	r := newKeyRig(t, daemontest.Options{Files: map[string][]byte{"good.key": good, "empty.key": nil}})
	other, _ := newIdentity(t)
	ok(t, os.Symlink(other.CertFile, filepath.Join(r.Dir, "other.crt")))
	ok(t, syscall.Mkfifo(filepath.Join(r.Dir, "pipe"), 0o600))
	ok(t, r.Configure(cardAndCPU(hsmtest.Simulated(t, "web"))+keys("")))
	r.restart()
	ok(t, errors.Join(r.open("good").sign(), r.open("stranger").sign(), r.open("certified").sign()))
	for _, problem := range []string{`"empty" cannot be loaded`, "absent.key: no such file", "pipe: not a regular file", `cannot find key "far"`, "is for another key", `no user "no-such-user"`} {
		r.wantProblem(problem)
	}

	// They block no reload, but a new mistake does, and a mended file is taken.
	r.reload()
	config := readFile(t, r.ConfigFile)
	writeFile(t, r.ConfigFile, strings.Replace(config, "{name: good,", "{name: new, file: pipe}, {name: good,", 1))
	wantError(t, r.Reload(t.Context()), `key \"new\"`)
	writeFile(t, r.ConfigFile, config)
	ok(t, r.WriteFile("empty.key", good))
	r.reload()
	ok(t, r.open("empty").sign())
}

func TestADamagedSecretCostsOnlyWhatNeedsIt(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	r.card.Set(hsmtest.NoRawRSA, 1)
	r.restart()
	r.MustRun(t, "key", "generate", "www")
	decrypt := func() (string, error) {
		out, err := r.open("www").do(op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadTLS, Input: append(make([]byte, 255), 2)})
		return string(out), err
	}
	substitute, err := decrypt()
	ok(t, err)
	path := r.StateDir + "/state.json"
	whole := readFile(t, path)
	writeFile(t, path, whole[:20])
	r.reload()
	r.wantProblem("a restart would not find the secret")

	r.restart()
	r.wantProblem("state.json is damaged")
	ok(t, errors.Join(signs(openKey(t, r.Socket, "www")), r.generate("other", "cpu").sign()))
	_, err = decrypt()
	if wantError(t, err, "state.json"); readFile(t, path) != whole[:20] {
		t.Error("the damaged file was rewritten")
	}
	writeFile(t, path, whole)
	r.reload()
	r.wantProblem("")
	if again, err := decrypt(); again != substitute {
		t.Errorf("the substitute has changed: %v", err)
	}
}

func TestPipesInTheStateFolderHangNothing(t *testing.T) {
	t.Parallel()
	r := newKeyRig(t, daemontest.Options{})
	kept := r.generate("kept", "").Info.ID
	r.Kill()
	for _, name := range []string{"state.json", "keys/pipe.json", "pending/pipe.X"} {
		os.Remove(filepath.Join(r.StateDir, name))
		ok(t, syscall.Mkfifo(filepath.Join(r.StateDir, name), 0o600))
	}
	r.restart()
	r.reload()
	if r.wantProblem("pipe.json: not a regular file"); string(r.open("kept").Info.ID) != string(kept) {
		t.Error("the sound key is another")
	}
}

func TestASignalEndsAStartThatIsStuck(t *testing.T) {
	t.Parallel()
	binary, err := daemontest.Binary()
	ok(t, err)
	config, writer, err := os.Pipe()
	ok(t, err)
	defer writer.Close()
	cmd := exec.Command(binary, "serve", "--config", "/dev/stdin", "--socket", filepath.Join(t.TempDir(), "s"), "--state-dir", t.TempDir())
	cmd.Stdin = config
	ok(t, cmd.Start())
	config.Close()
	_, err = writer.Write([]byte(strings.Repeat("# more than a pipe holds\n", 10_000))) // so it is being read
	ok(t, errors.Join(err, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()))
}

func TestARemovedSocketIsMadeAgain(t *testing.T) {
	t.Parallel()
	r := newKeyRig(t, daemontest.Options{Config: "listeners: [{path: $DIR/jail/s, mode: \"0640\"}]\n"})
	second := filepath.Join(r.Dir, "jail", "s")
	ok(t, errors.Join(os.Remove(r.Socket), os.RemoveAll(filepath.Dir(second))))
	ok(t, r.Await(t.Context(), func() bool {
		info, err := os.Stat(second)
		return err == nil && info.Mode().Perm() == 0o640 && r.Ping(t.Context()) == nil
	}))

	// What has taken its place is left alone.
	for _, path := range []string{second, r.Socket} {
		if !r.status().Ready {
			t.Error("it is not ready, though a socket is in place")
		}
		writeFile(t, path+".file", "precious")
		ok(t, os.Rename(path+".file", path))
		r.awaitProblem(path + " exists and is not a socket")
	}
	if r.status().Ready {
		t.Error("it is ready, though nobody can connect")
	}
	ok(t, errors.Join(os.Remove(r.Socket), os.Remove(second)))
	r.awaitHealth()
	ok(t, r.Ping(t.Context()))
}

func TestASocketThatLocksCallersOutIsNotHealthy(t *testing.T) {
	t.Parallel()
	r := newKeyRig(t, daemontest.Options{})
	ok(t, os.Chmod(r.Socket, 0o600))
	r.awaitProblem("locks callers out")
	r.reload()
	r.wantProblem("")
	if info, err := os.Stat(r.Socket); err != nil || info.Mode().Perm() != 0o666 {
		t.Errorf("after a reload: %v, %v", info, err)
	}
}

func TestPastOutageWaitRequestsFailAtOnce(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	ok(t, r.reloadWith("timeout: 10m\noutage_wait: 100ms\n"+cardAndCPU(r.card)))
	onCard, onCPU := r.generate("card", "card0"), r.generate("host", "cpu")
	r.card.Set(hsmtest.Removed, 1)
	_, opening := hold(r.admin, "card", nil)
	for _, err := range []error{onCard.sign(), opening} { // if they waited, the test would time out
		if !errors.Is(err, op.ErrUnavailable) {
			t.Errorf("got %v", err)
		}
	}
	ok(t, onCPU.sign())
	r.card.Set(hsmtest.Removed, 0)
	r.awaitHealth()
	ok(t, onCard.sign())
}

func TestAReloadThatWouldLoseAKeyOrALoginIsRefused(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	stored := r.generate("stored", "card0")
	with := func(label string) string {
		return cardAndCPU(r.card) + fmt.Sprintf("keys: [{name: alias, uri: \"pkcs11:object=%s\"}]\n", label)
	}
	ok(t, r.reloadWith(with("stored")))
	ok(t, r.WriteFile("wrong.pin", []byte("0000")))
	ok(t, r.WriteFile("right.pin", []byte(hsmtest.PIN)))
	pinFile := fmt.Sprintf(", pin_file: %q", r.card.PINFile)
	for config, reason := range map[string]string{
		with("mistyped"):                                                     "could not be found as now configured",
		"providers:\n" + cpuProvider:                                         "no provider would have its token",
		strings.Replace(with("stored"), pinFile, "", 1):                      "needs a PIN",
		strings.Replace(with("stored"), pinFile, ", pin_file: wrong.pin", 1): "rejected the PIN",
	} {
		wantError(t, r.reloadWith(config), reason)
		r.wantServing(stored)
		ok(t, r.open("alias").sign())
	}
	ok(t, r.reloadWith(strings.Replace(with("stored"), pinFile, ", pin_file: right.pin", 1)))
	if r.wantServing(stored); r.card.Get(hsmtest.BadLogins) != 1 {
		t.Errorf("%d tries of the PIN were spent", r.card.Get(hsmtest.BadLogins))
	}
}

func TestKeyCommandsThatCannotSucceedChangeNothing(t *testing.T) {
	t.Parallel()
	r := newCardRig(t)
	for kind, uses := range map[string]string{"ed25519": "decrypt", "aes": "sign", "hmac": "raw"} {
		wantError(t, r.Run("key", "generate", "idle", "--type", kind, "--uses", uses).Err, `could do nothing with the uses "`+uses+`": its type takes "`)
	}
	r.generate("half", "card0")
	r.destroyObject("privkey", "half")
	if wantError(t, r.remove("half"), "--forget"); r.objects() != 1 {
		t.Errorf("the token has %d objects, and had its public half", r.objects())
	}
}
