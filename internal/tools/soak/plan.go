package main

import (
	"math/rand/v2"
	"slices"
	"time"
)

const (
	longestOutage = 500 * time.Millisecond
	longestCut    = 20 * time.Millisecond
)

// sessionLimits are what reloads set the card's `sessions` to. One is enough
// for every caller, and the other is not.
var sessionLimits = []int{64, 4}

// A step is one fault, with all that the seed decides about it.
type step struct {
	*fault
	outage   time.Duration // how long the daemon or the card stays away
	cut      time.Duration // how long a key command gets
	sessions int
	variant  int // which form the fault takes; each fault goes through its forms in turn
	// hasty leaves no time to recover before the next step.
	hasty bool
}

// An act is a stretch of the run. A process that is replaced cannot show a leak,
// so each subject is spared for one act, and measured during it.
type act struct {
	spares subject
	steps  []step
}

// plan deals n faults into three acts. It depends on nothing else but the seed.
func plan(seed uint64, n int) []act {
	random := rand.New(rand.NewPCG(seed, 0))
	long := n * 2 / 5
	used := map[*fault]bool{}
	variants, firstVariant := map[*fault]int{}, random.IntN(1<<16)
	var acts []act
	for _, a := range []struct {
		spares subject
		steps  int
	}{{"", n - 2*long}, {theProxies, long}, {theDaemon, long}} {
		var steps []step
		var deck []*fault
		for range a.steps {
			if len(deck) == 0 {
				deck = shuffled(random, a.spares)
			}
			// Kinds that have not come up go first, so that even a short run has them all.
			i := max(slices.IndexFunc(deck, func(f *fault) bool { return !used[f] }), 0)
			f := deck[i]
			deck, used[f] = slices.Delete(deck, i, i+1), true
			steps = append(steps, step{
				fault:    f,
				outage:   time.Duration(random.Int64N(int64(longestOutage))),
				cut:      time.Duration(random.Int64N(int64(longestCut))),
				variant:  firstVariant + variants[f],
				sessions: sessionLimits[random.IntN(len(sessionLimits))],
				hasty:    random.IntN(4) == 0 && !f.slow,
			})
			variants[f]++
		}
		acts = append(acts, act{a.spares, steps})
	}
	return acts
}

func shuffled(random *rand.Rand, spared subject) (deck []*fault) {
	for i := range faults {
		if f := &faults[i]; f.replaces == "" || f.replaces != spared {
			deck = append(deck, slices.Repeat([]*fault{f}, f.weight)...)
		}
	}
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}
