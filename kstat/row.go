// Package kstat reads a device's counters and turns readings into a verdict.
//
// A [Spec] says where counters are and which profile explains them. [Open]
// makes a provider's specs into [Devices], which yield Solaris-style rows for
// display and a [Counter] for each kind of work. [Experiment] decides whether
// known work moved such a counter.
package kstat

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/p11accel/p11accel/internal/plain"
)

const (
	// OwnModule is the module of the daemon's own tallies.
	OwnModule = "p11accel"
	// OwnClass is the class of the daemon's own tallies.
	OwnClass = "bridge"
	// deviceClass stands in where a device names no class.
	deviceClass = "device"
)

// A Row is one statistic. Its value is text because Solaris's may be a word.
type Row struct {
	Module    string `json:"module"`
	Instance  int    `json:"instance"`
	Name      string `json:"name"`
	Class     string `json:"class"`
	Statistic string `json:"statistic"`
	Value     string `json:"value"`
	// Simulated marks a figure that no real device produced.
	Simulated bool `json:"simulated,omitempty"`
}

// ID returns module:instance:name:statistic.
func (r Row) ID() string {
	return r.group() + ":" + r.Statistic
}

// group names the kstat that holds the row.
func (r Row) group() string {
	return r.Module + ":" + strconv.Itoa(r.Instance) + ":" + r.Name
}

type kstatID struct {
	module, name string
	instance     int
}

// kstat is group in a form that costs no memory.
func (r Row) kstat() kstatID { return kstatID{r.Module, r.Name, r.Instance} }

// MarkSimulated labels rows as no real device's, and adds a statistic that says
// so to each kstat.
func MarkSimulated(rows []Row) []Row {
	var marked []Row
	seen := map[string]bool{}
	for _, r := range rows {
		r.Simulated = true
		marked = append(marked, r)
		if !seen[r.group()] {
			seen[r.group()] = true
			r.Statistic, r.Value = "simulated", "1"
			marked = append(marked, r)
		}
	}
	return marked
}

// Sort puts rows in the order in which Solaris prints them.
func Sort(rows []Row) {
	slices.SortStableFunc(rows, func(a, b Row) int {
		return cmp.Or(
			cmp.Compare(a.Module, b.Module),
			cmp.Compare(a.Instance, b.Instance),
			cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.Statistic, b.Statistic),
		)
	})
}

// printable keeps a device's text from steering a terminal or forging a row. Unlike
// [plain.Text] it adds no backslash, so a row's name still works as its selector.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, s)
}

// excerpt quotes the start of a device's text for an error message.
func excerpt(s string) string {
	const limit = 120
	s, _, _ = strings.Cut(strings.TrimSpace(s), "\n")
	if len(s) > limit {
		s = s[:limit] + "..."
	}
	return `"` + plain.Text(s) + `"`
}
