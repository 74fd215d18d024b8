package config

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	maxSimpleDepth  = 8
	maxSimpleValues = 4096
	// YAML looks only so far for the colon after a name.
	maxSimpleName = 256
)

// A scanner reads the simple part of YAML: mappings, lists, comments, aliases,
// and plain or quoted values of one line. Its methods report false for anything
// else, valid or not. FuzzSkim holds it to the library's reading.
type scanner struct {
	text                string
	at, line, lineStart int

	build   bool   // keep what is read, and not just check it
	aliases []node // for build
	stack   []node

	// These describe the last entry.
	values   int
	used     []string // aliases
	namesKey bool     // it has a setting that a key would
}

// entry reads one entry of a list, from its dash or its brace.
func (s *scanner) entry() bool {
	s.stack, s.used, s.values, s.namesKey = s.stack[:0], s.used[:0], 0, false
	if s.peek() == '{' {
		return s.flow(0)
	}
	column := s.column()
	return s.item(0) && s.column() <= column
}

func (s *scanner) peek() byte { return s.byteAt(s.at) }

// byteAt ends the text with a line feed.
func (s *scanner) byteAt(i int) byte {
	if i < len(s.text) {
		return s.text[i]
	}
	return '\n'
}

func (s *scanner) blankAt(i int) bool { return s.byteAt(i) == ' ' || s.byteAt(i) == '\n' }
func (s *scanner) afterBlank() bool   { return s.at == 0 || s.blankAt(s.at-1) }
func (s *scanner) atDash() bool       { return s.peek() == '-' && s.blankAt(s.at+1) }

func (s *scanner) firstOnLine() bool { return strings.TrimRight(s.text[s.lineStart:s.at], " ") == "" }

// column is -1 at the end, which closes every block.
func (s *scanner) column() int {
	if s.at >= len(s.text) {
		return -1
	}
	return s.at - s.lineStart
}

func (s *scanner) restOfLine() string {
	line, _, _ := strings.Cut(s.text[s.at:], "\n")
	return line
}

func (s *scanner) newLine() {
	s.at++
	s.line, s.lineStart = s.line+1, s.at
}

func (s *scanner) spaces() {
	for s.peek() == ' ' {
		s.at++
	}
}

// character passes over one that YAML allows, and does not take for a line end or a tab.
func (s *scanner) character() bool {
	if c := s.peek(); c < utf8.RuneSelf {
		if c < ' ' || c == 0x7f {
			return false
		}
		s.at++
		return true
	}
	r, size := utf8.DecodeRuneInString(s.text[s.at:])
	if r < 0xa0 || r == 0x2028 || r == 0x2029 || r == 0xfffe || r == 0xffff {
		return false
	}
	s.at += size
	return true
}

const withTabs, noTabs = true, false

// skip passes over blanks, line ends and comments.
func (s *scanner) skip(tabs bool) {
	for s.at < len(s.text) {
		switch c := s.text[s.at]; {
		case c == '\n':
			s.newLine()
		case c == ' ' || c == '\t' && tabs:
			s.at++
		case c == '#' && s.afterBlank():
			for s.character() {
			}
			if s.peek() != '\n' {
				return
			}
		default:
			return
		}
	}
}

// endLine goes on to the next line that says something, if this one says no more.
func (s *scanner) endLine() bool {
	line := s.line
	s.skip(noTabs)
	if s.at == len(s.text) {
		return true
	}
	return s.line > line && s.peek() > ' ' && s.firstOnLine()
}

func (s *scanner) push(n node) bool {
	s.stack = append(s.stack, n)
	s.values++
	return s.values <= maxSimpleValues
}

// gather makes one node of those on the stack from mark.
func (s *scanner) gather(k kind, line, mark int) bool {
	n := node{kind: k, line: int32(line)}
	if s.build {
		n.content = slices.Clone(s.stack[mark:])
	}
	s.stack = s.stack[:mark]
	return s.push(n)
}

// item reads what follows a dash, up to the next line's first word.
func (s *scanner) item(depth int) bool {
	s.at++
	s.spaces()
	if depth == 0 && s.peek() != '{' {
		return s.mapping(depth)
	}
	return s.inline(depth, false) && s.endLine()
}

func (s *scanner) mapping(depth int) bool {
	column, line, mark := s.column(), s.line, len(s.stack)
	for depth < maxSimpleDepth && s.name(depth, false) && s.blockValue(column, depth+1) {
		if s.column() != column {
			return s.column() < column && s.gather(mappingNode, line, mark)
		}
	}
	return false
}

