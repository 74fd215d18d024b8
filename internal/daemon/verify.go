package daemon

import (
	"context"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/kstat"
)

// The commands behind `p11accel verify`. Anyone who can connect may run them.
// They are defined here because the protocol's packages know nothing of the audit.
const (
	// VerifyPlan lists the checks that a Scope stands for.
	VerifyPlan control.Command[Scope, []audit.Check] = "verify plan"
	// Verify probes for one of them.
	Verify control.Command[audit.Check, audit.Result] = "verify"
	// VerifyBegin notes how things stand before someone else's command runs.
	VerifyBegin control.Command[Scope, Baseline] = "verify begin"
	// VerifyEnd reports on the work that has arrived since then.
	VerifyEnd control.Command[Baseline, []audit.Result] = "verify end"
)

// A Scope limits a verification. An empty field sets no limit.
type Scope struct {
	Provider   string   `json:"provider"`
	Algorithms []string `json:"algorithms"`
}

// A Baseline is what the caller keeps between VerifyBegin and VerifyEnd.
type Baseline struct {
	Scope     Scope             `json:"scope"`
	Audit     audit.Baseline    `json:"audit"`
	Fallbacks map[string]uint64 `json:"fallbacks"`
}

func (d *daemon) handleVerify() {
	control.Handle(d.commands, VerifyPlan, func(_ context.Context, _ *engine.Session, scope Scope) ([]audit.Check, error) {
		return d.auditor.Plan(scope.Provider, scope.Algorithms)
	})
	control.Handle(d.commands, Verify, func(ctx context.Context, _ *engine.Session, check audit.Check) (audit.Result, error) {
		return d.auditor.Verify(ctx, check)
	})
	control.Handle(d.commands, VerifyBegin, d.verifyBegin)
	control.Handle(d.commands, VerifyEnd, d.verifyEnd)
}

func (d *daemon) verifyBegin(ctx context.Context, _ *engine.Session, scope Scope) (b Baseline, err error) {
	// A misspelt name should be refused before the command runs, not after.
	if _, err := d.auditor.Plan(scope.Provider, scope.Algorithms); err != nil {
		return b, err
	}
	b.Audit, err = d.auditor.Begin(ctx)
	b.Scope, b.Fallbacks = scope, byStat(d.engine.Fallbacks())
	return b, err
}

func (d *daemon) verifyEnd(ctx context.Context, _ *engine.Session, b Baseline) ([]audit.Result, error) {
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
