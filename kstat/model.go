package kstat

import (
	"cmp"
	"math"
	"slices"
)

// A window is what happened between two readings of a counter.
type window struct {
	seconds float64
	sent    float64 // the probe's operations
	rise    float64
	others  []float64 // the daemon's other operations, by kind
}

// add extends w over the window that follows it.
func (w *window) add(next window) {
	others := slices.Clone(next.others)
	for i, n := range w.others {
		others[i] += n
	}
	*w = window{w.seconds + next.seconds, w.sent + next.sent, w.rise + next.rise, others}
}

// kinds is a set of indexes into window.others.
type kinds uint64

func (w window) active() (active kinds) {
	for i, n := range w.others {
		if n > 0 {
			active |= 1 << i
		}
	}
	return active
}

// net is the rise less the given kinds of the daemon's other work.
func (w window) net(subtract kinds) float64 {
	net := w.rise
	for i, n := range w.others {
		if subtract&(1<<i) != 0 {
			net -= n
		}
	}
	return net
}

const (
	// minBursts is how many bursts it takes to trust a slope.
	minBursts = 4
	// minSpread keeps a perfectly quiet counter from seeming infinitely precise.
	minSpread = 0.2
)

// A model explains a window's rise as the subtracted work, plus rate times its
// length, plus slope times the operations sent, plus noise. It is fitted with
// medians, so that a few windows swamped by someone else's burst do not bend it.
type model struct {
	subtract kinds
	rate     float64 // per second
	slope    float64 // per operation
	slopeErr float64 // a standard error; infinite while slope is a guess
	noise    float64 // a standard deviation, per root second
	unit     float64 // the least that the counter can show, if more than one operation
}

// fitAll returns a model for each way in which the daemon's other work may have
// moved the counter, best first. That work may itself have run in software, so
// whether to subtract it is for the readings to say.
func fitAll(idle, bursts []window, guess float64, unit int) []model {
	var active kinds
	for _, windows := range [][]window{idle, bursts} {
		for _, w := range windows {
			active |= w.active()
		}
	}
	choices := []kinds{0, active}
	for rest := active; rest != 0; rest &= rest - 1 {
		one := rest & -rest
		choices = append(choices, one, active&^one)
	}
	slices.Sort(choices)
	var models []model
	for _, subtract := range slices.Compact(choices) {
		models = append(models, fit(idle, bursts, model{subtract: subtract, slope: guess, slopeErr: math.Inf(1), unit: float64(unit)}))
	}
	slices.SortStableFunc(models, func(a, b model) int { return cmp.Compare(a.noise, b.noise) })
	return models
}

// fit improves on m, a first guess.
func fit(idle, bursts []window, m model) model {
	if len(bursts) < minBursts {
		all := slices.Concat(idle, bursts)
		m.fitRate(all)
		m.fitNoise(all)
		return m
	}
	m.fitRate(bursts[len(bursts)-minBursts:]) // roughly, to compare windows of unequal length
	m.fitSlope(bursts)
	m.fitRate(bursts)
	m.fitNoise(bursts)

	var n, sum, squares, seconds float64
	for _, w := range bursts {
		n, sum, squares, seconds = n+1, sum+w.sent, squares+w.sent*w.sent, seconds+w.seconds
	}
	// The factor allows for medians, and for noise judged from few windows.
	m.slopeErr = (1.2 + 2/n) * m.spread(seconds/n) / math.Sqrt(squares-sum*sum/n)
	return m
}

func (m *model) fitRate(windows []window) {
	rates := make([]float64, len(windows))
	for i, w := range windows {
		rates[i] = (w.net(m.subtract) - m.slope*w.sent) / w.seconds
	}
	m.rate = max(0, quantile(rates, 0.5))
}

// fitSlope is Theil and Sen's estimator, on windows that are close in time so
// that a drifting background cancels.
func (m *model) fitSlope(bursts []window) {
	const reach = 3
	slopes := make([]float64, 0, reach*len(bursts))
	for i, a := range bursts {
		for _, b := range bursts[i+1 : min(len(bursts), i+1+reach)] {
			if step := a.sent - b.sent; math.Abs(step) > max(a.sent, b.sent)/5 {
				slopes = append(slopes, m.slope+(m.residual(a)-m.residual(b))/step)
			}
		}
	}
	if len(slopes) > 0 {
		m.slope = quantile(slopes, 0.5)
	}
}

// meanSlope is the slope by least squares, and its standard error. It needs three bursts.
func (m model) meanSlope(bursts []window) (slope, err float64) {
	var n, sent, residuals float64
	for _, w := range bursts {
		n, sent, residuals = n+1, sent+w.sent, residuals+m.residual(w)
	}
	var xx, xy, yy float64
	for _, w := range bursts {
		x, y := w.sent-sent/n, m.residual(w)-residuals/n
		xx, xy, yy = xx+x*x, xy+x*y, yy+y*y
	}
	return m.slope + xy/xx, math.Sqrt(max(0, yy-xy*xy/xx) / (n - 2) / xx)
}

func (m *model) fitNoise(windows []window) {
	sizes := make([]float64, len(windows))
	for i, w := range windows {
		sizes[i] = math.Abs(m.residual(w)) / math.Sqrt(w.seconds)
	}
	// Two thirds of normal noise lies within one standard deviation.
	m.noise = quantile(sizes, 2.0/3)
}

func (m model) residual(w window) float64 {
	return w.net(m.subtract) - m.rate*w.seconds - m.slope*w.sent
}

// spread is the noise to expect in a window of this length.
func (m model) spread(seconds float64) float64 {
	return max(minSpread*max(1, m.unit), m.noise*math.Sqrt(seconds))
}

// quantile sorts values, of which there must be at least one.
func quantile(values []float64, q float64) float64 {
	slices.Sort(values)
	at := q * float64(len(values)-1)
	low := int(at)
	high := min(low+1, len(values)-1)
	return values[low] + (at-float64(low))*(values[high]-values[low])
}
