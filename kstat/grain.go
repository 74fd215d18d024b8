package kstat

import (
	"cmp"
	"fmt"
	"sync"
)

// Some counters are published in steps, so one that stands still may only be
// waiting for its next. `counters.step` says so. Without it, the values that
// have been read say how large a step could be.
const (
	maxStep = 1_000_000
	// unseenStep is the largest step allowed for in a counter that gives no hint, as one at zero.
	unseenStep = 1024
	// enoughMoves is how many rises it takes to believe their common divisor.
	enoughMoves = 3
)

// roundSteps are those that a driver is likely to choose, largest first.
var roundSteps = []uint64{10000, 8192, 5000, 4096, 2048, 2000, 1024, 1000, 512, 500, 256, 250, 200, 128, 100, 64, 50, 32, 20, 16, 10, 8}

// A Slack is how much finished work a counter may be holding back.
type Slack uint64

// Refute is [Refute] for a counter with this slack.
func (s Slack) Refute(rise, sent uint64) Verdict {
	if Refute(rise+uint64(s), sent) == Unknown {
		return Unknown
	}
	return Refute(rise, sent)
}

// A grain learns from a counter's readings what step it could be published in.
type grain struct {
	mu            sync.Mutex
	last          []Part
	values, rises uint64 // the greatest common divisor of each
	moves         int
}

func (g *grain) note(s Sample) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, p := range s.Parts {
		g.values = gcd(g.values, p.Value)
		if len(g.last) == len(s.Parts) && g.last[i].Identity == p.Identity && p.Value > g.last[i].Value {
			g.rises, g.moves = gcd(g.rises, p.Value-g.last[i].Value), g.moves+1
		}
	}
	g.last = s.Parts
}

// steps returns the step that must be ruled out before the counter is said to
// fall short, and a larger one that is worth ruling out if there is time.
func (g *grain) steps() (likely, possible uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	divisor := cmp.Or(g.rises, g.values)
	switch {
	case divisor == 0:
		return 1, unseenStep
	case divisor <= roundSteps[0] && (g.moves >= enoughMoves || g.rises == g.values):
		return divisor, divisor
	}
	likely = 1
	for _, step := range roundSteps {
		if divisor%step == 0 {
			likely = step
			break
		}
	}
	for possible = unseenStep; divisor%possible != 0; {
		possible--
	}
	return likely, max(likely, possible)
}

// blank reports whether the counter has only ever read zero.
func (g *grain) blank() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.values == 0
}

// caveat is what to add to a verdict of Software that a step larger than the work would explain too.
func (g *grain) caveat(step, sent uint64) string {
	if step != 0 || !g.blank() {
		return ""
	}
	return fmt.Sprintf("; it has only ever read zero, so set counters.step if it is published in steps of more than %d", sent)
}

// Caveat is what to add to the reason when the counter stood still for this much work. It is usually empty.
func (c *Counter) Caveat(sent uint64) string { return c.grain.caveat(c.Step, sent) }

// divisor returns what every rise so far was a multiple of, and how many there were.
func (g *grain) divisor() (divisor uint64, moves int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.rises, g.moves
}

// slack allows each instance of the counter to be just short of its next step.
func (g *grain) slack(step uint64) Slack {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Slack(uint64(max(1, len(g.last))) * (step - 1))
}

func gcd(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// Slack returns what the counter's step may hide, whether configured or suspected.
func (c *Counter) Slack() Slack {
	_, possible := c.grain.steps()
	return c.grain.slack(cmp.Or(c.Step, possible))
}

// Exact reports whether the counter has been seen to show single operations.
func (c *Counter) Exact() bool {
	divisor, moves := c.grain.divisor()
	return moves >= enoughMoves && divisor <= strays
}
