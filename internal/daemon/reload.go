package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/daemon/metrics"
	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/remote"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
	"github.com/p11accel/p11accel/ipc/server"
)

// A setup is a configuration as it runs. It does not change once published.
type setup struct {
	config             *config.Config
	problems, warnings []string // about its keys and the state folder
}

func (d *daemon) config() *config.Config { return d.current.Load().config }

// A change is a configuration that has been made ready, and is not yet in use.
type change struct {
	config   *config.Config
	starting bool // there is no other to keep, so a key that cannot be read is no reason to refuse it
	definitions
	secret    *[32]byte
	metrics   *metrics.Server
	service   *remote.Server
	identity  *mtls.Identity // the service's
	sockets   []*socket
	providers []*provider.Instance
}

func (d *daemon) reload() {
	notifyReloading()
	defer notifyReady()
	cfg, err := d.options.load()
	if err == nil {
		err = d.apply(&change{config: cfg})
	}
	if err != nil {
		d.reloadError.Store(&err)
		d.log.Error("reload failed; the old configuration is still running", "error", err.Error())
		return
	}
	d.log.Info("configuration reloaded")
}

// apply switches to a configuration, whole or not at all.
func (d *daemon) apply(c *change) error {
	d.changing.Lock()
	defer d.changing.Unlock()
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
	if err := errors.Join(d.readConfigured(c, loader), d.readStored(&c.definitions, loader)); err != nil {
		return err
	}
	d.readSecret(c)
	if c.metrics, err = d.prepareMetrics(c.config.Metrics.Listen); err != nil {
		return err
	}
	if err := d.prepareService(c); err != nil {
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
	if err := d.addOffered(c, loader); err != nil {
		return err
	}
	if err := d.checkKeysStay(c); err != nil {
		return err
	}
	return d.sockets.permit(c.sockets, wanted)
}

// readSecret never fails a change: only v1.5 decryption on some tokens needs the secret.
func (d *daemon) readSecret(c *change) {
	type outcome struct {
		secret *[32]byte
		err    error
	}
	got, err := inTime(readTimeout, func() (o outcome) {
		o.secret, o.err = d.state.Secret()
		return o
	}, func(outcome) {})
	switch c.secret, err = got.secret, cmp.Or(err, got.err); {
	case err == nil || d.stateError != nil:
	case c.secret == nil:
		c.problems = append(c.problems, fmt.Sprintf("v1.5 decryption on tokens without raw RSA is refused until state.json is restored, or removed for a new secret, and the daemon reloaded: %v", err))
	case errors.Is(err, fs.ErrNotExist):
		c.warnings = append(c.warnings, fmt.Sprintf("a restart would draw a new secret for implicit rejection: %v", err))
	default:
		c.problems = append(c.problems, fmt.Sprintf("a restart would not find the secret for implicit rejection; restore it and reload: %v", err))
	}
}

func (d *daemon) abandon(c *change) {
	c.wipe()
	d.abandonMetrics(c.metrics)
	d.abandonService(c)
	d.sockets.abandon(c.sockets)
	for _, p := range except(c.providers, d.engine.Providers()) {
		_ = p.Close() // it has done no work
	}
}

// commit cannot fail.
func (d *daemon) commit(c *change) {
	cfg, limits := c.config, c.config.Limits
	d.log.SetLevel(hclog.LevelFromString(cfg.Log.Level))
	d.keyLog.SetOneByOne(cfg.Log.KeyUse == config.KeyUseAll)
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
	requireOfPools(c)
	if removed := d.engine.Apply(d.engineConfig(c), c.keys); removed != nil {
		d.log.Warn("keys removed", "keys", plain.Text(strings.Join(fewOf(removed, "keys"), ", ")))
	}
	d.configureAudit(cfg)
	d.current.Store(&setup{config: cfg, problems: c.problems, warnings: fewOf(c.warnings, "warnings about keys")})
	d.sockets.commit(c.sockets)

	refreshing.Wait()
	d.findNow()
	d.expectWork()
	d.retirer.wake()
	d.commitMetrics(c.metrics)
	d.commitService(c)
	d.reloadError.Store(nil)
	d.logSetup()
}

func (d *daemon) engineConfig(c *change) engine.Config {
	cfg, limits := c.config, c.config.Limits
	rate, _ := keyring.ParseRate(limits.RatePerUser) // the loader has checked it
	return engine.Config{
		Providers: c.providers, Policy: engine.Policy(cfg.Policy), Legacy: cfg.Legacy, Timeout: cfg.Timeout, Gate: d.gate(cfg),
		OutageWait: cfg.OutageWait, Secret: c.secret, Witness: d.witness(cfg),
		Limits: engine.Limits{
			Keys:    keyring.Limit{Total: limits.Keys, PerUser: limits.KeysPerUser},
			Streams: keyring.Limit{Total: limits.Streams, PerUser: limits.StreamsPerUser},
			Queue:   keyring.Limit{Total: limits.Queue, PerUser: limits.QueuePerUser},
			Rate:    rate,
		},
	}
}

// checkKeysStay refuses a change that would lose a key which the operator has not removed.
func (d *daemon) checkKeysStay(c *change) error {
	ctx, cancel := context.WithTimeout(context.Background(), successorTimeout)
	defer cancel()
	var losses []string
	for _, err := range d.engine.Keys.Vet(ctx, new(d.engineConfig(c)).KeySettings(), c.keys) {
		losses = append(losses, err.Error())
	}
	return errorOf(losses, "keys that would be lost")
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
