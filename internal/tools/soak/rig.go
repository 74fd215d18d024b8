package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// cardLatency keeps requests inside the card, for the faults to catch.
const cardLatency = 2 * time.Millisecond

// A rig is everything that runs. The card is the daemon's only provider, so a
// request that a fault catches has to wait for the recovery.
type rig struct {
	dir     string
	card    *hsmtest.Card
	daemon  *daemontest.Daemon
	sites   []*site
	touched []*site // those whose keys get damaged
	monitor monitor

	spare       proxytest.Identity // a key that no site uses
	firstStock  stock
	scratchKeys int
	cutShort    int // key commands that a kill found under way

	hangTimeout time.Duration // zero for the default
	sessions    int           // the card's setting now

	books   books
	spoiled int // wrong results that the card has returned
}

func (r *rig) start(ctx context.Context) (err error) {
	lib, err := daemontest.Libs()
	if err != nil {
		return err
	}
	if r.dir, err = os.MkdirTemp("", "p11accel-soak"); err != nil {
		return err
	}
	identities, err := r.makeCard()
	if err != nil {
		return err
	}
	filed, err := proxytest.NewIdentity(r.dir, fileKey, proxytest.P256)
	if err != nil {
		return err
	}
	if err := r.monitor.reserve(); err != nil {
		return err
	}
	if r.daemon, err = daemontest.Start(ctx, daemontest.Options{Config: r.config(r.sessions)}); err != nil {
		return err
	}
	if err := r.awaitCard(ctx); err != nil {
		return err
	}
	for _, program := range []string{nginx, haproxy} {
		for _, kind := range keyKinds {
			for _, name := range []string{string(kind), ""} {
				if err := r.addSite(ctx, &site{program: program, kind: kind, name: name}, lib, identities[kind]); err != nil {
					return err
				}
			}
		}
	}
	if err := r.startTargets(ctx, lib, filed); err != nil {
		return err
	}
	r.firstStock, err = r.stock()
	return err
}

func (r *rig) addSite(ctx context.Context, s *site, lib string, id proxytest.Identity) error {
	if err := s.start(ctx, r, lib, id); err != nil {
		return fmt.Errorf("%s: %w", s, err)
	}
	r.sites = append(r.sites, s)
	return nil
}

// makeCard stores a key of each kind on a new card, under the kind's name.
func (r *rig) makeCard() (map[proxytest.KeyKind]proxytest.Identity, error) {
	module, err := hsmtest.NewCardModule(filepath.Join(r.dir, "card"))
	if err != nil {
		return nil, err
	}
	if r.card, err = module.NewCard("web", "ncp"); err != nil {
		return nil, err
	}
	identities := map[proxytest.KeyKind]proxytest.Identity{}
	for _, kind := range keyKinds {
		name := string(kind)
		if identities[kind], err = proxytest.NewIdentity(r.dir, name, kind); err != nil {
			return nil, err
		}
		if err := r.card.Import(name, identities[kind].Key); err != nil {
			return nil, err
		}
	}
	return identities, r.card.Set(hsmtest.LatencyMicros, int(cardLatency.Microseconds()))
}

func (r *rig) config(sessions int) string {
	config := fmt.Sprintf("providers:\n  - name: card0\n    type: pkcs11\n    module: %q\n    token: web\n    pin_file: %q\n"+
		"    sessions: %d\n    profile: ncp\n    counters: {path: %q}\n", r.card.Module, r.card.PINFile, sessions, r.card.CounterPath("ncp"))
	if r.hangTimeout > 0 {
		config += fmt.Sprintf("    hang_timeout: %v\n", r.hangTimeout)
	}
	config += fmt.Sprintf("metrics: {listen: %q}\nkeys:\n  - {name: %s, file: %q}\n", r.monitor.address, fileKey, filepath.Join(r.dir, fileKey+".key"))
	for _, kind := range keyKinds {
		config += fmt.Sprintf("  - {name: %s, uri: %q}\n", kind, r.card.URI(string(kind)))
	}
	return config
}

// status asks over a socket of our own, which is much quicker than the command.
func (r *rig) status(ctx context.Context) (control.DaemonStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	l, err := link.Dial(ctx, r.daemon.Socket, "soak")
	if err != nil {
		return control.DaemonStatus{}, fmt.Errorf("asking for the daemon's status: %w", err)
	}
	defer l.Close()
	return control.Status.Call(ctx, l, control.None{})
}

// awaitStatus waits until the daemon's status is as done wants it.
func (r *rig) awaitStatus(ctx context.Context, what string, done func(control.DaemonStatus) bool) error {
	var last control.DaemonStatus
	var err error
	if r.daemon.Await(ctx, func() bool {
		if last, err = r.status(ctx); err == nil && done(last) {
			return true
		}
		pause(ctx, 20*time.Millisecond)
		return false
	}) == nil {
		return nil
	}
	text, _ := json.Marshal(last)
	return errors.Join(fmt.Errorf("gave up waiting for %s; the last status was %s", what, text), err)
}

func (r *rig) awaitCard(ctx context.Context) error {
	return r.awaitStatus(ctx, "the card to come up", func(s control.DaemonStatus) bool { return s.Providers[0].State == control.Up })
}

// awaitProgress waits until every site has finished more handshakes than it had under way.
func (r *rig) awaitProgress(ctx context.Context) error {
	var goals []int64
	for _, s := range r.sites {
		goals = append(goals, s.ended()+2*callersPerSite)
	}
	for i, s := range r.sites {
		if r.daemon.Await(ctx, func() bool { return s.ended() >= goals[i] || s.failed.Load() > 0 }) != nil {
			return fmt.Errorf("%s makes no more handshakes", s)
		}
	}
	return nil
}

// logs returns the end of every log.
func (r *rig) logs() string {
	var all strings.Builder
	add := func(name, log string) {
		lines := strings.SplitAfter(log, "\n")
		fmt.Fprintf(&all, "\n--- %s\n%s", name, strings.Join(lines[max(len(lines)-30, 0):], ""))
	}
	if r.daemon != nil {
		add("the daemon", r.daemon.Log())
	}
	for _, s := range r.sites {
		if s.failed.Load() > 0 {
			add(s.String(), s.proxy.Log())
		}
	}
	return all.String()
}

func (r *rig) stopProxies() (err error) {
	for _, s := range r.sites {
		err = errors.Join(err, s.proxy.Stop())
	}
	return err
}

// close ends whatever start got as far as starting.
func (r *rig) close() (err error) {
	if r.card != nil {
		err = r.card.Release()
	}
	err = errors.Join(err, r.stopProxies())
	if r.daemon != nil {
		err = errors.Join(err, r.daemon.Close())
	}
	if r.monitor.reserved != nil {
		err = errors.Join(err, r.monitor.reserved.Close())
	}
	return errors.Join(err, os.RemoveAll(r.dir))
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
