package daemon

import (
	"errors"
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/kstat"
)

// usualWork is what most proxies' transparent keys will ask for.
var usualWork = provider.Workload{Algorithm: op.RSA, Bits: 2048}

func (d *daemon) gate(cfg *config.Config) engine.Gate {
	if !cfg.RequireHardware {
		return nil
	}
	return poolGate{d.auditor, cfg.Pools(config.Key{})}
}

// keepsGate reports whether the audit must be ready for require_hardware, which another host may ask for in any call.
func keepsGate(cfg *config.Config) bool {
	return cfg.RequireHardware || cfg.Remote.Listen != "" && cfg.Audit.Enabled
}

// configureAudit follows the engine to the providers of config.
func (d *daemon) configureAudit(cfg *config.Config) {
	var subjects []audit.Subject
	for i, p := range d.engine.Providers() {
		subjects = append(subjects, audit.Subject{Name: p.Name, Provider: audit.Through(d.engine, p), Counters: cfg.Providers[i].Counters})
	}
	d.auditor.Configure(audit.Settings{
		Continuous: cfg.Audit.Enabled, Interval: cfg.Audit.Interval, Recheck: cfg.Audit.Recheck,
		RequireHardware: keepsGate(cfg), Grace: cfg.Audit.Grace,
	}, subjects)
}

// expectWork has require_hardware probe now, before a request has to wait for it.
func (d *daemon) expectWork() {
	if keepsGate(d.config()) {
		d.auditor.Expect()
	}
}

// addVerdicts completes a status with what the audit knows.
func (d *daemon) addVerdicts(s *control.DaemonStatus, caller keyring.Principal) {
	anyHardware := false
	for i := range s.Providers {
		p := &s.Providers[i]
		anyHardware = anyHardware || d.admits(p.Name)
		if pool := d.pool(p.Name); pool != nil {
			d.addPool(s, p, pool, caller)
			continue
		}
		kinds, keys := d.auditor.Verdicts(p.Name, caller)
		for _, v := range kinds {
			p.Verdicts = append(p.Verdicts, standing(v))
			if !v.Lost {
				continue
			}
			lost := fmt.Sprintf("provider %s: the verdict for %s has changed to %s: %s", p.Name, v.Algorithm, v.Verdict, v.Reason)
			// A counter that cannot be read is no fault in the offload itself.
			if v.Verdict == kstat.Unknown && !s.RequireHardware {
				s.Warnings = append(s.Warnings, lost)
			} else {
				s.Problems = append(s.Problems, lost)
			}
		}
		for _, v := range keys {
			p.KeyVerdicts = append(p.KeyVerdicts, standing(v))
		}
	}
	if !s.RequireHardware {
		return
	}
	refusesUsual := d.refusedEverywhere(func(p string) bool {
		return errors.Is(d.auditor.Peek(p, engine.Work{Workload: usualWork}), op.ErrNotHardware)
	})
	if !anyHardware && refusesUsual {
		s.Problems = append(s.Problems, "require_hardware is set, and no provider has qualified for any work: run `p11accel verify`")
	}
	var refused []string
	for _, k := range d.engine.Keys.List(caller) {
		work := provider.PrivateWork(k.Info.Key)
		if work.Algorithm != 0 && d.refusedEverywhere(func(p string) bool {
			return !k.MayHold(p) || d.refusesKey(p, k, engine.Work{Workload: work, Key: k.RefOn(p)})
		}) {
			refused = append(refused, fmt.Sprintf("require_hardware refuses key %q on each of its providers: run `p11accel verify --key %[1]s`", k.Info.Name))
		}
	}
	s.Problems = append(s.Problems, fewOf(refused, "keys that require_hardware refuses")...)
}

func standing(v audit.Status) control.Standing {
	return control.Standing{
		Algorithm: v.Algorithm, Key: v.Key, Verdict: string(v.Verdict), Reason: v.Reason, Counter: v.Counter, Since: v.Since, Proved: v.Proved,
	}
}

func (d *daemon) refusedEverywhere(refusedOn func(provider string) bool) bool {
	return !slices.ContainsFunc(d.engine.Providers(), func(p *provider.Instance) bool { return !refusedOn(p.Name) })
}
