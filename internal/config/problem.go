package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/internal/plain"
)

// A Problem is one thing wrong with a configuration.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line"`    // zero if it concerns the whole file
	Warning bool   `json:"warning"` // the daemon would still work
	Message string `json:"message"` // one line, safe to print
}

// Location returns FILE:LINE.
func (p Problem) Location() string {
	if p.Line == 0 {
		return plain.Text(p.File)
	}
	return fmt.Sprintf("%s:%d", plain.Text(p.File), p.Line)
}

func (p Problem) String() string {
	if p.Warning {
		return p.Location() + ": warning: " + p.Message
	}
	return p.Location() + ": " + p.Message
}

// Problems is an error with a line for each problem.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// A setting is a place in the file, such as providers[1].module.
type setting string

func (s setting) field(name string) setting {
	if s == "" {
		return setting(name)
	}
	return s + "." + setting(name)
}

func (s setting) index(i int) setting { return s + setting("["+strconv.Itoa(i)+"]") }

func (s setting) parent() setting { return s[:max(0, strings.LastIndexAny(string(s), ".["))] }

// A report collects the problems of one file.
type report struct {
	file     string
	lines    map[setting]int  // every setting that the file has
	faulty   map[setting]bool // settings whose further faults would only be echoes
	problems Problems
}

func newReport(file string) *report {
	return &report{file: file, lines: map[setting]int{}, faulty: map[setting]bool{}}
}

func (r *report) has(s setting) bool { return r.lines[s] != 0 }

// line places a setting that the file lacks at the entry that should hold it.
func (r *report) line(s setting) int {
	for s != "" && !r.has(s) {
		s = s.parent()
	}
	return r.lines[s]
}

func (r *report) errorAt(line int, format string, args ...any) {
	r.problems = append(r.problems, Problem{File: r.file, Line: line, Message: plain.Text(fmt.Sprintf(format, args...))})
}

func (r *report) errorf(s setting, format string, args ...any) {
	for above := s; above != ""; above = above.parent() {
		if r.faulty[above] {
			return
		}
	}
	r.faulty[s] = true
	r.errorAt(r.line(s), "%s: %s", cmp.Or(s, "the file"), fmt.Sprintf(format, args...))
}

func (r *report) warnf(s setting, format string, args ...any) {
	r.errorAt(r.line(s), "%s: %s", cmp.Or(s, "the file"), fmt.Sprintf(format, args...))
	r.problems[len(r.problems)-1].Warning = true
}

func (r *report) sorted() Problems {
	slices.SortStableFunc(r.problems, func(a, b Problem) int { return a.Line - b.Line })
	return r.problems
}

// cause drops the system call and the path from an error about a file.
func cause(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}
