package daemon

import (
	"bytes"
	"context"
	"slices"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/remote"
)

func (d *daemon) openPool(p config.Provider) *provider.Instance {
	settings := remote.Settings{Name: p.Name, Servers: p.Servers, ServerName: p.ServerName, Files: p.Files()}
	return provider.NewInstance(p.Name, remote.Open(settings, d.log, d.offers.wake), false)
}

// poolOf returns the pool of that name, or nil.
func poolOf(providers []*provider.Instance, name string) *remote.Pool {
	for _, p := range providers {
		if pool, ok := p.Unwrap().(*remote.Pool); ok && p.Name == name {
			return pool
		}
	}
	return nil
}

func (d *daemon) pool(name string) *remote.Pool { return poolOf(d.engine.Providers(), name) }

// requireOfPools applies require_hardware to the pools' choice of servers.
func requireOfPools(c *change) {
	for _, p := range c.providers {
		if pool := poolOf(c.providers, p.Name); pool != nil {
			pool.RequireHardware(c.config.RequireHardware)
		}
	}
}

// offered defines the keys that `remote: "*"` stands for now, by name, other than those that are taken.
func offered(loader config.Loader, providers []*provider.Instance, taken func(name string) bool) map[string]keyring.Definition {
	defs := map[string]keyring.Definition{}
	for _, wildcard := range loader.Config.Wildcards {
		template, faults := loader.Define(wildcard)
		if template.Origin.Offered = true; len(faults) > 0 {
			template.Fault = faults[0].Err
		}
		own := map[string]bool{} // an earlier entry keeps its names
		for _, holder := range template.Holders {
			for name, offer := range poolOf(providers, holder).Offers() {
				def, defined := defs[name]
				if defined && !own[name] || taken(name) {
					continue
				}
				if !defined {
					def, own[name] = template, true
					def.Name, def.Locator, def.Holders, def.Uses = name, provider.RemotePrefix+name, nil, 0
					def.Origin.Location = def.Locator
				}
				def.Holders, def.Uses = append(def.Holders, holder), def.Uses|template.Uses&offer.Uses
				defs[name] = def
			}
		}
	}
	return defs
}

// addOffered follows the configured and stored keys, which keep their names.
func (d *daemon) addOffered(c *change, loader config.Loader) error {
	if c.config.Wildcards == nil {
		return nil
	}
	for _, wildcard := range c.config.Wildcards {
		if _, faults := loader.Define(wildcard); len(faults) > 0 && faults[0].Severity == config.Mistake && !c.starting {
			return errorOf([]string{`the keys of remote: "*": ` + faults[0].Err.Error()}, "mistakes in keys")
		}
	}
	taken := map[string]bool{}
	for _, def := range c.keys {
		taken[def.Name] = true
	}
	for _, def := range offered(loader, c.providers, func(name string) bool { return taken[name] }) {
		c.keys = append(c.keys, def)
	}
	return nil
}

// followPools keeps the keyring in step with what the pools offer, until ctx ends.
func (d *daemon) followPools(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.offers:
		}
		d.redefineOffered()
		// Opening a key finds what its name means now.
		for _, e := range d.engine.Keys.List(keyring.Daemon()) {
			if d.outdated(e) {
				if v, _, err := d.engine.Keys.Open(ctx, keyring.Daemon(), e.Info.Name, nil); err == nil {
					v.Release()
				}
			}
		}
	}
}

func (d *daemon) redefineOffered() {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.config().Wildcards == nil {
		return
	}
	entries := map[string]keyring.Entry{}
	for _, e := range d.engine.Keys.List(keyring.Daemon()) {
		entries[e.Info.Name] = e
	}
	defs := offered(d.loader(d.config()), d.engine.Providers(), func(name string) bool {
		e, defined := entries[name]
		return defined && !e.Origin.Offered
	})
	for name, def := range defs {
		e, defined := entries[name]
		if !defined || e.Rules.Uses != def.Uses || slices.ContainsFunc(def.Holders, func(p string) bool { return !e.MayHold(p) }) {
			d.engine.Keys.Set(def)
		}
	}
	for name, e := range entries {
		if _, still := defs[name]; e.Origin.Offered && !still {
			d.engine.Keys.Remove(name)
			d.log.Warn("the servers no longer offer a key", "key", name)
		}
	}
}

// outdated reports whether a key that a pool holds is not as the first pool that is up and has it now offers it.
func (d *daemon) outdated(e keyring.Entry) bool {
	name, pooled := remote.NameIn(e.Origin.Location)
	if !pooled || e.Origin.Stored {
		return false
	}
	providers, asked := d.engine.Providers(), false
	for _, p := range providers {
		if pool := poolOf(providers, p.Name); pool != nil && e.Rules.MayUse(p.Name) && p.State().Down == nil {
			if offer := pool.Offers()[name]; offer != nil {
				return offer.ID != nil && (e.Problem != nil || !offer.Public.SamePublic(e.Info.Key) || !slices.EqualFunc(offer.Certificates, e.Info.Chain, bytes.Equal))
			}
			asked = true
		}
	}
	return asked && e.Problem == nil
}
