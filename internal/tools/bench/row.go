package main

import (
	"fmt"
	"math"
	"slices"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A row is one line of the table.
type row struct {
	measure, unit string
	peer          string // empty for a figure that stands alone
	lowerIsBetter bool
	// target bounds the ratio, or the figure if there is no peer. Zero is none.
	target float64

	ours, theirs samples
	unmeasured   string // why there are no samples
}

type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) format(unit string) string { return figure(s.median()) + " " + unit }

func figure(value float64) string {
	if value < 100 {
		return fmt.Sprintf("%.3g", value)
	}
	return message.NewPrinter(language.English).Sprintf("%.0f", value)
}

// score is what the target applies to.
func (r row) score() float64 {
	if r.peer == "" {
		return r.ours.median()
	}
	return math.Exp(mean(r.logRatios()))
}

// logRatios compares each sample with the peer's that was taken beside it.
func (r row) logRatios() []float64 {
	logs := make([]float64, len(r.ours))
	for i := range logs {
		logs[i] = math.Log(r.ours[i] / r.theirs[i])
	}
	return logs
}

func mean(values []float64) (sum float64) {
	for _, v := range values {
		sum += v / float64(len(values))
	}
	return sum
}

// margin returns two standard errors of the ratio, as a share of it. It needs two pairs of samples.
func (r row) margin() float64 {
	logs := r.logRatios()
	centre, variance := mean(logs), 0.0
	for _, v := range logs {
		variance += (v - centre) * (v - centre) / float64(len(logs)-1)
	}
	return 2 * math.Sqrt(variance/float64(len(logs)))
}

func (r row) met() bool {
	if r.lowerIsBetter {
		return r.score() <= r.target
	}
	return r.score() >= r.target
}

func (r row) targetText() string {
	if r.target == 0 {
		return ""
	}
	text := fmt.Sprint("≥ ", r.target)
	if r.lowerIsBetter {
		text = fmt.Sprint("≤ ", r.target)
	}
	if r.peer == "" {
		text += " " + r.unit
	}
	return text
}

func (r row) ratioText() string {
	// Near a target, two decimals could show a miss as a tie.
	if r.target != 0 && !r.met() && fmt.Sprintf("%.2f", r.score()) == fmt.Sprintf("%.2f", r.target) {
		return fmt.Sprintf("%.4f", r.score())
	}
	return fmt.Sprintf("%.2f", r.score())
}
