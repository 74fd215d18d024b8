package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/control"
)

// The keys that get damaged: one that the configuration names, and one that `key import` recorded.
const (
	fileKey     = "filed"
	recordedKey = "recorded"
)

// A target is the file that a site's key depends on.
type target struct {
	path  string
	whole []byte
	other []byte // as valid, but for another key

	// mu is read-held from a handshake's start to its verdict, so that none spans a repair.
	mu      sync.RWMutex
	damaged bool
}

// damages give what to put in a target's place, or nil to remove it.
var damages = []func(*target) []byte{
	func(t *target) []byte { return t.whole[:len(t.whole)/2] },
	func(*target) []byte { return []byte{} },
	func(*target) []byte { return nil },
	func(t *target) []byte { return t.other },
}

// startTargets gives each key that gets damaged a site of its own.
func (r *rig) startTargets(ctx context.Context, lib string, filed proxytest.Identity) error {
	recorded, err := proxytest.NewIdentity(r.dir, recordedKey, proxytest.P256)
	if err != nil {
		return err
	}
	if r.spare, err = proxytest.NewIdentity(r.dir, "spare", proxytest.P256); err != nil {
		return err
	}
	if err := errors.Join(r.daemon.Run("key", "import", recordedKey, recorded.KeyFile).Err,
		r.daemon.Run("key", "import", "spare", r.spare.KeyFile).Err); err != nil {
		return err
	}
	r.books.doubt += 2 // their trials
	for _, k := range []struct {
		name, path, other string
		id                proxytest.Identity
	}{
		{fileKey, filed.KeyFile, r.spare.KeyFile, filed},
		{recordedKey, r.record(recordedKey), r.record("spare"), recorded},
	} {
		t := &target{path: k.path}
		if t.whole, err = os.ReadFile(k.path); err != nil {
			return err
		}
		if t.other, err = os.ReadFile(k.other); err != nil {
			return err
		}
		s := &site{program: nginx, kind: proxytest.P256, name: k.name, target: t}
		if err := r.addSite(ctx, s, lib, k.id); err != nil {
			return err
		}
		r.touched = append(r.touched, s)
	}
	return nil
}

func (r *rig) record(name string) string {
	return filepath.Join(r.daemon.StateDir, "keys", name+".json")
}

// set replaces the file, or with nil removes it.
func (t *target) set(content []byte) error {
	if content == nil {
		return os.Remove(t.path)
	}
	return os.WriteFile(t.path, content, 0o600)
}

// damageAndReload leaves it to the daemon whether to take the reload.
func (r *rig) damageAndReload(ctx context.Context, s step) error {
	return r.whileDamaged(ctx, s, func(*site) error {
		_ = r.daemon.Reload(ctx)
		return nil
	})
}

// damageAndRestart leaves the daemon no copy of the key, so its handshakes must fail.
func (r *rig) damageAndRestart(ctx context.Context, s step) error {
	return r.whileDamaged(ctx, s, func(victim *site) error {
		before := victim.excused.Load()
		if err := r.killDaemon(ctx, s); err != nil {
			return err
		}
		if r.daemon.Await(ctx, func() bool { return victim.excused.Load() > before || victim.failed.Load() > 0 }) != nil {
			return fmt.Errorf("%s did not feel the damage", victim)
		}
		return nil
	})
}

// whileDamaged damages a key, has the daemon read it, and wants a repair and a reload to mend all.
func (r *rig) whileDamaged(ctx context.Context, s step, read func(victim *site) error) error {
	victim := r.touched[s.variant%len(r.touched)]
	t := victim.target
	t.mu.Lock()
	t.damaged = true
	t.mu.Unlock()
	if err := t.set(damages[s.variant/len(r.touched)%len(damages)](t)); err != nil {
		return err
	}
	if err := read(victim); err != nil {
		return err
	}
	if err := r.settle(ctx); err != nil {
		return err
	}
	if err := r.repair(ctx, t); err != nil {
		return err
	}
	return r.awaitStatus(ctx, "health after the repair", func(s control.DaemonStatus) bool { return !s.Degraded })
}

func (r *rig) repair(ctx context.Context, t *target) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.damaged = false
	if err := t.set(t.whole); err != nil {
		return err
	}
	return r.daemon.Reload(ctx)
}
