package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/metrics"
	"github.com/p11accel/p11accel/ipc/server"
)

// A setup is a configuration as it runs. It does not change once published.
type setup struct {
	config   *config.Config
	warnings []string // about its keys
}

func (d *daemon) config() *config.Config { return d.current.Load().config }

// A change is a configuration that has been made ready, and is not yet in use.
type change struct {
	config *config.Config
	definitions
	metrics   *metrics.Server
	sockets   []*socket
	providers []*provider.Instance
}

func (d *daemon) reload() {
	notifyReloading()
	defer notifyReady()
	cfg, err := d.options.Load()
	if err == nil {
		err = d.apply(cfg)
	}
	if err != nil {
		d.reloadError.Store(&err)
		d.log.Error("reload failed; the old configuration is still running", "error", err.Error())
		return
	}
	d.log.Info("configuration reloaded")
}

// apply switches to a configuration, whole or not at all.
func (d *daemon) apply(cfg *config.Config) error {
	d.changing.Lock()
	defer d.changing.Unlock()
	c := &change{config: cfg}
	if err := d.prepare(c); err != nil {
		d.abandon(c)
		return err
	}
	d.commit(c)
	return nil
}

// prepare does everything that can fail. Only its last step touches what is running, and undoes itself.
func (d *daemon) prepare(c *change) (err error) {
	if err := checkReloadable(d.config(), c.config); err != nil {
		return err
	}
	loader := d.loader(c.config)
	if err := errors.Join(c.readConfigured(loader), d.readStored(&c.definitions, loader)); err != nil {
		return err
	}
	if c.metrics, err = d.prepareMetrics(c.config.Metrics.Listen); err != nil {
		return err
	}
	wanted := d.sockets.wanted(c.config)
	if c.sockets, err = d.sockets.prepare(wanted); err != nil {
		return err
	}
	c.providers = d.openProviders(c.config)
	if err := checkSuccessors(d.engine.Providers(), c.providers); err != nil {
		return err
	}
	return d.sockets.permit(c.sockets, wanted)
}

func (d *daemon) abandon(c *change) {
	c.wipe()
	d.abandonMetrics(c.metrics)
	d.sockets.abandon(c.sockets)
	for _, p := range except(c.providers, d.engine.Providers()) {
		_ = p.Close() // it has done no work
	}
}

// commit cannot fail.
func (d *daemon) commit(c *change) {
	cfg, limits := c.config, c.config.Limits
	d.log.SetLevel(hclog.LevelFromString(cfg.Log.Level))
	d.server.SetLimits(server.Limits{
		Connections: limits.Connections, ConnectionsPerUser: limits.ConnectionsPerUser,
		SharedMemory: limits.SharedMemory, SharedMemoryPerUser: limits.SharedMemoryPerUser,
		Descriptors: callerDescriptors(cfg),
	})
	var refreshing sync.WaitGroup
	for _, p := range d.engine.Providers() {
		if slices.Contains(c.providers, p) {
			refreshing.Go(func() { refresh(p, refreshTimeout) })
		}
	}
	d.engine.Apply(engine.Config{
		Providers: c.providers, Policy: engine.Policy(cfg.Policy), Legacy: cfg.Legacy, Timeout: cfg.Timeout, Gate: d.gate(cfg),
		Limits: engine.Limits{
			Keys:    keyring.Limit{Total: limits.Keys, PerUser: limits.KeysPerUser},
			Streams: keyring.Limit{Total: limits.Streams, PerUser: limits.StreamsPerUser},
			Queue:   keyring.Limit{Total: limits.Queue, PerUser: limits.QueuePerUser},
		},
	}, c.keys)
	d.configureAudit(cfg)
	d.current.Store(&setup{config: cfg, warnings: c.warnings})

	refreshing.Wait()
	d.findKeys(context.Background())
	d.expectWork()
	d.sockets.commit(c.sockets)
	d.commitMetrics(c.metrics)
	d.reloadError.Store(nil)
	d.logSetup()
}

func checkReloadable(old, next *config.Config) (err error) {
	if next.Empty && !old.Empty { // as an editor or a full disk may leave it
		return fmt.Errorf("%s is empty: restore it, or write `version: 1` in it to run with no other setting", next.File)
	}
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

func (d *daemon) logSetup() {
	status := d.status(keyring.Daemon())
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
