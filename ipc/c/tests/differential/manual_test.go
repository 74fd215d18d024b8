//go:build conda

package differential

import (
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
)

// A manual is the table of differences in docs/libraries.md. A row's first cell
// names libraries, and its last has the names of results, in which * stands for any text.
type manual struct{ rules []*rule }

type rule struct {
	libraries, text string
	pattern         *regexp.Regexp
	used            atomic.Bool
}

var quoted = regexp.MustCompile("`([^`]+)`")

func readManual(t *testing.T) *manual {
	t.Helper()
	page, err := os.ReadFile("../../../../docs/libraries.md")
	check(t, err)
	_, section, found := strings.Cut(string(page), "\n## Differences from OpenSSL\n")
	if !found {
		t.Fatal("docs/libraries.md has no section of differences")
	}
	section, _, _ = strings.Cut(section, "\n#")

	m := &manual{}
	for line := range strings.Lines(section) {
		cells := strings.Split(strings.Trim(line, "| \n"), "|")
		if !strings.HasPrefix(line, "|") || len(cells) < 2 {
			continue
		}
		for _, match := range quoted.FindAllStringSubmatch(cells[len(cells)-1], -1) {
			pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(match[1]), `\*`, ".*") + "$"
			m.rules = append(m.rules, &rule{libraries: cells[0], text: match[1], pattern: regexp.MustCompile(pattern)})
		}
	}
	return m
}

func (m *manual) lists(library, name string) bool {
	name = repeat.ReplaceAllString(name, "")
	listed := false
	for _, r := range m.rules {
		if strings.Contains(r.libraries, library) && r.pattern.MatchString(name) {
			r.used.Store(true)
			listed = true
		}
	}
	return listed
}

func (m *manual) unused() (patterns []string) {
	for _, r := range m.rules {
		if !r.used.Load() {
			patterns = append(patterns, r.text)
		}
	}
	return patterns
}
