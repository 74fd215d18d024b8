package main

import (
	"context"
	"errors"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/control"
)

// A subject is a set of processes that some faults replace.
type subject string

const (
	theDaemon  subject = "the daemon"
	theProxies subject = "the proxies"
)

// A fault is one way to break the rig.
type fault struct {
	name     string
	weight   int // its share of a plan
	replaces subject
	// slow holds requests for hang_timeout. Several in a row would outlast any deadline.
	slow bool
	// cause returns once the fault has been felt. Recovery may still be under way.
	cause func(r *rig, ctx context.Context, s step) error
}

var faults = []fault{
	{name: "kill -9 the daemon", weight: 5, replaces: theDaemon, cause: (*rig).killDaemon},
	{name: "restart the daemon", weight: 1, replaces: theDaemon, cause: (*rig).restartDaemon},
	{name: "reload the daemon", weight: 2, cause: (*rig).reloadDaemon},
	{name: "reload with a bad file", weight: 2, cause: (*rig).reloadBadFile},
	{name: "damage a key and reload", weight: 2, cause: (*rig).damageAndReload},
	{name: "damage a key and restart", weight: 3, replaces: theDaemon, cause: (*rig).damageAndRestart},
	{name: "kill -9 a key command", weight: 2, cause: (*rig).killKeyCommand},
	{name: "kill -9 the daemon in a key command", weight: 3, replaces: theDaemon, cause: (*rig).killDaemonInKeyCommand},
	{name: "reload the proxies", weight: 4, replaces: theProxies, cause: (*rig).reloadProxies},
	{name: "kill -9 the worker", weight: 3, cause: breaksCard(signalWorker(syscall.SIGKILL))},
	{name: "freeze the worker", weight: 1, slow: true, cause: breaksCard(signalWorker(syscall.SIGSTOP))},
	{name: "crash in the module", weight: 2, cause: breaksCard(setOnce(hsmtest.CrashNext))},
	{name: "hang in the module", weight: 1, slow: true, cause: breaksCard(setOnce(hsmtest.HangNext))},
	{name: "drop all sessions", weight: 3, cause: breaksCard(func(r *rig, _ context.Context, _ step) error { return r.card.DropSessions() })},
	{name: "pull the card", weight: 1, cause: breaksCard((*rig).pullCard)},
	{name: "wrong results", weight: 3, cause: (*rig).spoilResults},
}

func (r *rig) killDaemon(ctx context.Context, s step) error {
	return r.replaceDaemon(ctx, s, func() error { r.daemon.Kill(); return nil })
}

func (r *rig) restartDaemon(ctx context.Context, s step) error {
	return r.replaceDaemon(ctx, s, r.daemon.Stop)
}

func (r *rig) replaceDaemon(ctx context.Context, s step, end func() error) error {
	r.monitor.up.Lock()
	defer r.monitor.up.Unlock()
	if err := r.closeBooks(ctx, end); err != nil {
		return err
	}
	pause(ctx, s.outage)
	if err := r.daemon.Restart(ctx); err != nil {
		return err
	}
	return r.daemon.Await(ctx, func() bool {
		_, err := r.monitor.get("/livez")
		return err == nil
	})
}

// reloadDaemon changes a setting of the card every other time or so, which replaces the provider.
func (r *rig) reloadDaemon(ctx context.Context, s step) error {
	if err := r.daemon.Configure(r.config(s.sessions)); err != nil {
		return err
	}
	r.sessions = s.sessions
	return r.daemon.Reload(ctx)
}

// mistakes are edits to the configuration that a reload must refuse.
var mistakes = []struct{ what, right, wrong string }{
	{"a misspelt setting", "providers:", "polcy: ordered\nproviders:"},
	{"broken YAML", "keys:", "keys: [{"},
	{"a key file that does not exist", fileKey + ".key", fileKey + ".kye"},
	{"a module that does not exist", `.so"`, `.os"`},
}

func (r *rig) reloadBadFile(ctx context.Context, s step) error {
	if err := r.settle(ctx); err != nil { // only a key that serves is protected
		return err
	}
	mistake := mistakes[s.variant%len(mistakes)]
	if err := r.daemon.Configure(strings.Replace(r.config(r.sessions), mistake.right, mistake.wrong, 1)); err != nil {
		return err
	}
	if r.daemon.Reload(ctx) == nil {
		return errors.New("the daemon accepted " + mistake.what)
	}
	return r.daemon.Configure(r.config(r.sessions))
}

func (r *rig) reloadProxies(ctx context.Context, _ step) error {
	errs := make([]error, len(r.sites))
	var all sync.WaitGroup
	for i, s := range r.sites {
		all.Go(func() { errs[i] = s.proxy.Reload(ctx) })
	}
	all.Wait()
	return errors.Join(errs...)
}

// breaksCard waits for the card to be up, harms it, and waits until the daemon has noticed.
func breaksCard(harm func(*rig, context.Context, step) error) func(*rig, context.Context, step) error {
	return func(r *rig, ctx context.Context, s step) error {
		var restarts int
		if err := r.awaitStatus(ctx, "the card to come up", func(s control.DaemonStatus) bool {
			restarts = s.Providers[0].Restarts
			return s.Providers[0].State == control.Up
		}); err != nil {
			return err
		}
		if err := harm(r, ctx, s); err != nil {
			return err
		}
		return r.awaitStatus(ctx, "the daemon to notice", func(s control.DaemonStatus) bool {
			return s.Providers[0].State != control.Up || s.Providers[0].Restarts > restarts
		})
	}
}

func signalWorker(signal syscall.Signal) func(*rig, context.Context, step) error {
	return func(r *rig, _ context.Context, _ step) error {
		family, err := meter.Family(r.daemon.PID())
		if err != nil {
			return err
		}
		for _, worker := range family[1:] {
			if err := syscall.Kill(worker, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
				return err
			}
		}
		return nil
	}
}

func setOnce(s hsmtest.Switch) func(*rig, context.Context, step) error {
	return func(r *rig, _ context.Context, _ step) error { return r.card.Set(s, 1) }
}

func (r *rig) pullCard(ctx context.Context, s step) error {
	if err := r.card.Set(hsmtest.Removed, 1); err != nil {
		return err
	}
	pause(ctx, s.outage)
	return r.card.Set(hsmtest.Removed, 0)
}

// spoilResults has the card get a few results wrong, far enough apart that no
// request gets two: the daemon takes that for a broken card, and gives up.
func (r *rig) spoilResults(ctx context.Context, _ step) error {
	for range 3 {
		if err := r.card.Set(hsmtest.WrongNext, 1); err != nil {
			return err
		}
		if err := r.daemon.Await(ctx, func() bool {
			pause(ctx, 10*time.Millisecond)
			left, err := r.card.Get(hsmtest.Record(hsmtest.WrongNext))
			return err == nil && left == 0
		}); err != nil {
			return err
		}
		r.spoiled++
		if err := r.awaitProgress(ctx); err != nil {
			return err
		}
	}
	return nil
}
