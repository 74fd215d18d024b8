package main

import (
	"fmt"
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

// format gives the median, and half the range as a share of it.
func (s samples) format(unit string) string {
	text := figure(s.median()) + " " + unit
	if len(s) > 1 {
		text += fmt.Sprintf(" ±%.1f%%", 50*(slices.Max(s)-slices.Min(s))/s.median())
	}
	return text
}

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
	return r.ours.median() / r.theirs.median()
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
