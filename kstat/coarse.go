package kstat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// outrunTime is spent on ruling out a likely step, half of it on a possible
	// one, and blindTime on one that a counter at zero could have.
	outrunTime, blindTime = 2 * time.Second, 5 * time.Second
	// outrunLeast operations are sent for that however long they take.
	outrunLeast = 24
	// proofUnits is about how many times a step's work a whole proof lasts.
	proofUnits = 45
)

var errTooCoarse = errors.New("too slow to prove")

// slacks returns what the counter is likely to be holding back, and what it possibly is.
func (t *trial) slacks() (likely, possible Slack) {
	if t.Step == 0 && t.Exact {
		return 0, 0
	}
	a, b := t.grain.steps()
	return t.grain.slack(cmp.Or(t.Step, a)), t.grain.slack(cmp.Or(t.Step, b))
}

// outrun sends enough work to carry a coarse counter over its next steps. It
// returns w, the latest window, extended over that work.
func (t *trial) outrun(ctx context.Context, w window) (window, error) {
	began := t.Clock.Now()
	defer func() { t.extra += t.Clock.Now().Sub(began) }()
	for {
		goal := t.outrunGoal(t.Clock.Now().Sub(began))
		if t.sent >= goal {
			return w, nil
		}
		// Batches of one size would make an exact counter look coarse.
		n := 1 + int(goal/24) + t.Rand.IntN(3+int(goal/24))
		took, err := t.work(ctx, n)
		if err != nil {
			return w, err
		}
		if n >= t.largest/2 && n > 2 {
			t.pace += (max(0, took-t.latency)/time.Duration(n-1) - t.pace) / 2
		}
		more, err := t.observe(ctx)
		if err != nil {
			return w, err
		}
		w.add(more)
	}
}

// outrunGoal returns how much work it takes to tell a step from a shortfall.
// It is zero if that is not in doubt, or would take too long.
func (t *trial) outrunGoal(spent time.Duration) uint64 {
	likely, possible := t.slacks()
	fits := func(goal uint64, limit time.Duration) bool {
		return spent+time.Duration(goal-min(goal, t.sent))*t.pace <= limit
	}
	if t.Step > 1 {
		goal := 3 * (uint64(likely) + 1)
		if _, moves := t.grain.divisor(); moves >= enoughMoves && Refute(t.rise, t.sent) == Unknown || !fits(goal, t.limit()/2) {
			return 0
		}
		return goal
	}
	if Refute(t.rise, t.sent) == Unknown {
		return 0
	}
	goalFor := func(s Slack) uint64 { return uint64(float64(t.rise+uint64(s))/fullShare) + 1 }
	limit := outrunTime / 2
	if t.latest.sample.Total() == 0 {
		limit = blindTime
	}
	if goal := goalFor(possible); fits(goal, limit) {
		return goal
	}
	if t.grain.blank() { // rule out as large a step as there is time for
		for _, step := range roundSteps {
			if goal := goalFor(t.grain.slack(step)); step < unseenStep && fits(goal, outrunTime) {
				return goal
			}
		}
	}
	if goal := goalFor(likely); goal <= outrunLeast || fits(goal, outrunTime) {
		return goal
	}
	return 0
}

// chooseUnit fixes what bursts are multiples of. A whole number of steps moves
// a coarse counter by just that much, wherever between two steps it stood.
func (t *trial) chooseUnit() {
	if t.Step <= 1 {
		return
	}
	divisor, _ := t.grain.divisor()
	t.unit = int(min(t.Step, cmp.Or(divisor, t.Step))) * len(t.first.Parts)
}

// affordable says why a coarse counter cannot be proved in the time, if it cannot.
func (t *trial) affordable() error {
	need := proofUnits * time.Duration(t.unit) * t.pace
	if t.unit == 1 || need <= t.limit() {
		return nil
	}
	advice := "use a finer counter"
	if need <= longestProof {
		advice = "the continuous audit allows that long, and `p11accel status` gives its verdict"
	}
	return fmt.Errorf("%s moves in steps of %d, which at this provider's speed is %w now: that takes about %s; %s",
		t.first.Name, t.Step, errTooCoarse, need.Round(time.Second), advice)
}
