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
	control.Handle(d.commands, evidence.VerifyPlan, func(_ context.Context, _ *engine.Session, scope evidence.Scope) ([]audit.Check, error) {
		return d.auditor.Plan(scope.Provider, scope.Algorithms)
	})
	control.Handle(d.commands, evidence.Verify, func(ctx context.Context, _ *engine.Session, check audit.Check) (audit.Result, error) {
		return d.auditor.Verify(ctx, check)
	})
	control.Handle(d.commands, evidence.VerifyBegin, d.verifyBegin)
	control.Handle(d.commands, evidence.VerifyEnd, d.verifyEnd)
}

func (d *daemon) verifyBegin(ctx context.Context, _ *engine.Session, scope evidence.Scope) (b evidence.Baseline, err error) {
	// A misspelt name should be refused before the command runs, not after.
	if _, err := d.auditor.Plan(scope.Provider, scope.Algorithms); err != nil {
		return b, err
	}
	b.Audit, err = d.auditor.Begin(ctx)
	b.Scope, b.Fallbacks = scope, byStat(d.engine.Fallbacks())
	return b, err
}

func (d *daemon) verifyEnd(ctx context.Context, _ *engine.Session, b evidence.Baseline) ([]audit.Result, error) {
	results, err := d.auditor.Since(ctx, b.Audit, b.Scope.Provider, b.Scope.Algorithms)
	if err != nil || b.Scope.Provider != "" || len(b.Scope.Algorithms) > 0 {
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
