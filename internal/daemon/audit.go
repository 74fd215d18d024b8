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
var usualWork = audit.Kind{Algorithm: op.RSA, Bits: 2048}

func (d *daemon) gate(cfg *config.Config) engine.Gate {
	if !cfg.RequireHardware {
		return nil
	}
	return d.auditor
}

// configureAudit follows the engine to the providers of config.
func (d *daemon) configureAudit(cfg *config.Config) {
	var subjects []audit.Subject
	for i, p := range d.engine.Providers() {
		subjects = append(subjects, audit.Subject{Name: p.Name, Provider: audit.Through(d.engine, p), Counters: cfg.Providers[i].Counters})
	}
	d.auditor.Configure(audit.Settings{
		Continuous: cfg.Audit.Enabled, Interval: cfg.Audit.Interval, Recheck: cfg.Audit.Recheck,
		RequireHardware: cfg.RequireHardware, Grace: cfg.Audit.Grace,
	}, subjects)
}

// expectWork has require_hardware probe now, before a request has to wait for it.
func (d *daemon) expectWork() {
	if !d.config().RequireHardware {
		return
	}
	for name, works := range d.engine.Keys.Works() {
		for work := range works {
			d.auditor.Expect(name, audit.Kind(work))
		}
		d.auditor.Expect(name, usualWork)
	}
}

// workOf returns the private-key work of a key pair that has been found.
func workOf(k keyring.Entry) (audit.Kind, bool) {
	kind := audit.Kind{Algorithm: k.Info.Key.Type.Algorithm(), Bits: k.Info.Key.Bits}
	return kind, kind.Algorithm != 0
}

// addVerdicts completes a status with what the audit knows.
func (d *daemon) addVerdicts(s *control.DaemonStatus, caller keyring.Principal) {
	anyHardware := false
	for i := range s.Providers {
		p := &s.Providers[i]
		for _, v := range d.auditor.Verdicts(p.Name) {
			p.Verdicts = append(p.Verdicts, control.Standing{
				Algorithm: v.Algorithm, Verdict: string(v.Verdict), Reason: v.Reason, Counter: v.Counter, Since: v.Since,
			})
			anyHardware = anyHardware || v.Verdict == kstat.Hardware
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
	}
	if !s.RequireHardware {
		return
	}
	if !anyHardware && d.refusedEverywhere(usualWork, func(string) bool { return true }) {
		s.Problems = append(s.Problems, "require_hardware is set, and no provider has qualified for any work: run `p11accel verify`")
	}
	var refused []string
	for _, k := range d.engine.Keys.List(caller) {
		if kind, ok := workOf(k); ok && d.refusedEverywhere(kind, k.Rules.MayUse) {
			refused = append(refused, fmt.Sprintf("require_hardware refuses key %q on each of its providers: run `p11accel verify %s`", k.Info.Name, kind))
		}
	}
	s.Problems = append(s.Problems, fewOf(refused, "keys that require_hardware refuses")...)
}

func (d *daemon) refusedEverywhere(kind audit.Kind, among func(provider string) bool) bool {
	return !slices.ContainsFunc(d.engine.Providers(), func(p *provider.Instance) bool {
		return among(p.Name) && !errors.Is(d.auditor.Peek(p.Name, kind), op.ErrNotHardware)
	})
}
