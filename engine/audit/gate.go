package audit

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/kstat"
)

// gateTick is how soon the gate notices a recovery or the end of a grace period.
const gateTick = 100 * time.Millisecond

// A gate is a provider's verdicts as requests see them. It is replaced, never
// changed, so that reading it takes no lock.
type gate struct {
	entries map[Kind]gateEntry
	// refusal, if set, is the answer for all work.
	refusal error
}

type gateEntry struct {
	refusal error
	asked   *atomic.Bool
}

// Admit makes an Auditor an [engine.Gate]. It returns nil if the provider's
// verdict for this work is hardware, or was so within the grace period. Work
// that it has not seen before starts a probe, and is told to wait for it.
func (a *Auditor) Admit(provider string, work provider.Workload) error {
	return a.admit(provider, Kind(work), true)
}

// Peek is [Auditor.Admit] for one who only looks: it causes no probe.
func (a *Auditor) Peek(provider string, kind Kind) error { return a.admit(provider, kind, false) }

func (a *Auditor) admit(provider string, kind Kind, wanted bool) error {
	w, err := a.find(provider)
	if err != nil {
		return errPending // a reload is half done
	}
	g := w.gate.Load()
	if entry, ok := g.entries[kind]; ok {
		if wanted && !entry.asked.Load() {
			entry.asked.Store(true)
		}
		return entry.refusal
	}
	if g.refusal != nil {
		return g.refusal
	}
	if f, fixed := w.fixed(kind); fixed {
		return w.refusal(kind.String(), f)
	}
	if len(g.entries) >= maxRecords || !kind.valid() {
		return w.refusal(kind.String(), unknown(errors.New("the audit has no room for this key size")))
	}
	if wanted {
		select {
		case w.unseen <- kind:
		default:
		}
	}
	return errPending
}

// Admits reports whether the provider qualifies for any work at all.
func (a *Auditor) Admits(provider string) bool {
	w, err := a.find(provider)
	if err != nil {
		return false
	}
	for _, entry := range w.gate.Load().entries {
		if entry.refusal == nil {
			return true
		}
	}
	return false
}

// Admitted lists the algorithms for which some provider qualifies, at some key size.
func (a *Auditor) Admitted() (algorithms []op.Algorithm) {
	for _, w := range *a.watches.Load() {
		for kind, entry := range w.gate.Load().entries {
			if entry.refusal == nil && !kind.Public {
				algorithms = append(algorithms, kind.Algorithm)
			}
		}
	}
	slices.Sort(algorithms)
	return slices.Compact(algorithms)
}

var errPending = op.ErrUnavailable.Errorf("require_hardware: waiting for a probe's verdict")

func (w *watch) refusal(work string, f kstat.Finding) error {
	return op.ErrNotHardware.Errorf("require_hardware is set, and the verdict for %s is %s: %s", work, f.Verdict, w.labelled(f.Reason))
}

// publish replaces the gate. w.mu is held.
func (w *watch) publish() {
	g := &gate{entries: make(map[Kind]gateEntry, len(w.records))}
	if w.devices.Empty() {
		f, _ := w.fixed(usualKinds[0])
		g.refusal = w.refusal("all its work", f)
	}
	for kind, r := range w.records {
		entry := gateEntry{asked: &r.asked}
		switch {
		case r.finding.Verdict == kstat.Hardware || w.inGrace(r):
		case r.pending:
			entry.refusal = errPending
		default:
			entry.refusal = w.refusal(kind.String(), r.finding)
		}
		g.entries[kind] = entry
	}
	w.gate.Store(g)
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
		case kind := <-w.unseen:
			w.mu.Lock()
			w.recordFor(kind)
			w.mu.Unlock()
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
	for kind, r := range w.records {
		if !r.lapsed.IsZero() && !w.inGrace(r) {
			r.lapsed = time.Time{}
			if r.finding.Crowded { // holding the work back makes room for a probe
				r.pending = true
				w.schedule(r)
			}
			w.publish()
			if !r.pending {
				w.log.Error("the grace period is over: require_hardware now refuses this work", "algorithm", kind.String(), "reason", w.labelled(r.finding.Reason))
			}
		}
		switch {
		case r.due || r.blind:
		case r.finding.Verdict == kstat.Unknown:
			w.reconsider(r)
		case !r.asked.Load():
		case r.finding.Verdict != kstat.Hardware && !r.overruled:
			w.reconsider(r)
		case time.Since(r.probedAt) >= w.settings.Recheck:
			w.schedule(r)
		}
	}
}
