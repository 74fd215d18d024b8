package daemon

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/server"
)

// findTimeout is how long a start or reload waits for tokens to find their keys.
const findTimeout = 5 * time.Second

// A setup is a configuration as it runs. It does not change once published.
type setup struct {
	cfg  *config.Config
	keys keySet
}

// apply switches to config. Everything that can fail comes first, so that
// an error leaves the old configuration running.
func (d *daemon) apply(cfg *config.Config) error {
	d.changing.Lock()
	defer d.changing.Unlock()
	old := d.current.Load().cfg
	if err := checkReloadable(old, cfg); err != nil {
		return err
	}
	keys, defs, err := readKeys(cfg, d.state)
	if err != nil {
		return err
	}
	var listeners []*socket
	watching, err := d.prepareMetrics(cfg.Metrics.Listen)
	if err == nil {
		listeners, err = d.sockets.prepare(cfg)
	}
	if err != nil {
		d.abandonMetrics(watching)
		wipeKeys(defs)
		return err
	}

	d.log.SetLevel(hclog.LevelFromString(cfg.Log.Level))
	limits := cfg.Limits
	d.server.SetLimits(server.Limits{
		Connections: limits.Connections, ConnectionsPerUser: limits.ConnectionsPerUser,
		SharedMemory: limits.SharedMemory, SharedMemoryPerUser: limits.SharedMemoryPerUser,
	})
	d.engine.Apply(engine.Config{
		Providers: d.openProviders(old, cfg),
		Policy:    engine.Policy(cfg.Policy), Legacy: cfg.Legacy, Timeout: cfg.Timeout, Gate: d.gate(cfg),
		Limits: engine.Limits{
			Keys: limits.Keys, KeysPerUser: limits.KeysPerUser,
			Streams: limits.Streams, StreamsPerUser: limits.StreamsPerUser,
			Queue: limits.Queue, QueuePerUser: limits.QueuePerUser,
		},
	}, defs)
	d.configureAudit(cfg)
	d.current.Store(&setup{cfg: cfg, keys: keys})

	ctx, cancel := context.WithTimeout(context.Background(), findTimeout)
	defer cancel()
	d.engine.FindKeys(ctx, true)
	d.expectWork()
	d.sockets.commit(listeners, d.server.Serve)
	d.commitMetrics(watching)
	d.reloadError.Store(nil)
	d.logSetup()
	return nil
}

func checkReloadable(old, next *config.Config) (err error) {
	for _, setting := range []struct{ name, was, is string }{
		{"state_dir", old.StateDir, next.StateDir},
		{"log.format", old.Log.Format, next.Log.Format},
	} {
		if setting.was != setting.is {
			err = errors.Join(err, fmt.Errorf("%s changed from %q to %q, which needs a restart", setting.name, setting.was, setting.is))
		}
	}
	return err
}

// openProviders keeps each provider whose settings are unchanged, and opens
// the rest side by side, since a token may be slow to start.
func (d *daemon) openProviders(old, next *config.Config) []engine.NamedProvider {
	providers := make([]engine.NamedProvider, len(next.Providers))
	var opening sync.WaitGroup
	for i, p := range next.Providers {
		providers[i].Name, providers[i].OnHost = p.Name, p.Type == config.TypeCPU
		running, err := d.engine.Provider(p.Name)
		switch {
		case err == nil && slices.ContainsFunc(old.Providers, func(was config.Provider) bool { return sameDevice(was, p) }):
			if token, ok := running.(interface{ Reread() }); ok {
				token.Reread()
			}
			providers[i].Provider = running
		case p.Type == config.TypeCPU:
			providers[i].Provider = cpu.New(p.Kernel)
		default:
			opening.Go(func() { providers[i].Provider = d.tokens.open(p) })
		}
	}
	opening.Wait()
	return providers
}

// sameDevice ignores counters, which the provider knows nothing of.
func sameDevice(a, b config.Provider) bool {
	a.Profiles, a.Counters, b.Profiles, b.Counters = nil, nil, nil, nil
	return reflect.DeepEqual(a, b)
}

func (d *daemon) logSetup() {
	status := d.status(engine.Caller{Admin: true})
	for _, p := range status.Providers {
		d.log.Info("provider", "name", p.Name, "state", p.State, "description", p.Description)
	}
	for _, warning := range status.Warnings {
		d.log.Warn("check the set-up", "warning", warning)
	}
	for _, problem := range status.Problems {
		d.log.Error("degraded", "problem", problem)
	}
}
