package proxyconf

import (
	"fmt"
	"iter"
	"strings"
)

// A Place is the bytes from Start up to End of a file.
type Place struct {
	File       string
	Line       int
	Start, End int
}

// String returns FILE:LINE.
func (p Place) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// A Word is what the program makes of some bytes, once quotes and variables are gone.
type Word struct {
	Text  string
	Place Place // with its quotes
}

// A Directive is a line of a configuration, or for nginx a statement, without its comment.
// In stunnel's `name = value`, the two are its words.
type Directive struct {
	Words []Word
	Place Place // with nginx's closing ; or {

	// Section is the innermost one: nginx's "http", HAProxy's "global", Apache's
	// "VirtualHost" or the name of a stunnel service. It is empty at the top. A
	// line that opens a section is outside it, except in HAProxy.
	Section string
}

// Arg returns the i'th word after the first, or "".
func (d Directive) Arg(i int) string {
	if i < len(d.Words) {
		return d.Words[i].Text
	}
	return ""
}

// Is reports whether the directive has one of the names, in any case.
func (d Directive) Is(names ...string) bool {
	for _, name := range names {
		if strings.EqualFold(d.Arg(0), name) {
			return true
		}
	}
	return false
}

// newDirective spans its words, of which there must be one.
func newDirective(words []Word, section string) Directive {
	place := words[0].Place
	place.End = words[len(words)-1].Place.End
	return Directive{words, place, section}
}

// Directives are in the order in which the program reads them.
type Directives []Directive

// Named returns those that have one of the names.
func (all Directives) Named(names ...string) (found Directives) {
	for _, d := range all {
		if d.Is(names...) {
			found = append(found, d)
		}
	}
	return found
}

// In returns those that stand directly in a section of that kind.
func (all Directives) In(section string) (found Directives) {
	for _, d := range all {
		if strings.EqualFold(d.Section, section) {
			found = append(found, d)
		}
	}
	return found
}

// Value returns the first argument of the last directive that has one of the names, or "".
func (all Directives) Value(names ...string) (value string) {
	for _, d := range all.Named(names...) {
		value = d.Arg(1)
	}
	return value
}

// A source is a file with its text.
type source struct{ path, text string }

// begin skips a byte-order mark.
func (s source) begin() int { return len(s.text) - len(strings.TrimPrefix(s.text, byteOrderMark)) }

// lines yields each line's place, without the blanks around it. If
// continued, a line that ends in a backslash runs on into the next.
func (s source) lines(continued bool) iter.Seq[Place] {
	return func(yield func(Place) bool) {
		at := Place{File: s.path, Line: 1, Start: s.begin()}
		end, number := at.Start, 1
		for line := range strings.Lines(s.text[at.Start:]) {
			end, number = end+len(line), number+1
			if continued && end < len(s.text) && strings.HasSuffix(strings.TrimRight(line, "\r\n"), `\`) {
				continue
			}
			if at.End = end; s.trim(at).Start < s.trim(at).End && !yield(s.trim(at)) {
				return
			}
			at.Start, at.Line = end, number
		}
	}
}

func (s source) trim(at Place) Place {
	for at.Start < at.End && isBlank(s.text[at.Start]) {
		at.Start++
	}
	for at.Start < at.End && isBlank(s.text[at.End-1]) {
		at.End--
	}
	return at
}

func (s source) at(p Place) string { return s.text[p.Start:p.End] }

func isBlank(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }
