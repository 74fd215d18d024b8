package hsm

import (
	"crypto/elliptic"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func TestSessionLimits(t *testing.T) {
	for name, limits := range map[string]struct{ atStart, later int }{"one": {1, 1}, "unannounced": {0, 6}, "none": {0, 0}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, c, p := onCard(t, switches{hsmtest.MaxSessions: limits.atStart})
			c.Set(hsmtest.MaxSessions, limits.later)
			c.Set(hsmtest.LatencyMicros, 1000)
			key := load(t, p, material(ecKey(elliptic.P256())))
			crowd(t, 64, func() error { return sign(p, key) })

			// A reload opens the new provider before it closes the old.
			next := r.up(settings(c.Token))
			p.Close()
			ok(t, sign(next, load(t, next, located(must(generateKey(next, "new", provider.KeySpec{Type: op.KeyP256}))))))
			wantRecord(t, c, hsmtest.Overlaps, 0)
			if limits.atStart == 1 {
				wantRecord(t, c, hsmtest.Logins, 1)
			}
			next.Close()
			wantRecord(t, c, hsmtest.Sessions, 0)
		})
	}
}

func TestRecovery(t *testing.T) {
	signal := func(r *rig, s syscall.Signal) { ok(r, syscall.Kill(r.workers()[0], s)) }
	faults := map[string]func(*rig, card, *Provider){
		"dropped sessions": func(_ *rig, c card, _ *Provider) { c.DropSessions() },
		"crash":            func(_ *rig, c card, _ *Provider) { c.Set(hsmtest.CrashNext, 1) },
		"hang":             func(_ *rig, c card, _ *Provider) { c.Set(hsmtest.HangNext, 1) },
		"killed":           func(r *rig, _ card, _ *Provider) { signal(r, syscall.SIGKILL) },
		"stopped":          func(r *rig, _ card, _ *Provider) { signal(r, syscall.SIGSTOP) },
		"pulled": func(r *rig, c card, p *Provider) {
			c.Set(hsmtest.Removed, 1)
			fails(r, p.Refresh(ctx), op.ErrUnknownKey, `no token "web"`)
			c.Set(hsmtest.Removed, 0)
		},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, c := newRig(t), newCard(t, nil)
			ok(t, c.Import("stored", ecKey(elliptic.P256())))
			s := settings(c.Token)
			if name == "hang" || name == "stopped" {
				s.HangTimeout = 2 * time.Second
			}
			p := r.up(s)
			keys := []provider.Key{load(t, p, material(rsaKey())), load(t, p, material(ecKey(elliptic.P256()))), load(t, p, located(c.URI("stored")))}
			throwaway := load(t, p, provider.KeySource{Generate: &provider.KeySpec{Type: op.KeyP256}})
			stream := must(p.OpenStream(ctx, nil, op.Request{Algorithm: op.SHA256, Verb: op.Digest}))
			must(feed(p, stream, random(9), false))

			fault(r, c, p)
			for i := range keys { // in another order, so that the old handles name other keys
				crowd(t, 4, func() error { return patiently(func() error { return sign(p, keys[len(keys)-1-i]) }) })
			}
			if p.State().Restarts == 0 {
				t.Error("no restart was counted")
			}
			fails(t, patiently(func() error { return sign(p, throwaway) }), op.ErrKeyChanged)
			_, err := feed(p, stream, nil, true)
			fails(t, err, op.ErrUnavailable)
			wantRecord(t, c, hsmtest.BadLogins, 0)
		})
	}
}

func TestSlowGenerationIsNoHang(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	s := settings(c.Token)
	s.HangTimeout = 2 * time.Second
	p := r.up(s)
	c.Set(hsmtest.KeygenMicros, 2_500_000)
	spec, stored := provider.KeySpec{Type: op.KeyP256}, make(chan error, 1)
	go func() { _, err := generateKey(p, "slow", spec); stored <- err }()
	ok(t, sign(p, load(t, p, provider.KeySource{Generate: &spec})))
	ok(t, <-stored)
	if p.State().Restarts != 0 {
		t.Error("a generation was cut short")
	}
}

func TestQueueInASlowDeviceIsNoHang(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, switches{hsmtest.Engines: 1})
	s := settings(c.Token)
	s.HangTimeout = 2 * time.Second
	p := r.up(s)
	key := load(t, p, material(ecKey(elliptic.P256())))
	c.Set(hsmtest.LatencyMicros, 100_000)
	var callers sync.WaitGroup
	for range 30 {
		callers.Go(func() {
			if err := sign(p, key); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
}

func TestReplacedKeyIsNeverUsed(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	ok(t, c.Import("www", ecKey(elliptic.P256())))
	ok(t, c.ImportAES("aes", random(16)))
	p := r.up(settings(c.Token))
	pair, secret := load(t, p, located(c.URI("www"))), load(t, p, located(c.URI("aes")))
	for label, spec := range map[string]provider.KeySpec{"www": {Type: op.KeyP256}, "aes": {Type: op.KeyAES, Bits: 128}} {
		ok(t, p.DeleteKey(ctx, c.URI(label)))
		must(generateKey(p, label, spec))
	}
	for range 2 {
		fails(t, patiently(func() error { return sign(p, pair) }), op.ErrKeyChanged)
		fails(t, patiently(func() error {
			_, err := run(p, secret, op.Request{Algorithm: op.AES128ECB, Verb: op.Encrypt, Input: random(16)})
			return err
		}), op.ErrKeyChanged)
		c.DropSessions()
		ok(t, p.Refresh(ctx))
	}
	ok(t, sign(p, load(t, p, located(c.URI("www")))))
}

func TestOneWrongTrialDoesNotCostAStoredKey(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	ok(t, c.Import("www", ecKey(elliptic.P256())))
	p := r.up(settings(c.Token))
	c.Set(hsmtest.WrongNext, 1)
	ok(t, sign(p, load(t, p, located(c.URI("www")))))
}

func TestExpiredWorkIsDropped(t *testing.T) {
	t.Parallel()
	_, c, p := onCard(t, switches{hsmtest.MaxSessions: 1})
	key := load(t, p, material(rsaKey()))
	before, first := c.Get(hsmtest.Operations), make(chan error, 1)
	c.Set(hsmtest.HangNext, 1)
	go func() { first <- sign(p, key) }()
	await(t, "the session to be taken", func() bool { return c.Get(hsmtest.Hung) == 1 })
	late := &provider.Task{Request: op.Request{Algorithm: op.SHA1, Verb: op.Digest}, Deadline: time.Now()}
	p.Run([]*provider.Task{late})
	fails(t, late.Err, op.ErrDeadline)
	c.Release()
	ok(t, <-first)
	wantRecord(t, c, hsmtest.Operations, before+1)
}

func TestWorkerIsSharedAndEndsWithItsLastProvider(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	second := c.Sibling("second")
	a, b := r.up(settings(c.Token)), r.up(settings(second.Token))
	if len(r.workers()) != 1 {
		t.Fatalf("workers: %v", r.workers())
	}
	pid := r.workers()[0]
	// Only root can look into a process that is not dumpable.
	environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	if err == nil && (os.Geteuid() != 0 || strings.Contains(string(environment), hsmtest.PIN)) {
		t.Error("the worker is dumpable, or has the PIN in its environment")
	}
	a.Close()
	key := load(t, b, material(rsaKey()))
	ok(t, sign(b, key))

	second.Set(hsmtest.HangNext, 1)
	stuck := make(chan error, 1)
	go func() { stuck <- sign(b, key) }()
	await(t, "a call to hang", func() bool { return second.Get(hsmtest.Hung) == 1 })
	b.Close()
	fails(t, <-stuck, op.ErrUnavailable)
	await(t, "the worker to end", func() bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) })
}

func TestHungCardDoesNotHoldItsTwinDown(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	first, second := settings(c.Token), settings(c.Sibling("second").Token)
	first.HangTimeout, second.HangTimeout = 2*time.Second, 2*time.Second
	hung, twin := r.up(first), r.up(second)
	key := load(t, twin, material(rsaKey()))
	c.Set(hsmtest.Hang, 1)
	await(t, "the twin to be back", func() bool { return twin.State().Restarts > 0 })
	ok(t, patiently(func() error { return sign(twin, key) }))
	fails(t, hung.State().Down, op.ErrUnavailable)
	c.Release()
	await(t, "the card to be back", func() bool { return hung.State().Down == nil })
}

func TestRemoteModuleThatNeverReconnects(t *testing.T) {
	t.Parallel()
	r, c := newRig(t), newCard(t, nil)
	s := settings(c.Token)
	s.Module = must(filepath.Glob("/usr/lib/*/pkcs11/p11-kit-client.so"))[0]
	s.Env = append(s.Env, "P11_KIT_SERVER_ADDRESS=|p11-kit remote "+c.Module)
	p := r.up(s)
	key := load(t, p, material(rsaKey()))
	c.Set(hsmtest.CrashNext, 1)
	crowd(t, 4, func() error { return patiently(func() error { return sign(p, key) }) })
	checkBulk(t, p, op.SHA256, 64)
	if p.State().Restarts == 0 {
		t.Error("no restart was counted")
	}
}

func TestTokenNewerThanTheSharedWorker(t *testing.T) {
	t.Parallel()
	r, first := newRig(t), hsmtest.SoftHSM(t, "first")
	old := r.up(settings(first))
	r.up(settings(must(first.NewToken("second"))))
	if state := old.State(); state.Down != nil || state.Restarts != 0 {
		t.Errorf("the first token was disturbed: %v", state.Down)
	}
}

func TestWorkerAsAnotherUser(t *testing.T) {
	t.Parallel()
	r, token := newRig(t), hsmtest.SoftHSM(t, "web")
	s := settings(token)
	s.User = "no-such-user"
	fails(t, r.open(s).State().Down, op.ErrUnavailable, `"no-such-user"`)
	if s.User = "nobody"; os.Geteuid() != 0 {
		s.User = "root"
		fails(t, r.open(s).State().Down, op.ErrUnavailable, "able to change user")
		return
	}
	for dir := token.Dir; dir != os.TempDir() && strings.HasPrefix(dir, os.TempDir()); dir = filepath.Dir(dir) {
		ok(t, os.Chmod(dir, 0o755))
	}
	ok(t, filepath.WalkDir(token.Dir, func(path string, _ os.DirEntry, err error) error {
		if path == token.PINFile || err != nil {
			return err
		}
		return os.Chmod(path, 0o777)
	}))
	p := r.up(s)
	ok(t, sign(p, load(t, p, material(rsaKey()))))
	proc := fmt.Sprintf("/proc/%d/", r.workers()[0])
	if status := string(must(os.ReadFile(proc + "status"))); !strings.Contains(status, "Uid:\t"+must(user.Lookup("nobody")).Uid) {
		t.Errorf("the worker's status is\n%s", status)
	}
	if owner := must(os.Stat(proc + "mem")).Sys().(*syscall.Stat_t).Uid; owner != 0 {
		t.Errorf("user %d can read the worker's memory", owner)
	}
}
