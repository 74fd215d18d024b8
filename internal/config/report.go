package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/p11accel/p11accel/internal/plain"
)

// A report collects the problems of one file, and keeps the list short.
type report struct {
	places
	file     string
	faulty   map[setting]bool // settings whose further faults would only be echoes
	problems Problems
	errors   int
	// stopped says that the file is refused, and not worth more work.
	stopped bool
	alike   map[warningKind]*likeWarnings
}

// A warningKind is what the same warning about different entries has in common.
type warningKind struct{ setting, format string }

type likeWarnings struct {
	count int
	last  int // the last one listed, in problems
}

func newReport(file string) *report {
	return &report{
		places: places{lines: map[setting]int{}, shapes: map[setting]int32{}},
		file:   file, faulty: map[setting]bool{}, alike: map[warningKind]*likeWarnings{},
	}
}

func (r *report) add(line int, warning bool, message string) {
	// The cause is at the start and the advice at the end; a long value is between.
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage/2]+"..."+message[len(message)-maxMessage/2:], "")
	}
	r.problems = append(r.problems, Problem{File: r.file, Line: line, Warning: warning, Message: plain.Text(message)})
}

func (r *report) errorAt(line int, format string, args ...any) {
	if r.stopped {
		return
	}
	if r.errors++; r.errors > maxErrors {
		r.stopped = true
		return
	}
	r.add(line, false, fmt.Sprintf(format, args...))
}

// stopAt reports a limit that the file has passed.
func (r *report) stopAt(line int, format string, args ...any) {
	r.errorAt(line, format, args...)
	r.stopped = true
}

func (r *report) errorf(s setting, format string, args ...any) {
	if r.stopped {
		return
	}
	for above := s; above != ""; above = above.parent() {
		if r.faulty[above] {
			return
		}
	}
	r.faulty[s] = true
	r.errorAt(r.line(s), "%s: %s", s.orFile(), fmt.Sprintf(format, args...))
}

func (r *report) warnf(s setting, format string, args ...any) {
	kind := warningKind{strings.Join(strings.FieldsFunc(string(s), unicode.IsDigit), ""), format}
	like := r.alike[kind]
	if like == nil {
		like = new(likeWarnings)
		r.alike[kind] = like
	}
	if like.count++; like.count <= maxLikeWarnings {
		like.last = len(r.problems)
		r.add(r.line(s), true, fmt.Sprintf("%s: %s", s.orFile(), fmt.Sprintf(format, args...)))
	}
}

// sorted lists the problems by line, and says what was left out.
func (r *report) sorted() Problems {
	problems := slices.Clone(r.problems)
	for _, like := range r.alike {
		if more := like.count - maxLikeWarnings; more > 0 {
			problems[like.last].Message += fmt.Sprintf(" (and %d more like this)", more)
		}
	}
	slices.SortStableFunc(problems, func(a, b Problem) int { return a.Line - b.Line })
	if r.errors > maxErrors {
		problems = append(problems, Problem{File: r.file, Message: fmt.Sprintf("there are more errors than these %d: make those changes, and check again", maxErrors)})
	}
	return problems
}
