package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The YAML library builds a whole document before it returns any of it, which
// for 100,000 keys takes seconds and most of a gigabyte. So in a large file,
// entries that are written in the simple way are taken out before the library
// sees it. The library still reads the rest, and judges all that is in doubt.

// A skimmed text has a tagged list in place of each run of simple entries. The
// list holds the run's aliases, for the library to resolve. Lines keep their numbers.
type skimmed struct {
	rest string
	runs map[string][]node // by their tags
	// These count what the runs hold.
	entries, taken int
}

// tooMany leaves the exact limits to the walker, which knows the keys from other lists.
func (s skimmed) tooMany() bool {
	return s.entries > maxKeys+otherBudget.values || s.taken > keysBudget.values+otherBudget.values
}

type skimmer struct {
	scanner
	skimmed
	out strings.Builder
	// copied is how much of the text has been written to out, or taken.
	copied int
}

// skim stops early if there are far more entries than may be.
func skim(text string) skimmed {
	s := skimmer{scanner: scanner{text: text, line: 1}, skimmed: skimmed{runs: map[string][]node{}}}
	// What skim passes over is left for the library, which takes only so much.
	for s.at < len(text) && !s.tooMany() && s.out.Len()+s.at-s.copied <= maxLibraryText {
		start := s.at
		switch c := text[s.at]; {
		case c == '\n':
			s.newLine()
		case c == '#' && s.afterBlank():
			s.at += len(s.restOfLine())
		case s.atDash() && s.firstOnLine():
			column := s.column()
			s.takeRun(func() bool { return s.atDash() && s.column() == column }, "- ")
		case c == '[' || c == ',':
			s.at++
			if s.skip(withTabs); s.peek() == '{' {
				s.takeRun(s.nextInFlow, "")
			}
		}
		s.at = max(s.at, start+1)
	}
	if s.rest = text; s.copied > 0 {
		s.out.WriteString(text[s.copied:min(len(text), s.copied+maxLibraryText+1)])
		s.rest = s.out.String()
	}
	return s.skimmed
}

func (s *skimmer) nextInFlow() bool {
	if s.skip(withTabs); s.peek() != ',' {
		return false
	}
	s.at++
	s.skip(withTabs)
	return s.peek() == '{'
}

// takeRun takes entries for as long as they are simple and next finds another.
// It never goes back, so no text is scanned twice.
func (s *skimmer) takeRun(next func() bool, lead string) {
	var run []node
	aliases := map[string]bool{}
	start, end := s.at, s.at
	for more := true; more && !s.tooMany(); more = next() {
		from, line := s.at, s.line
		if lead != "" {
			from = s.lineStart
		}
		if !s.entry() || !s.namesKey {
			break
		}
		if end = s.at; lead != "" && s.at < len(s.text) {
			end = s.lineStart - 1
		}
		run = append(run, node{kind: skimmedNode, line: int32(line), value: s.text[from:end]})
		s.entries, s.taken = s.entries+1, s.taken+s.values
		for _, name := range s.used {
			aliases["*"+name] = true
		}
	}
	if len(run) == 0 {
		return
	}
	tag := "!skimmed" + strconv.Itoa(len(s.runs))
	s.runs[tag] = run
	s.out.WriteString(s.text[s.copied:start])
	s.out.WriteString(lead + tag + " [" + strings.Join(slices.Sorted(maps.Keys(aliases)), ", ") + "]")
	s.out.WriteString(strings.Repeat("\n", strings.Count(s.text[start:end], "\n")))
	s.copied = end
}

// readSkimmed builds an entry that skim has found to be simple.
func readSkimmed(n node) node {
	s := scanner{text: n.value, line: int(n.line), build: true, aliases: n.content, stack: make([]node, 0, 24)}
	s.spaces()
	s.entry()
	return s.stack[0]
}
