package speed

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/p11accel/p11accel/engine/op"
)

// An Outcome says how offload's throughput compares with the host's.
type Outcome string

// The outcomes.
const (
	Wins  Outcome = "wins"
	Ties  Outcome = "ties"
	Loses Outcome = "loses"
)

// Two short runs of the same code differ by about this much.
const noise = 0.05

// A Comparison sets one operation on a provider beside the host's OpenSSL.
type Comparison struct {
	Algorithm string `json:"algorithm"`
	Operation string `json:"operation"`
	Provider  string `json:"provider"`
	Simulated bool   `json:"simulated"`
	Host      string `json:"host"`
	Steps     []Step `json:"results"`
	// WinsFrom is the smallest buffer from which offload wins at every size
	// measured, or nil if there is none.
	WinsFrom *int   `json:"wins_from_bytes"`
	Summary  string `json:"summary"`

	ours, theirs Row
	verb         op.Verb
}

// A Step is a comparison at one buffer size.
type Step struct {
	Bytes   int     `json:"bytes,omitempty"`
	Ratio   float64 `json:"throughput_ratio"`
	Spared  float64 `json:"cpu_seconds_spared_per_operation"` // negative if offload costs more
	Outcome Outcome `json:"outcome"`

	ours, theirs Point
}

func compare(rows, hostRows []Row) []Comparison {
	var all []Comparison
	for _, theirs := range hostRows {
		for _, verb := range theirs.verbs() {
			for _, ours := range rows {
				if ours.test == theirs.test && slices.Contains(ours.verbs(), verb) {
					all = append(all, newComparison(ours, theirs, verb))
				}
			}
		}
	}
	return all
}

func (r Row) verbs() []op.Verb {
	var verbs []op.Verb
	for _, p := range r.Points {
		verbs = append(verbs, p.verb)
	}
	return slices.Compact(verbs)
}

// newComparison takes rows whose points are in the same order.
func newComparison(ours, theirs Row, verb op.Verb) Comparison {
	c := Comparison{Algorithm: ours.Algorithm, Operation: verb.String(), Provider: ours.Provider,
		Simulated: ours.Simulated, Host: theirs.Provider, ours: ours, theirs: theirs, verb: verb}
	for i, p := range ours.Points {
		if p.verb != verb {
			continue
		}
		q := theirs.Points[i]
		step := Step{Bytes: p.Bytes, Ratio: p.Rate / q.Rate, Spared: q.CPU - p.CPU, Outcome: Ties, ours: p, theirs: q}
		switch {
		case step.Ratio > 1+noise:
			step.Outcome = Wins
		case step.Ratio < 1-noise:
			step.Outcome = Loses
		}
		if step.Outcome != Wins {
			c.WinsFrom = nil
		} else if c.WinsFrom == nil && step.Bytes > 0 {
			c.WinsFrom = &step.Bytes
		}
		c.Steps = append(c.Steps, step)
	}
	c.Summary = c.summarise()
	return c
}

func (c Comparison) summarise() string {
	best := slices.MaxFunc(c.Steps, func(a, b Step) int { return cmp.Compare(a.Ratio, b.Ratio) })
	subject := "Offload to " + c.ours.who()
	switch {
	case len(c.Steps) == 1:
		return fmt.Sprintf("%s %s%s: %s.", subject, best.Outcome, atSize(best.Bytes), best.describe())
	case c.WinsFrom != nil:
		return fmt.Sprintf("%s wins from %d bytes. Its best%s: %s.", subject, *c.WinsFrom, atSize(best.Bytes), best.describe())
	case best.Outcome == Loses:
		return fmt.Sprintf("%s loses at every size. Its best%s: %s.", subject, atSize(best.Bytes), best.describe())
	}
	return fmt.Sprintf("%s has no size from which it wins. Its best%s: %s.", subject, atSize(best.Bytes), best.describe())
}

func atSize(bytes int) string {
	if bytes == 0 {
		return ""
	}
	return fmt.Sprintf(" at %d bytes", bytes)
}

func (s Step) describe() string {
	cost := "costs " + seconds(-s.Spared) + " more"
	if s.Spared >= 0 {
		cost = "spares " + seconds(s.Spared) + " of"
	}
	return fmt.Sprintf("%s times the host's rate, and each operation %s processor time", ratio(s.Ratio), cost)
}

// writeComparisons prints a table for each operation and set-up of the host.
func writeComparisons(w io.Writer, all []Comparison) {
	for len(all) > 0 {
		first := all[0]
		n := 1
		for n < len(all) && all[n].Algorithm == first.Algorithm && all[n].verb == first.verb && all[n].Host == first.Host {
			n++
		}
		writeGroup(w, all[:n])
		all = all[n:]
	}
	fmt.Fprintln(w, "Rates are by wall time. Latency is a lone caller's mean. CPU is the processor time of")
	fmt.Fprintln(w, "one operation: for a provider, that of caller, daemon and worker together.")
}

func writeGroup(w io.Writer, group []Comparison) {
	first := group[0]
	fmt.Fprintf(w, "%s %s\n", first.Algorithm, first.Operation)
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	bulk := first.ours.test.isBulk()
	line := func(size string, cells ...string) {
		if bulk {
			fmt.Fprintf(table, "  %7s", size)
		}
		fmt.Fprintf(table, "  %s\t%7s\t%11s\t%8s\t%8s\t%9s\t%s\t%s\n", cells[0], cells[1], cells[2], cells[3], cells[4], cells[5], cells[6], cells[7])
	}
	point := func(size, who string, p Point, spared, verdict, outcome string) {
		rate := fmt.Sprintf("%.1f", p.Rate)
		if bulk {
			rate = fmt.Sprintf("%.0f", p.BytesPerSec/1000)
		}
		line(size, who, fmt.Sprint(p.Callers), rate, seconds(p.Latency), seconds(p.CPU), spared, verdict, outcome)
	}
	unit := "ops/s"
	if bulk {
		unit = "kB/s"
	}
	line("bytes", "provider", "callers", unit, "latency", "CPU", "spared", "verdict", "offload")
	for i, hostStep := range first.Steps {
		point(fmt.Sprint(hostStep.Bytes), first.Host, hostStep.theirs, "", "", "")
		for _, c := range group {
			s := c.Steps[i]
			point("", c.ours.who(), s.ours, seconds(s.Spared), string(s.ours.Verdict), fmt.Sprintf("%s (%sx)", s.Outcome, ratio(s.Ratio)))
		}
	}
	table.Flush()
	for row := range strings.Lines(text.String()) {
		fmt.Fprintln(w, strings.TrimRight(row, " \n"))
	}
	for _, c := range group {
		fmt.Fprintln(w, c.Summary)
	}
	fmt.Fprintln(w)
}

// seconds formats a time to about three figures.
func seconds(s float64) string {
	for _, unit := range []struct {
		name  string
		scale float64
	}{{"ns", 1e9}, {"µs", 1e6}, {"ms", 1e3}} {
		if scaled := s * unit.scale; math.Abs(scaled) < 999.5 {
			return fmt.Sprintf("%.3g %s", scaled, unit.name)
		}
	}
	return fmt.Sprintf("%.2f s", s)
}

// ratio keeps a small ratio from being rounded to nothing.
func ratio(r float64) string {
	if r < 0.1 {
		return fmt.Sprintf("%.4f", r)
	}
	return fmt.Sprintf("%.2f", r)
}