func (s *scanner) blockValue(column, depth int) bool {
	if s.spaces(); s.peek() != '\n' && s.peek() != '#' {
		return s.inline(depth, false) && s.endLine()
	}
	line := s.line
	switch {
	case !s.endLine():
		return false
	case s.atDash() && s.column() >= column:
		column, line, mark := s.column(), s.line, len(s.stack)
		for s.atDash() && s.column() == column {
			if !s.item(depth) {
				return false
			}
		}
		return s.gather(listNode, line, mark)
	case s.column() > column:
		return s.mapping(depth)
	}
	return s.push(node{kind: nullNode, line: int32(line)})
}

// name reads a name and its colon.
func (s *scanner) name(depth int, inFlow bool) bool {
	start := s.at
	if !s.scalar(inFlow) || s.peek() != ':' || s.at-start > maxSimpleName {
		return false
	}
	s.at++
	name := s.stack[len(s.stack)-1]
	s.namesKey = s.namesKey || depth == 0 && (name.value == "name" || name.value == "file" || name.value == "uri" || name.value == "load")
	return s.blankAt(s.at) || inFlow && name.style == quoted
}

func (s *scanner) inline(depth int, inFlow bool) bool {
	switch s.peek() {
	case '{', '[':
		return s.flow(depth)
	case '*':
		return s.alias()
	}
	return s.scalar(inFlow)
}

func (s *scanner) flow(depth int) bool {
	k, closer, line, mark := listNode, byte(']'), s.line, len(s.stack)
	if s.peek() == '{' {
		k, closer = mappingNode, '}'
	}
	s.at++
	for s.skip(withTabs); s.peek() != closer; {
		if depth >= maxSimpleDepth || k == mappingNode && !s.name(depth, true) {
			return false
		}
		if s.skip(withTabs); !s.inline(depth+1, true) {
			return false
		}
		// After a plain value, YAML may take a tab for indentation.
		if last := s.stack[len(s.stack)-1]; last.isScalar() && last.style != quoted {
			s.skip(noTabs)
		} else {
			s.skip(withTabs)
		}
		if s.peek() == ',' {
			s.at++
			s.skip(withTabs)
		} else if s.peek() != closer {
			return false
		}
	}
	s.at++
	return s.gather(k, line, mark)
}

func isWordByte(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || c == '-'
}

func (s *scanner) alias() bool {
	s.at++
	start := s.at
	for isWordByte(s.peek()) {
		s.at++
	}
	n := node{kind: aliasNode, line: int32(s.line), value: s.text[start:s.at]}
	if i, ok := slices.BinarySearchFunc(s.aliases, n.value, func(a node, name string) int { return strings.Compare(a.value, name) }); ok {
		n.content = s.aliases[i].content
	}
	s.used = append(s.used, n.value)
	return n.value != "" && s.push(n)
}

func (s *scanner) scalar(inFlow bool) bool {
	first := s.peek()
	if first == '"' || first == '\'' {
		return s.quotedScalar(first)
	}
	if strings.IndexByte("-?:,[]{}#&*!|>%@` \n", first) >= 0 || s.column() == 0 && first == '.' {
		return false
	}
	start, end := s.at, s.at
	for c := first; c != '\n'; c = s.peek() {
		if isWordByte(c) || c == '/' || c == '.' {
			s.at++
			end = s.at
			continue
		}
		if c == ':' && s.blankAt(s.at+1) || c == '#' && s.afterBlank() || inFlow && strings.IndexByte(",?[]{}", c) >= 0 {
			break
		}
		if !s.character() {
			return false
		}
		if c != ' ' {
			end = s.at
		}
	}
	n := node{kind: textNode, line: int32(s.line), value: s.text[start:end]}
	switch n.value {
	case "~", "null", "Null", "NULL":
		n.kind = nullNode
	case "<<":
		n.kind = mergeNode
	}
	return s.push(n)
}

func (s *scanner) quotedScalar(quote byte) bool {
	s.at++
	start := s.at
	var unescaped []byte
	for s.peek() != quote || quote == '\'' && s.byteAt(s.at+1) == quote {
		switch c := s.peek(); {
		case c == quote:
			unescaped = append(unescaped, s.text[start:s.at+1]...)
			s.at += 2
			start = s.at
		case c == '\\' && quote == '"':
			// Go and YAML agree on these escapes.
			r, _, tail, err := strconv.UnquoteChar(s.text[s.at:], quote)
			if err != nil || strings.IndexByte(`"\ntxuU`, s.byteAt(s.at+1)) < 0 {
				return false
			}
			unescaped = utf8.AppendRune(append(unescaped, s.text[start:s.at]...), r)
			s.at = len(s.text) - len(tail)
			start = s.at
		case !s.character():
			return false
		}
	}
	n := node{kind: textNode, style: quoted, line: int32(s.line), value: s.text[start:s.at]}
	if unescaped != nil {
		n.value = string(unescaped) + n.value
	}
	s.at++
	return s.push(n)
}
