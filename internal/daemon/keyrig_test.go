package daemon_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

const cpuProvider = "  - {name: cpu, type: cpu}\n"

// A keyRig is a daemon, and an administrator's connection that never tries anything twice.
type keyRig struct {
	*daemontest.Daemon
	t     *testing.T
	admin *link.Link
	card  *hsmtest.TestCard // nil if there is none
}

func newKeyRig(t *testing.T, o daemontest.Options) *keyRig {
	t.Helper()
	d := daemontest.New(t, o)
	return &keyRig{Daemon: d, t: t, admin: dial(t, d)}
}

// newCardRig has the providers card0 and cpu.
func newCardRig(t *testing.T) *keyRig {
	t.Helper()
	card := hsmtest.Simulated(t, "web")
	r := newKeyRig(t, daemontest.Options{Config: cardAndCPU(card)})
	r.card = card
	r.awaitHealth()
	return r
}

func cardAndCPU(card *hsmtest.TestCard) string {
	return "providers:\n" + cardProvider("card0", card) + cpuProvider
}

func (r *keyRig) restart() {
	r.t.Helper()
	ok(r.t, r.Restart(r.t.Context()))
	r.admin = dial(r.t, r.Daemon)
}

func (r *keyRig) reload() {
	r.t.Helper()
	ok(r.t, r.Reload(r.t.Context()))
}

func (r *keyRig) reloadWith(config string) error {
	r.t.Helper()
	ok(r.t, r.Configure(config))
	return r.Reload(r.t.Context())
}

func (r *keyRig) status() control.DaemonStatus {
	r.t.Helper()
	return awaitStatus(r.t, r.Daemon, r.admin, func(control.DaemonStatus) bool { return true })
}

func (r *keyRig) awaitHealth() {
	r.t.Helper()
	awaitStatus(r.t, r.Daemon, r.admin, func(s control.DaemonStatus) bool { return !s.Degraded })
}

// wantProblem checks that the daemon is degraded for this reason or, given none, that it is not.
func (r *keyRig) wantProblem(reason string) {
	r.t.Helper()
	if s := r.status(); s.Degraded != (reason != "") || !strings.Contains(strings.Join(s.Problems, "\n"), reason) {
		r.t.Errorf("the problems are %q; want %q", s.Problems, reason)
	}
}

// p256 asks for a key to be generated or, given a PEM file's content, imported.
func p256(t *testing.T, name, provider string, file []byte) control.NewKey {
	t.Helper()
	k := control.NewKey{Name: name, Provider: provider, Uses: usesOf(t, "sign"), Key: op.Key{Type: op.KeyP256, Bits: 256}}
	if file != nil {
		var err error
		k.Key, err = keyfile.Parse(file, keyfile.Options{})
		ok(t, err)
	}
	return k
}

func usesOf(t *testing.T, names ...string) op.Uses {
	t.Helper()
	uses, err := op.ParseUses(names)
	ok(t, err)
	return uses
}

func (r *keyRig) add(k control.NewKey) error {
	_, err := control.AddKey.Call(r.t.Context(), r.admin, k)
	return err
}

func (r *keyRig) generate(name, provider string) heldKey {
	r.t.Helper()
	ok(r.t, r.add(p256(r.t, name, provider, nil)))
	return r.open(name)
}

func (r *keyRig) remove(name string) error {
	_, err := control.DeleteKey.Call(r.t.Context(), r.admin, control.Removal{Name: name})
	return err
}

func (r *keyRig) open(name string) heldKey {
	r.t.Helper()
	k, err := hold(r.admin, name, nil)
	ok(r.t, err)
	return k
}

func (r *keyRig) wantNoKey(name string) {
	r.t.Helper()
	if _, err := hold(r.admin, name, nil); !errors.Is(err, op.ErrUnknownKey) {
		r.t.Errorf("opening %s: %v", name, err)
	}
}

// wantServing checks a key by a handle from before, and by its name.
func (r *keyRig) wantServing(k heldKey) {
	r.t.Helper()
	again := r.open(k.Info.Name)
	ok(r.t, errors.Join(k.sign(), again.sign()))
	if string(again.Info.ID) != string(k.Info.ID) {
		r.t.Errorf("%s is another key now", k.Info.Name)
	}
}

func (r *keyRig) record(name string) string { return filepath.Join(r.StateDir, "keys", name+".json") }

// keyFiles returns the content of every file in the state folder that may tell of a key.
func (r *keyRig) keyFiles() map[string]string {
	r.t.Helper()
	files := map[string]string{}
	ok(r.t, fs.WalkDir(os.DirFS(r.StateDir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || path == "lock" || path == "state.json" || strings.HasPrefix(path, "logins/") {
			return err
		}
		if content, err := os.ReadFile(filepath.Join(r.StateDir, path)); !errors.Is(err, fs.ErrNotExist) {
			files[path] = string(content)
			return err
		}
		return nil
	}))
	return files
}

func (r *keyRig) objects() int {
	r.t.Helper()
	n, err := r.card.StoredObjects()
	ok(r.t, err)
	return n
}

// pkcs11Tool acts as another program that uses the card.
func (r *keyRig) pkcs11Tool(args ...string) daemontest.Result {
	return daemontest.Run(exec.Command("pkcs11-tool",
		append([]string{"--module", r.card.Module, "--token-label", r.card.Label, "--login", "--pin", hsmtest.PIN}, args...)...))
}

func (r *keyRig) destroyObject(kind, label string) {
	r.t.Helper()
	ok(r.t, r.pkcs11Tool("--delete-object", "--type", kind, "--label", label).Err)
}

// A heldKey is a handle to a named key.
type heldKey struct {
	ipc.OpenedKey
	link *link.Link
}

func hold(l *link.Link, name string, id []byte) (heldKey, error) {
	k := heldKey{link: l}
	err := l.Call(context.Background(), &ipc.OpenKey{Name: name, ID: id}, &k.OpenedKey)
	return k, err
}

func (k heldKey) do(request op.Request) ([]byte, error) {
	var out ipc.Output
	err := k.link.Call(context.Background(), &ipc.Operate{Key: k.Handle, Request: request}, &out)
	return out.Result.Output, err
}

var errWrongKey = errors.New("the signature is not that of the key that was opened")

// sign is for a P-256 key.
func (k heldKey) sign() error {
	digest := sha256.Sum256([]byte(rand.Text()))
	signature, err := k.do(op.Request{Algorithm: op.ECDSA, Verb: op.Sign, Hash: crypto.SHA256, Input: digest[:]})
	if err != nil {
		return fmt.Errorf("signing with %s: %w", k.Info.Name, err)
	}
	public, err := x509.ParsePKIXPublicKey(k.Info.SPKI)
	if err == nil && !ecdsa.Verify(public.(*ecdsa.PublicKey), digest[:], new(big.Int).SetBytes(signature[:32]), new(big.Int).SetBytes(signature[32:])) {
		return errWrongKey
	}
	return err
}

// newP256 returns a key's PEM file, and the id that the daemon gives it.
func newP256(t *testing.T) (file []byte, id string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ok(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	ok(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	ok(t, err)
	sum := sha256.Sum256(public)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), string(sum[:])
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	ok(t, err)
	return string(content)
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	ok(t, os.MkdirAll(filepath.Dir(path), 0o700))
	ok(t, os.WriteFile(path, []byte(content), 0o600))
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want an error with %q", err, text)
	}
}

func (k heldKey) release(t *testing.T) {
	t.Helper()
	ok(t, k.link.Call(t.Context(), &ipc.Release{Handle: ipc.Handle{Value: k.Handle}}, &ipc.Empty{}))
}
