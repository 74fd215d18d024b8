package daemon

import (
	"context"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/control/evidence"
	"github.com/p11accel/p11accel/kstat"
)

func (d *daemon) handleVerify() {
	control.Handle(d.commands, evidence.VerifyPlan, d.verifyPlan)
	control.Handle(d.commands, evidence.Verify, func(ctx context.Context, s *engine.Session, check audit.Check) (audit.Result, error) {
		if pool := d.pool(check.Provider); pool != nil {
			return d.verifyPool(ctx, pool, check, s.Caller()), ctx.Err()
		}
		return d.auditor.Verify(ctx, s.Caller(), check)
	})
	control.Handle(d.commands, evidence.VerifyProgress, func(context.Context, *engine.Session, control.None) (map[string]kstat.Progress, error) {
		return d.auditor.Progress(), nil
	})
	control.Handle(d.commands, evidence.Foreign, func(ctx context.Context, _ *engine.Session, _ control.None) ([]audit.Foreign, error) {
		return d.auditor.Foreign(ctx), ctx.Err()
	})
	control.Handle(d.commands, evidence.VerifyBegin, d.verifyBegin)
	control.Handle(d.commands, evidence.VerifyEnd, d.verifyEnd)
}

func (d *daemon) verifyPlan(ctx context.Context, s *engine.Session, scope evidence.Scope) ([]audit.Check, error) {
	// Opening the key checks who asks, and finds what its name means now.
	if scope.Key != "" {
		v, _, err := d.engine.Keys.Open(ctx, s.Caller(), scope.Key, nil)
		if err != nil {
			return nil, err
		}
		v.Release()
	}
	checks, err := d.auditor.Plan(s.Caller(), scope)
	return d.planPools(checks, scope, s.Caller()), err
}

func (d *daemon) verifyBegin(ctx context.Context, s *engine.Session, scope evidence.Scope) (b evidence.Baseline, err error) {
	// A misspelt name should be refused before the command runs, not after.
	if _, err := d.verifyPlan(ctx, s, scope); err != nil {
		return b, err
	}
	b.Audit, err = d.auditor.Begin(ctx)
	b.Scope, b.Fallbacks = scope, byStat(d.engine.Fallbacks())
	return b, err
}

func (d *daemon) verifyEnd(ctx context.Context, s *engine.Session, b evidence.Baseline) ([]audit.Result, error) {
	results, err := d.auditor.Since(ctx, s.Caller(), b.Audit, b.Scope)
	d.provePools(ctx, results, s.Caller())
	if err != nil || b.Scope.Provider != "" || b.Scope.Key != "" || len(b.Scope.Algorithms) > 0 {
		return results, err
	}
	fallbacks := byStat(d.engine.Fallbacks())
	for _, stat := range kstat.Statistics() {
		if before, after := b.Fallbacks[stat], fallbacks[stat]; after > before {
			results = append(results, audit.Result{Provider: fallbackName, Algorithm: stat, Finding: kstat.Finding{
				Verdict: kstat.Software, Operations: after - before, Before: &before, After: &after,
				Counter: kstat.Row{Module: kstat.OwnModule, Name: fallbackName, Statistic: stat}.ID(),
				Reason:  "a library says that it computed these itself, because the daemon declined them or was away",
			}})
		}
	}
	return results, nil
}
