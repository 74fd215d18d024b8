package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote"
	"github.com/p11accel/p11accel/kstat"
)

// A pool has no counters here, so the audit can only count its work. These put its servers' verdicts in place of the audit's.

// mostProved bounds the keys that one verification has each server probe without being asked to by name.
const mostProved = 8

// poolGate lets work go to a pool, which applies require_hardware to each server itself.
type poolGate struct {
	*audit.Auditor
	pools []string
}

func (g poolGate) Admit(provider string, work engine.Work, user keyring.Account) error {
	if slices.Contains(g.pools, provider) {
		return nil
	}
	return g.Auditor.Admit(provider, work, user)
}

// holdings returns a pool's verdicts on one of this host's named keys.
func holdings(pool *remote.Pool, provider string, e keyring.Entry) []remote.Holding {
	name, pooled := remote.NameIn(e.Origin.Location)
	switch {
	case !e.MayHold(provider) || e.Info.Key.Type.Secret():
		return nil
	case pooled:
		return pool.Holdings(name, e.Info.Key)
	}
	return pool.Holdings("", e.Info.Key)
}

func qualifies(h remote.Holding) bool { return h.Qualifies }

// admits reports whether require_hardware lets a provider have any work.
func (d *daemon) admits(provider string) bool {
	if pool := d.pool(provider); pool != nil {
		return slices.ContainsFunc(pool.Worst(), qualifies)
	}
	return d.auditor.Admits(provider)
}

// admitted lists the algorithms for which some provider qualifies.
func (d *daemon) admitted() []op.Algorithm {
	algorithms := d.auditor.Admitted()
	for _, p := range d.engine.Providers() {
		if pool := d.pool(p.Name); pool != nil {
			for _, h := range pool.Worst() {
				if h.Qualifies {
					algorithms = append(algorithms, h.Kind.Algorithm)
				}
			}
		}
	}
	slices.Sort(algorithms)
	return slices.Compact(algorithms)
}

// refusesKey reports whether require_hardware keeps a key's work from a provider.
func (d *daemon) refusesKey(provider string, e keyring.Entry, work engine.Work) bool {
	if pool := d.pool(provider); pool != nil {
		return !slices.ContainsFunc(holdings(pool, provider, e), qualifies)
	}
	return errors.Is(d.auditor.Peek(provider, work), op.ErrNotHardware)
}

// worstOf prefers the servers that get work, and is for a list that is not empty.
func (d *daemon) worstOf(all []remote.Holding) remote.Holding {
	if d.config().RequireHardware && slices.ContainsFunc(all, qualifies) {
		all = slices.DeleteFunc(slices.Clone(all), func(h remote.Holding) bool { return !h.Qualifies })
	}
	worst := all[0]
	for _, h := range all[1:] {
		if remote.Worse(h.Verdict, worst.Verdict) {
			worst = h
		}
	}
	return worst
}

func ofKind(all []remote.Holding, algorithm string) []remote.Holding {
	return slices.DeleteFunc(slices.Clone(all), func(h remote.Holding) bool { return h.Kind.String() != algorithm })
}

// addPool completes a pool's status with its servers and their verdicts.
func (d *daemon) addPool(s *control.DaemonStatus, p *control.ProviderStatus, pool *remote.Pool, caller keyring.Principal) {
	p.Servers = pool.Servers()
	var faults []string
	for _, server := range p.Servers {
		if server.Fault != "" && p.State != control.Down { // or else the provider's reason has them
			faults = append(faults, fmt.Sprintf("provider %s: server %s is %s: %s", p.Name, server.Address, server.State, server.Reason))
		}
	}
	s.Warnings = append(s.Warnings, fewOf(faults, "servers with a fault")...)
	worst := pool.Worst()
	for _, h := range worst {
		p.Simulated = p.Simulated || h.Simulated
		if kind := h.Kind.String(); !slices.ContainsFunc(p.Verdicts, func(v control.Standing) bool { return v.Algorithm == kind }) {
			p.Verdicts = append(p.Verdicts, d.worstOf(ofKind(worst, kind)).Standing(""))
		}
	}
	var disputes []string
	for _, e := range d.engine.Keys.List(caller) {
		held := holdings(pool, p.Name, e)
		for _, h := range held {
			p.KeyVerdicts = append(p.KeyVerdicts, h.Standing(e.Info.Name))
		}
		if name, pooled := remote.NameIn(e.Origin.Location); pooled && held != nil {
			if rivals := pool.Rivals(name, e.Info.Key); rivals != nil {
				disputes = append(disputes, fmt.Sprintf("provider %s: the servers disagree about key %q: this host uses the one on %s, and there is a different key on %s: give every server the same one",
					p.Name, name, held[0].Server, strings.Join(rivals, ", ")))
			}
		}
	}
	s.Warnings = append(s.Warnings, fewOf(disputes, "keys that the servers disagree about")...)
}

