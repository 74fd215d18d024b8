package audit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/kstat"
)

// gateTick is how soon the gate notices a recovery or the end of a grace period.
const gateTick = 100 * time.Millisecond

var errPending = op.ErrUnavailable.Errorf("require_hardware: waiting for a probe's verdict")

// Admit makes an Auditor an [engine.Gate]. It returns nil if the provider's
// verdict for this work is hardware, or was so within the grace period. Work
// that it has not seen before starts a probe, and is told to wait for it.
func (a *Auditor) Admit(provider string, work engine.Work, user keyring.Account) error {
	w, err := a.find(provider)
	if err != nil {
		return errPending // a reload is half done
	}
	r, refusal := w.lookUp(workOf(work))
	switch {
	case r != nil && !r.asked.Load():
		r.asked.Store(true)
	case r == nil && errors.Is(refusal, op.ErrUnavailable) && w.mu.TryLock(): // the request will ask again
		w.recordFor(workOf(work), user, urgent)
		w.mu.Unlock()
	}
	return refusal
}

// Peek is [Auditor.Admit] for one who only looks: it causes no probe.
func (a *Auditor) Peek(provider string, work engine.Work) error {
	w, err := a.find(provider)
	if err != nil {
		return errPending
	}
	_, refusal := w.lookUp(workOf(work))
	return refusal
}

func (w *watch) lookUp(work Work) (_ *record, refusal error) {
	w.index.RLock()
	r := w.records[work]
	w.index.RUnlock()
	switch {
	case r != nil:
		if refusal := r.refusal.Load(); refusal != nil {
			return r, *refusal
		}
		return r, nil
	case w.gauges[work.stat()] == nil:
		return nil, w.uncounted(work.Kind)
	case !work.valid():
		return nil, w.refusal(work.Kind.String(), unknown(errors.New("there is no probe for this key size")))
	}
	return nil, errPending
}

// A refusalKey is all that the refusal of work without a counter depends on.
type refusalKey struct {
	kind                Kind
	software, simulated bool
}

// uncounted refuses work that has no counter. Every request may ask, as of cpu beside a card, so the usual answers are kept.
func (w *watch) uncounted(kind Kind) error {
	state := w.provider.State()
	key := refusalKey{kind, state.Software, state.Simulated}
	w.index.RLock()
	refusal := w.refusals[key]
	w.index.RUnlock()
	if refusal != nil {
		return refusal
	}
	f, _ := w.fixed(kind)
	if refusal = w.refusal(kind.String(), f); w.devices.Empty() {
		refusal = w.refusal("all its work", f)
	}
	if !(Work{Kind: kind}).odd() {
		w.index.Lock()
		defer w.index.Unlock()
		w.refusals[key] = refusal
	}
	return refusal
}

// Admits reports whether the provider qualifies for any work at all.
func (a *Auditor) Admits(provider string) bool {
	w, err := a.find(provider)
	if err != nil {
		return false
	}
	w.index.RLock()
	defer w.index.RUnlock()
	return len(w.admitted) > 0
}

// Admitted lists the algorithms for which some provider qualifies, at some key size.
func (a *Auditor) Admitted() (algorithms []op.Algorithm) {
	for _, w := range *a.watches.Load() {
		w.index.RLock()
		for kind := range w.admitted {
			if !kind.Public {
				algorithms = append(algorithms, kind.Algorithm)
			}
		}
		w.index.RUnlock()
	}
	slices.Sort(algorithms)
	return slices.Compact(algorithms)
}

func (w *watch) refusal(work string, f kstat.Finding) error {
	return op.ErrNotHardware.Errorf("require_hardware is set, and the verdict for %s is %s: %s", work, f.Verdict, w.labelled(f.Reason))
}

// publish lets requests see r's verdict. w.mu is held.
func (w *watch) publish(r *record) {
	switch {
	case r.finding.Verdict == kstat.Hardware || w.inGrace(r):
		w.answer(r, nil)
	case r.pending:
		w.answer(r, errPending)
	default:
		w.answer(r, w.refusal(r.work.String(), r.finding))
	}
}

func (w *watch) answer(r *record, refusal error) {
	w.index.Lock()
	defer w.index.Unlock()
	kind, next := r.work.Kind, &refusal
	if refusal == nil {
		next = nil
		w.admitted[kind]++
	}
	if r.refusal.Swap(next) == nil {
		if w.admitted[kind]--; w.admitted[kind] == 0 {
			delete(w.admitted, kind)
		}
	}
}

func (w *watch) inGrace(r *record) bool {
	return !r.lapsed.IsZero() && time.Since(r.lapsed) < w.settings.Grace
}

// gateLoop probes for the work that the gate is asked about. Refused work makes
// no traffic, so the continuous audit would never look at it again.
func (w *watch) gateLoop(ctx context.Context) {
	ticker := time.NewTicker(gateTick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			w.tendGate()
		case <-ctx.Done():
			return
		}
	}
}

func (w *watch) tendGate() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.noticeRecovery()
	now := time.Now()
	for _, r := range w.records {
		if !r.lapsed.IsZero() && !w.inGrace(r) {
			w.endGrace(r)
		}
		switch asked := r.asked.Load(); {
		case r.pending && asked:
			w.schedule(r, urgent)
		case r.due != notDue || r.blind:
		case r.finding.Verdict == kstat.Unknown:
			// Unasked too where readiness may hang on it, but not for each of very many keys and sizes.
			if asked || !r.work.odd() && (!r.work.stored() || r.wasHardware || len(w.admitted) == 0) {
				w.reconsider(r, now)
			}
		case !asked:
		case r.finding.Verdict == kstat.Hardware:
			w.recheck(r, now)
		case !r.refuted || !r.work.bulk():
			w.reconsider(r, now)
		}
	}
}

func (w *watch) endGrace(r *record) {
	r.lapsed = time.Time{}
	if r.finding.Crowded { // holding the work back makes room for a probe
		r.pending = true
		w.schedule(r, urgent)
	}
	if w.publish(r); !r.pending {
		w.log.Error("the grace period is over: require_hardware now refuses this work", append(r.logFields(), "reason", w.labelled(r.finding.Reason))...)
	}
}
