package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/width"

	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control"
)

// narrow is the width under which the less important columns go.
const narrow = 72

const widestCell = 24

// A Screen is what a frame is laid out for.
type Screen struct {
	Width, Height int  // a Height of zero has no end
	ASCII         bool // the locale is not UTF-8
}

// Render returns the lines of f that fit, with what matters most first.
func (s Screen) Render(f Frame) []string {
	health := "healthy"
	if f.status.Degraded {
		health = "DEGRADED"
	}
	lines := []string{fmt.Sprintf("p11accel %s  up %s  connections: %d  %s", health,
		f.Time.Sub(f.status.Started).Round(time.Second), f.status.Connections, f.Time.Format(time.TimeOnly))}
	for _, problem := range f.status.Problems[:min(len(f.status.Problems), 3)] {
		lines = append(lines, "problem: "+problem)
	}
	if len(f.Refusals) > 0 {
		lines = append(lines, "failing:"+listRates(f.Refusals))
	}
	if f.Fallbacks > 0 {
		lines = append(lines, "fallback: libraries computed "+amount(f.Fallbacks)+" a second on the host")
	}
	lines = append(append(lines, ""), s.providerTable(f.Providers)...)
	lines = append(lines, s.serverTable(f.Servers)...)

	keys := s.keyTable(f)
	callers := slices.Concat(s.clientTable(f.Clients), []string{""}, s.callerTable(f.Callers))
	var details []string
	for _, p := range f.Providers {
		details = append(append(details, ""), s.details(p)...)
	}
	if s.Height > 0 { // a few keys and callers outrank the last provider's details
		keys = keys[:min(len(keys), max(s.Height-len(lines)-len(details)-len(callers), 5))]
		details = details[:max(min(len(details), s.Height-len(lines)-len(keys)-min(len(callers), 5)), 0)]
	}
	if lines = slices.Concat(lines, details, keys, callers); s.Height > 0 {
		lines = lines[:min(len(lines), s.Height)]
	}
	for i, line := range lines {
		lines[i] = s.Fit(line)
	}
	return lines
}

func (s Screen) providerTable(providers []Provider) []string {
	rows := [][]string{{"PROVIDER", ">OPS/S", ">MEAN", "VERDICT", ">P99<=", ">QUEUE", ">ERR/S"}}
	for _, p := range providers {
		standing := p.verdict()
		if p.State != control.Up {
			standing = strings.ToUpper(p.State)
		} else if p.Simulated {
			standing = "simulated " + standing // first, so that no cut leaves the verdict without it
		}
		rows = append(rows, []string{p.Name, amount(p.Rate), duration(p.Mean), standing, duration(p.P99), fmt.Sprint(p.Queued), amount(p.Errors)})
	}
	return s.table(rows, 4)
}

func (s Screen) callerTable(callers []Caller) []string {
	rows := [][]string{{"CALLER", ">OPS/S", ">FAIL/S", "USER", ">PID", "THROUGH", ">CONNECTIONS", ">TOTAL", ">FAILED"}}
	for _, c := range callers {
		rows = append(rows, []string{c.Process, amount(c.Rate), amount(c.FailureRate), c.User, fmt.Sprint(c.PID), c.Client,
			fmt.Sprint(c.Connections), fmt.Sprint(c.Operations), fmt.Sprint(c.Failures)})
	}
	return s.table(rows, 5)
}

// keyTable starts with an empty line, and is nil if no named key has been tried.
func (s Screen) keyTable(f Frame) []string {
	const most = 20
	if len(f.Keys) == 0 {
		return nil
	}
	rows := [][]string{{"KEY", ">OPS/S", ">REFUSED/S", ">FAIL/S", ">TOTAL", ">LAST USE"}}
	for _, k := range f.Keys[:min(len(f.Keys), most)] {
		last := "-"
		if !k.Last.IsZero() {
			last = max(f.Time.Sub(k.Last), 0).Round(time.Second).String() + " ago"
		}
		rows = append(rows, []string{k.Name, amount(k.Rate), amount(k.RefusalRate), amount(k.FailureRate), fmt.Sprint(k.OK), last})
	}
	return append([]string{""}, s.table(rows, 3)...)
}

