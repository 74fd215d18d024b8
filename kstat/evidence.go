package kstat

import "math"

// Evidence that a counter follows our work is gathered by betting.
//
// Each burst's size is drawn at random after its window has been fixed. The
// counter's rise is then used to bet on which size was drawn, at fair odds. If
// the work runs in software, the rise is made of other people's traffic, which
// cannot know the draw: however bursty or periodic it is, and however wrong our
// model of it, no bet has an expected return above its stake. By Ville's
// inequality the chance that a purse of 1 ever grows to 1/p is then at most p.
const (
	// falsePositiveBound is the most that an experiment on software, with any
	// traffic that does not react to the probe, can be likely to say Hardware.
	falsePositiveBound = 1e-6
	// stake is the share of the purse that each bet risks.
	stake = 0.8
	// maxLevels bounds the number of sizes that a burst is drawn from.
	maxLevels = 64
)

// A lottery draws a burst's size from 0, step, 2*step and so on.
type lottery struct {
	levels, step int
}

// newLottery draws multiples of unit, up to largest.
func newLottery(largest, unit int) lottery {
	step := (largest/unit + maxLevels - 2) / (maxLevels - 1)
	return lottery{levels: largest/unit/step + 1, step: step * unit}
}

// payout returns what a bet of 1 on w's rise returns. Its mean over the sizes
// that could have been drawn is at most 1, whatever the rise. m and usualRate
// must come from earlier windows alone.
func (l lottery) payout(w window, m model, usualRate float64) float64 {
	// Bet on a whole number of jobs an operation until the readings say otherwise.
	if whole := max(1, math.Round(m.slope)); math.Abs(whole-m.slope) <= 2*m.slopeErr {
		m.slope = whole
	}
	m.slope = max(m.slope, noShare)
	spread := m.spread(w.seconds)
	drawn := likelihood(m.residual(w) / spread)
	var mean float64
	for level := range l.levels {
		w.sent = float64(level * l.step)
		mean += likelihood(m.residual(w)/spread) / float64(l.levels)
	}
	// On a saturated provider the probe displaces the daemon's other work, and
	// subtracting that work would carry our own draw into the rise. So a bet
	// also wins no more than it beats "the counter ran at its usual rate".
	if m.subtract != 0 {
		mean = max(mean, likelihood((w.rise-usualRate*w.seconds)/spread))
	}
	return drawn / mean
}

// likelihood is proportional to the density of Student's t with five degrees
// of freedom, whose long tails expect the odd burst of other traffic.
func likelihood(z float64) float64 {
	d := 1 + z*z/5
	return 1 / (d * d * d)
}
