package audit

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/kstat"
)

const (
	// longestOutage bounds the wait between probes while require_hardware refuses
	// work only because the last of them could not tell.
	longestOutage = 30 * time.Second
	// restFactor keeps rechecks of very many keys to a share of the device's time.
	restFactor = 4
)

// An urgency orders the probes that are due.
type urgency int

const (
	notDue  urgency = iota
	routine         // a recheck of hardware
	soon
	urgent // requests are waiting for it, or may be running in software
)

// A plan is when a record is probed.
type plan struct {
	due   urgency
	dueAt time.Time
	// retryAt is when a verdict other than hardware may be tried again, and recheckAt when hardware must be.
	retryAt, recheckAt time.Time
	tries              int  // probes since the verdict changed
	drowned            bool // the last probe was
	afresh             int  // counts the calls of [watch.startAfresh]
}

// A queue is the state of a watch's background probes.
type queue struct {
	running   *record
	interrupt context.CancelFunc
	restUntil time.Time                     // no routine probe starts earlier
	served    map[keyring.Account]time.Time // when each user last had an odd key size probed
	progress  map[Work]kstat.Progress
}

// schedule makes a probe due. w.mu is held, as for all but the loop below.
func (w *watch) schedule(r *record, when urgency) {
	if r.due >= when {
		return
	}
	if r.due == notDue {
		r.dueAt = time.Now()
	}
	r.due = when
	if running := w.queue.running; running != nil && !r.work.odd() && (running.work.odd() || when == urgent && running.due == routine) {
		w.queue.interrupt()
	}
	signal(w.wake)
}

// startAfresh makes a probe due, and discounts what one that is under way has seen so far.
func (w *watch) startAfresh(r *record, when urgency) {
	if r.afresh++; w.queue.running == r && r.finding.Verdict == kstat.Hardware {
		w.queue.interrupt()
	}
	w.schedule(r, when)
}

// reconsider makes a probe due unless one was made lately.
func (w *watch) reconsider(r *record, now time.Time) {
	if !now.Before(r.retryAt) {
		w.schedule(r, soon)
	}
}

// recheck probes hardware now and then, since someone else's traffic could be covering for ours.
func (w *watch) recheck(r *record, now time.Time) {
	if !now.Before(r.recheckAt) {
		w.schedule(r, routine)
	}
}

// planNext follows a probe. The wait doubles for as long as probes change nothing.
func (w *watch) planNext(r *record, o outcome, stands bool) {
	first, longest, least := 2*w.settings.Interval, w.settings.Recheck, 0.8
	if o.Verdict == kstat.Unknown && w.settings.RequireHardware {
		longest = min(longest, longestOutage)
	}
	// What drowned it may be another daemon's probe, which will also try again.
	if r.drowned = o.Drowned; o.Drowned && !stands {
		first, least = max(time.Second, o.took/2), 0.1
	}
	now := time.Now()
	r.due, r.retryAt = notDue, now.Add(w.jitter(doubled(first, r.tries, longest), least))
	r.recheckAt = now.Add(w.jitter(w.settings.Recheck, 0.8))
	r.tries++
}

func doubled(d time.Duration, times int, longest time.Duration) time.Duration {
	for ; times > 0 && d < longest && d > 0; times-- {
		d *= 2
	}
	return min(d, longest)
}

// noticeRecovery distrusts the verdicts from before a provider's recovery: what
// came back may be the module's software alone.
func (w *watch) noticeRecovery() {
	state := w.provider.State()
	recovered := state.Down == nil && (w.down || state.Restarts != w.restarts)
	joined := state.WorkersUp > w.workers // no probe has been through that worker
	if w.down, w.workers = state.Down != nil, state.WorkersUp; !recovered && !joined {
		return
	}
	w.restarts = state.Restarts
	for _, r := range w.records {
		if recovered && w.settings.RequireHardware && r.finding.Verdict == kstat.Hardware {
			w.judge(r, unknown(errors.New("the provider has just recovered, and is being probed again")))
			r.pending = true
			w.publish(r)
		}
		w.startAfresh(r, soon)
	}
}

// probeLoop runs the probes that are due, one at a time.
func (w *watch) probeLoop(ctx context.Context) {
	for ctx.Err() == nil {
		probe, cancel := context.WithCancel(ctx)
		r, rest := w.nextDue(cancel)
		if r != nil {
			w.runDue(probe, r)
		} else {
			select {
			case <-w.wake:
			case <-rest:
			case <-ctx.Done():
			}
		}
		cancel()
	}
}

// nextDue picks a probe to run. Without one, it may say when to look again.
func (w *watch) nextDue(interrupt context.CancelFunc) (next *record, rest <-chan time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forgetGoneKeys()
	wait := time.Until(w.queue.restUntil)
	for _, r := range w.records {
		switch {
		case r.due == notDue:
		case r.due == routine && wait > 0:
			if rest == nil {
				rest = time.After(wait)
			}
		case next == nil || w.queue.order(r, next) < 0:
			next = r
		}
	}
	w.queue.running, w.queue.interrupt = next, interrupt
	return next, rest
}

// order puts odd key sizes last. Users take turns at those, each with its
// newest first, so that a flood of them holds up nobody else's, nor a later one.
func (q *queue) order(a, b *record) int {
	switch oddA, oddB := a.work.odd(), b.work.odd(); {
	case oddA && oddB:
		return cmp.Or(q.served[a.user].Compare(q.served[b.user]), cmp.Compare(b.due, a.due), b.dueAt.Compare(a.dueAt), a.work.compare(b.work))
	case oddA:
		return 1
	case oddB:
		return -1
	}
	return cmp.Or(cmp.Compare(b.due, a.due), a.dueAt.Compare(b.dueAt), a.work.compare(b.work))
}

func (w *watch) runDue(ctx context.Context, r *record) {
	w.mu.Lock()
	wasRoutine, drowned := r.due == routine, r.drowned && r.due != urgent && r.finding.Verdict != kstat.Hardware
	w.mu.Unlock()
	began := time.Now()
	if drowned {
		w.awaitQuiet(ctx, r.gauge)
	}
	_, _ = w.verify(ctx, errand{work: r.work, key: r.work.Key, user: r.user}) // the record has the outcome

	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue.running = nil
	if wasRoutine && ctx.Err() == nil {
		w.queue.restUntil = time.Now().Add(min(restFactor*time.Since(began), w.settings.Recheck/2))
	}
	if r.work.odd() {
		w.queue.served[r.user] = time.Now()
	}
}