// planPools replaces the checks of each pool by one for each server and key.
func (d *daemon) planPools(planned []audit.Check, scope audit.Scope, caller keyring.Principal) (checks []audit.Check) {
	for _, check := range planned {
		pool := d.pool(check.Provider)
		switch {
		case pool == nil:
			checks = append(checks, check)
		case slices.ContainsFunc(checks, func(c audit.Check) bool { return c.Provider == check.Provider }):
		default:
			own := d.poolChecks(pool, check.Provider, scope, caller)
			// Where it has nothing to prove, the check's result says so, unless the key's work never comes here.
			elsewhere := scope.Key != "" && slices.ContainsFunc(planned, func(c audit.Check) bool { return d.pool(c.Provider) == nil })
			if checks = append(checks, own...); own == nil && !elsewhere {
				checks = append(checks, check)
			}
		}
	}
	return checks
}

func (d *daemon) poolChecks(pool *remote.Pool, provider string, scope audit.Scope, caller keyring.Principal) (checks []audit.Check) {
	add := func(held []remote.Holding, key string) (added bool) {
		for _, h := range held {
			covered := key == "" && slices.ContainsFunc(checks, func(c audit.Check) bool { return c.Server == h.Server && c.Kind == h.Kind })
			if scope.Covers(h.Kind) && !covered {
				checks, added = append(checks, audit.Check{Provider: provider, Kind: h.Kind, Key: key, Server: h.Server}), true
			}
		}
		return added
	}
	keys := 0
	for _, e := range d.engine.Keys.List(caller) {
		if keys < mostProved && cmp.Or(scope.Key, e.Info.Name) == e.Info.Name && add(holdings(pool, provider, e), e.Info.Name) {
			keys++
		}
	}
	if scope.Key == "" {
		add(pool.Worst(), "") // for the PEM keys that programs bring
	}
	return checks
}

// heldFor returns the servers' verdicts on one kind of work, with a named key if there is one.
func (d *daemon) heldFor(pool *remote.Pool, provider, algorithm, key string, caller keyring.Principal) []remote.Holding {
	if key == "" {
		return ofKind(pool.Worst(), algorithm)
	}
	for _, e := range d.engine.Keys.List(caller) {
		if e.Info.Name == key {
			return ofKind(holdings(pool, provider, e), algorithm)
		}
	}
	return nil
}

func nothingHeld(pool *remote.Pool) kstat.Finding {
	if down := pool.State().Down; down != nil {
		return kstat.Finding{Verdict: kstat.Unknown, Reason: "the provider is down: " + down.Error()}
	}
	return kstat.Finding{Verdict: kstat.Unknown, Reason: "no server that is up has a verdict on such work with a key of this host's: see `p11accel status`"}
}

// verifyPool has a server probe. If the check names none, that is the one with the worst verdict so far.
func (d *daemon) verifyPool(ctx context.Context, pool *remote.Pool, check audit.Check, caller keyring.Principal) audit.Result {
	held := slices.DeleteFunc(d.heldFor(pool, check.Provider, check.Kind.String(), check.Key, caller), func(h remote.Holding) bool {
		return check.Server != "" && h.Server != check.Server
	})
	if len(held) == 0 {
		return audit.Result{Provider: check.Provider, Algorithm: check.Kind.String(), Key: check.Key, Server: check.Server, Finding: nothingHeld(pool)}
	}
	result := pool.Prove(ctx, d.worstOf(held))
	result.Key = check.Key
	return result
}

// provePools gives the work that a command sent to a pool the verdict of its worst server, from a probe afterwards.
func (d *daemon) provePools(ctx context.Context, results []audit.Result, caller keyring.Principal) {
	for i, r := range results {
		pool := d.pool(r.Provider)
		if pool == nil {
			continue
		}
		proved := audit.Result{Provider: r.Provider, Algorithm: r.Algorithm, Finding: nothingHeld(pool)}
		if held := d.heldFor(pool, r.Provider, r.Algorithm, r.Key, caller); len(held) > 0 {
			proved = pool.Prove(ctx, d.worstOf(held))
			proved.Before, proved.After, proved.Reason = nil, nil, "in a probe afterwards, "+proved.Reason
		}
		if r.Others {
			proved.Reason = "the daemon's other callers could account for these operations, so the command may have sent none; " + proved.Reason
			if proved.Verdict == kstat.Hardware {
				proved.Verdict = kstat.Unknown
			}
		}
		proved.Key, proved.Operations = r.Key, r.Operations
		results[i] = proved
	}
}
