package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
)

// prepareService finds the change a server for other hosts: none, the running one, or a new one that does not answer yet.
func (d *daemon) prepareService(c *change) (err error) {
	wanted, running := c.config.Remote, d.service.Load()
	if wanted.Listen == "" {
		return nil
	}
	if running != nil && running.Settings().Identity.Files == wanted.Files() {
		c.identity = running.Settings().Identity
	} else {
		c.identity = mtls.Watch(wanted.Files())
		if own, err := c.identity.Current(); own == nil || err != nil && running != nil {
			return fmt.Errorf("remote: %w", err)
		}
	}
	if running != nil && running.Address == wanted.Listen {
		c.service = running
		return nil
	}
	c.service, err = remote.Listen(wanted.Listen, remote.Host{Engine: d.engine, Auditor: d.auditor, Refused: d.refusals.noteClient})
	return err
}

func (d *daemon) abandonService(c *change) {
	if c.service != nil && c.service != d.service.Load() {
		c.service.Close()
	}
}

func (d *daemon) commitService(c *change) {
	cfg, next := c.config, c.service
	if next != nil {
		next.Configure(remote.ServerSettings{
			Identity: c.identity, Connections: clientConnections(cfg),
			Audited: keepsGate(cfg), RequireHardware: cfg.RequireHardware, Policy: engine.Policy(cfg.Policy),
		})
	}
	old := d.service.Swap(next)
	if old == next {
		return
	}
	if old != nil {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), cfg.Timeout)
			defer cancel()
			old.Drain(ctx)
		}()
	}
	if next != nil {
		d.log.Info("serving other hosts", "address", next.Status().Listen)
		go func() {
			if err := next.Serve(); err != nil {
				d.log.Error("other hosts are no longer served", "error", err)
			}
		}()
	}
}

// drainService returns a channel that is closed once other hosts' calls have ended.
func (d *daemon) drainService(ctx context.Context) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if s := d.service.Load(); s != nil {
			s.Drain(ctx)
		}
	}()
	return done
}

// addService completes a status with the service to other hosts.
func (d *daemon) addService(s *control.DaemonStatus, caller keyring.Principal) {
	server := d.service.Load()
	if server == nil {
		return
	}
	s.Remote = new(server.Status())
	if !caller.Admin() {
		s.Remote.Clients = []control.Client{}
	}
	if own, err := server.Settings().Identity.Current(); own.Valid(time.Now()) != nil {
		s.Ready, s.Problems = false, append(s.Problems, fmt.Sprintf("no other host can connect: %v", err))
	} else if err != nil {
		s.Warnings = append(s.Warnings, fmt.Sprintf("other hosts are served with the last certificate that was sound: %v", err))
	}
	if caller.Admin() && !slices.ContainsFunc(d.engine.Keys.List(caller), remote.Served) {
		s.Warnings = append(s.Warnings, "remote.listen is set, and no key is served to other hosts: give a key pair an allow.clients")
	}
}

// clientConnections gives other hosts at most a third of the callers' descriptors, and no one of them all of those.
func clientConnections(cfg *config.Config) keyring.Limit {
	total := cfg.Limits.Connections
	if shared := sharedDescriptors(cfg); shared > 0 {
		total = min(total, max(shared/3, 2))
	}
	perClient := cfg.Limits.ConnectionsPerUser
	if perClient >= total {
		perClient = max(total*3/4, 1)
	}
	return keyring.Limit{Total: total, PerUser: perClient}
}
