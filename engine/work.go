package engine

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/provider"
)

// A Work is a workload on one provider, and the key that does it if the provider stores that key.
type Work struct {
	provider.Workload
	Key keyring.Ref
}

// A Count is the completed operations of one Work, by who sent them.
type Count struct {
	Callers uint64
	Probes  uint64 // those that someone asked for, which are tallied like callers'
	Audited uint64 // the rest of the probes
}

// All returns the sum.
func (c Count) All() uint64 { return c.Callers + c.Probes + c.Audited }

// recentKeys is how many of callers' keys are remembered for a workload.
const recentKeys = 8

// A workCount is a Count that requests add to.
type workCount struct {
	callers, probes, audited atomic.Uint64
	// recent are key pairs that callers lately sent this work with. They are not held, so some may have ended.
	recent [recentKeys]atomic.Pointer[keyring.Version]
}

func (j *job) workOn(t *target) Work { return Work{j.Work, j.Grant.StoredOn(t.Name)} }

// countWork is the part of [job.count] that the audit reads. c is the counter of j's workload.
func (j *job) countWork(c *counter) {
	count := &c.unstored
	if work := j.workOn(j.target); work.Key != (keyring.Ref{}) {
		count = j.target.tallies.ofStored(work)
	}
	switch {
	case j.session.untallied:
		count.audited.Add(1)
	case j.session.probe:
		count.probes.Add(1)
	default:
		count.callers.Add(1)
		count.noteKey(j)
	}
}

func (c *workCount) noteKey(j *job) {
	if j.Work.Bits == 0 {
		return
	}
	if slot := &c.recent[j.Grant.Key.Serial()%recentKeys]; slot.Load() != j.version {
		slot.Store(j.version)
	}
}

// admit asks the gate about j. The key of refused work is remembered too, so that a probe can try it.
func (j *job) admit(gate Gate, t *target) error {
	work := j.workOn(t)
	err := gate.Admit(t.Name, work, j.session.caller.Account())
	if err != nil && j.Work.Bits != 0 && work.Key == (keyring.Ref{}) {
		if c := t.tallies.find(j.Work); c != nil {
			c.unstored.noteKey(j)
		}
	}
	return err
}

func (t *tallies) ofStored(w Work) *workCount {
	t.mu.RLock()
	c := t.stored[w]
	t.mu.RUnlock()
	if c != nil {
		return c
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stored == nil {
		t.stored = map[Work]*workCount{}
	}
	if t.stored[w] == nil {
		t.stored[w] = new(workCount)
	}
	return t.stored[w]
}

// Counts calls each with every Work that a provider has done, and returns how many requests are inside it.
func (e *Engine) Counts(name string, each func(Work, Count)) (running int) {
	target := e.config.Load().target(name)
	if target == nil {
		return 0
	}
	// Against the flow of requests, so that one which ends meanwhile is not missed by both.
	running = int(target.running.Load())
	t := target.tallies
	t.mu.RLock()
	defer t.mu.RUnlock()
	visit := func(w Work, c *workCount) {
		if count := (Count{c.callers.Load(), c.probes.Load(), c.audited.Load()}); count != (Count{}) {
			each(w, count)
		}
	}
	for w, c := range t.work {
		visit(Work{Workload: w}, &c.unstored)
	}
	for w, c := range t.stored {
		visit(w, c)
	}
	return running
}

// forgetGoneKeys drops the counts of stored keys that can do no more work. e.mu is held.
func (e *Engine) forgetGoneKeys() {
	for name, t := range e.tallies {
		t.mu.RLock()
		works := slices.Collect(maps.Keys(t.stored))
		t.mu.RUnlock()
		works = slices.DeleteFunc(works, func(w Work) bool { return e.Keys.Presence(w.Key, name) != keyring.Gone })
		t.mu.Lock()
		for _, w := range works {
			delete(t.stored, w)
		}
		t.mu.Unlock()
	}
}
