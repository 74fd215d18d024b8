package audit

import (
	"maps"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/kstat"
)

// retiredShown is how long after its last work a replaced key's verdict still counts.
const retiredShown = time.Minute

// A Status is a standing verdict.
type Status struct {
	Algorithm string
	Key       string // the stored key that it is about, if it is about one
	Verdict   kstat.Verdict
	Reason    string
	Counter   string
	// Since is when the verdict last changed. It is zero if it never can.
	Since time.Time
	// Proved is when a probe last found hardware, while that verdict stands.
	Proved time.Time
	// Lost is set if the verdict once was hardware and now is not.
	Lost bool
}

// badness orders verdicts, so that several can be summed up by the worst.
var badness = map[kstat.Verdict]int{kstat.Hardware: 0, kstat.Unknown: 1, kstat.Partial: 2, kstat.Software: 3}

func (s Status) worseThan(other Status) bool {
	if s.Verdict != other.Verdict {
		return badness[s.Verdict] > badness[other.Verdict]
	}
	return s.Lost && !other.Lost || s.Proved.Before(other.Proved)
}

// Verdicts lists the work that a provider has done or been probed for. Each of
// kinds has the worst verdict among the keys that do such work, and names none.
// keys has those of the stored keys that a principal may use.
func (a *Auditor) Verdicts(provider string, who keyring.Principal) (kinds, keys []Status) {
	w, err := a.find(provider)
	if err != nil {
		return nil, nil
	}
	works, tallied := w.seen()
	statuses := w.statuses(works)
	var usable map[string]bool
	for len(works) > 0 {
		n := 1
		for n < len(works) && works[n].Kind == works[0].Kind {
			n++
		}
		kinds = append(kinds, sumUp(works[:n], statuses, tallied))
		for _, work := range works[:n] {
			if !work.stored() {
				continue
			}
			if usable == nil {
				usable = w.usable(who)
			}
			if usable[work.Key.Name] {
				keys = append(keys, statuses[work])
			}
		}
		works = works[n:]
	}
	return kinds, keys
}

// Standing returns the verdict on one work of a provider's.
func (a *Auditor) Standing(provider string, work engine.Work) Status {
	w, err := a.find(provider)
	if err != nil {
		return Status{Verdict: kstat.Unknown, Reason: err.Error()}
	}
	return w.statuses([]Work{workOf(work)})[workOf(work)]
}

func (w *watch) usable(who keyring.Principal) map[string]bool {
	names := map[string]bool{}
	for _, k := range w.provider.Keys(who) {
		names[k.Name] = true
	}
	return names
}

// sumUp passes over a verdict that is about no real work, such as that of a
// throwaway key which the provider will not take, unless there is no other.
func sumUp(works []Work, statuses map[Work]Status, tallied map[Work]uint64) Status {
	telling := slices.DeleteFunc(slices.Clone(works), func(work Work) bool {
		return tallied[work] == 0 && (!work.stored() || statuses[work].Verdict == kstat.Unknown && !statuses[work].Lost)
	})
	if len(telling) == 0 {
		telling = works
	}
	worst := statuses[telling[0]]
	for _, work := range telling[1:] {
		if statuses[work].worseThan(worst) {
			worst = statuses[work]
		}
	}
	worst.Lost = slices.ContainsFunc(telling, func(work Work) bool { return statuses[work].Lost })
	if worst.Key != "" {
		worst.Key, worst.Reason = "", worst.Reason+" (with a stored key)"
	}
	return worst
}

// seen lists the work that the provider has done or been probed for. Where no
// reading can tell stored keys apart, they are folded into their kind.
func (w *watch) seen() (_ []Work, tallied map[Work]uint64) {
	tallied = w.tallied()
	works, idle := map[Work]bool{}, map[Work]bool{}
	w.mu.Lock()
	for work, r := range w.records {
		works[work], idle[work] = true, time.Since(r.usedAt) > retiredShown || tallied[work] == 0
	}
	w.mu.Unlock()
	for work, n := range tallied {
		if w.gauges[work.stat()] == nil {
			work.Key = keyring.Ref{}
		}
		if n > 0 {
			works[work] = true
		}
	}
	odd := 0
	return slices.DeleteFunc(sortWork(maps.Keys(works)), func(work Work) bool {
		isIdle, recorded := idle[work]
		if work.stored() {
			presence := w.provider.Presence(work.Key)
			return presence == keyring.Gone || presence == keyring.Retired && (isIdle || !recorded)
		}
		if !recorded && work.odd() {
			odd++
			return odd > maxOdd
		}
		return false
	}), tallied
}

func (w *watch) statuses(works []Work) map[Work]Status {
	statuses := make(map[Work]Status, len(works))
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, work := range works {
		s := Status{Algorithm: work.Kind.String(), Key: work.Key.Name}
		f, fixed := w.fixed(work.Kind)
		if r := w.records[work]; r != nil {
			f, s.Since, s.Lost = r.finding, r.since, r.wasHardware && r.finding.Verdict != kstat.Hardware
			if f.Verdict == kstat.Hardware {
				s.Proved = r.proved
			}
			if p := w.queue.progress[work]; p.Slow && f.Verdict == kstat.Unknown {
				f.Reason += "; a slow probe has got to " + p.String()
			}
		} else if !fixed {
			f = kstat.Finding{Verdict: kstat.Unknown, Reason: "not audited yet: run `p11accel verify " + work.Kind.String() + "`"}
		}
		s.Verdict, s.Reason, s.Counter = f.Verdict, w.labelled(f.Reason), f.Counter
		statuses[work] = s
	}
	return statuses
}

// Progress returns how far each provider's probe has got, of those that are under way.
func (a *Auditor) Progress() map[string]kstat.Progress {
	progress := map[string]kstat.Progress{}
	for _, w := range *a.watches.Load() {
		w.mu.Lock()
		for _, p := range w.queue.progress { // there is one at most, as they take turns
			progress[w.name] = p
		}
		w.mu.Unlock()
	}
	return progress
}