// table aligns rows under their headings, to the right where one starts with ">".
// A narrow screen gets only the first few columns.
func (s Screen) table(rows [][]string, few int) []string {
	columns := len(rows[0])
	if s.Width < narrow {
		columns = few
	}
	lines := make([]string, len(rows))
	for c := range columns {
		var right bool
		rows[0][c], right = strings.CutPrefix(rows[0][c], ">")
		widest := 0
		for _, row := range rows {
			row[c] = Screen{Width: widestCell}.Fit(row[c])
			widest = max(widest, cells(row[c]))
		}
		for r, row := range rows {
			if gap := strings.Repeat(" ", widest-cells(row[c])); right {
				lines[r] += gap + row[c] + "  "
			} else {
				lines[r] += row[c] + gap + "  "
			}
		}
	}
	return lines
}

func (s Screen) details(p Provider) []string {
	title := p.Name
	if p.Simulated {
		title += " (simulated)"
	}
	title += listRates(p.Rates)
	room := max(s.Width-len("  latency  ")-len("  max 999.9ms"), 4)
	rates, delays := last(p.rates, room), last(p.delays, room)
	lines := []string{
		title,
		"  rate     " + s.sparkline(rates) + "  max " + amount(slices.Max(rates)),
		"  latency  " + s.sparkline(delays) + "  max " + duration(slices.Max(delays)),
		"  verdict  " + string(last(p.standings, room)) + "  " + p.verdict(),
	}
	if p.verdict() == "mixed" {
		for _, v := range p.Verdicts {
			lines = append(lines, fmt.Sprintf("    %s: %s", v.Algorithm, v.Verdict))
		}
	}
	const namedKeys = 3
	for _, v := range p.KeyVerdicts[:min(len(p.KeyVerdicts), namedKeys)] {
		if v.Verdict != "hardware" {
			if v.Server != "" {
				v.Verdict += ", says " + v.Server
			}
			lines = append(lines, fmt.Sprintf("    key %s, %s: %s", v.Key, v.Algorithm, v.Verdict))
		}
	}
	return lines
}

// listRates puts the highest first, so that a narrow screen cuts the least.
func listRates(rates map[string]float64) (list string) {
	for _, name := range slices.SortedFunc(maps.Keys(rates), func(a, b string) int { return cmp.Or(cmp.Compare(rates[b], rates[a]), cmp.Compare(a, b)) }) {
		list += fmt.Sprintf("  %s %s/s", name, amount(rates[name]))
	}
	return list
}

func last[T any](values []T, n int) []T { return values[max(len(values)-n, 0):] }

// sparkline scales to the largest value, and keeps its lowest mark for zero.
func (s Screen) sparkline(values []float64) string {
	marks := []rune("_▁▂▃▄▅▆▇█")
	if s.ASCII {
		marks = []rune("_.:-=+*#")
	}
	line, top := make([]rune, len(values)), slices.Max(values)
	for i, v := range values {
		if line[i] = marks[0]; v > 0 {
			line[i] = marks[1+int(v/top*float64(len(marks)-2)+0.5)]
		}
	}
	return string(line)
}

// Fit makes text harmless, and cuts it to the screen's width.
func (s Screen) Fit(text string) string {
	text = strings.TrimRight(plain.Text(text), " ")
	used := 0
	for i, r := range text {
		if used += cells(string(r)); used > s.Width {
			return text[:i]
		}
	}
	return text
}

func cells(text string) (n int) {
	for _, r := range text {
		n++
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			n++
		}
	}
	return n
}

func amount(perSecond float64) string {
	switch {
	case perSecond >= 1e5:
		return fmt.Sprintf("%.0fk", perSecond/1e3)
	case perSecond > 0 && perSecond < 10:
		return fmt.Sprintf("%.1f", perSecond)
	}
	return fmt.Sprintf("%.0f", perSecond)
}

func duration(seconds float64) string {
	switch {
	case seconds == 0:
		return "-"
	case seconds < 1e-3:
		return fmt.Sprintf("%.0fus", seconds*1e6)
	case seconds < 1:
		return fmt.Sprintf("%.1fms", seconds*1e3)
	}
	return fmt.Sprintf("%.1fs", seconds)
}
