package proxyconf

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// An nginxBlock is a pair of braces, or the top of the configuration.
type nginxBlock struct {
	name       string
	parent     *nginxBlock
	directives Directives
}

// inherited returns the directives of that name in force in the block.
func (b *nginxBlock) inherited(name string) Directives {
	for ; b != nil; b = b.parent {
		if found := b.directives.Named(name); len(found) > 0 {
			return found
		}
	}
	return nil
}

// nginxTables are blocks whose lines are data, and may look like any directive.
var nginxTables = []string{"map", "geo", "types", "split_clients", "charset_map"}

func (r *reader) nginx() {
	prefix := filepath.Dir(r.Path) // of includes, certificates and keys alike
	block := &nginxBlock{}
	blocks := []*nginxBlock{block}
	var parse func(source)
	parse = func(s source) {
		outer := block
		for scanner := (nginxScanner{source: s, next: s.begin(), line: 1}); scanner.next < len(s.text); {
			words, end := scanner.statement()
			if end == '}' && block != outer {
				block = block.parent
			}
			if len(words) == 0 || end == '}' || slices.Contains(nginxTables, block.name) && end != '{' {
				continue
			}
			d := newDirective(words, block.name)
			d.Place.End = scanner.next
			r.Directives, block.directives = append(r.Directives, d), append(block.directives, d)
			switch {
			case end == '{' && strings.HasSuffix(d.Arg(0), "_by_lua_block"):
				scanner.skipScript()
			case end == '{':
				block = &nginxBlock{name: d.Arg(0), parent: block}
				blocks = append(blocks, block)
			case d.Is("include"):
				for _, path := range expand(prefix, d.Arg(1)) {
					r.visit(path, d.Place, parse)
				}
			}
		}
		block = outer
	}
	r.visit(r.Path, Place{File: r.Path}, parse)

	r.User = "nobody" // unless it was built with another
	for _, d := range blocks[0].directives.Named("user") {
		r.User, r.Group = d.Arg(1), d.Arg(2)
	}
	for _, b := range blocks {
		for _, module := range []string{"", "proxy_", "grpc_", "uwsgi_"} {
			r.nginxKeys(b, module, prefix)
		}
	}
}

// nginxKeys pairs a block's keys with its certificates, in order. Either list may be inherited.
func (r *reader) nginxKeys(b *nginxBlock, module, prefix string) {
	if len(b.directives.Named(module+"ssl_certificate", module+"ssl_certificate_key")) == 0 {
		return
	}
	certificates := b.inherited(module + "ssl_certificate")
	for i, d := range b.inherited(module + "ssl_certificate_key") {
		if d.Arg(1) == "" {
			continue
		}
		k := Key{Directive: d, Word: d.Words[1]}
		if i < len(certificates) {
			if name := certificates[i].Arg(1); name != "" && !strings.Contains(name, "$") && !strings.HasPrefix(name, "data:") {
				k.Certificate = within(prefix, name)
			}
		}
		if name := b.inherited(module + "ssl_password_file").Value(module + "ssl_password_file"); name != "" {
			k.Passphrases = within(prefix, name)
		}
		switch scheme, rest, _ := strings.Cut(d.Arg(1), ":"); {
		case scheme == "data":
			r.addName(k, Inline, "")
		case strings.Contains(d.Arg(1), "$"):
			if i >= len(certificates) || !r.nginxChosen(k, prefix, certificates[i].Arg(1)) {
				r.addName(k, Variable, d.Arg(1))
			}
		case scheme == "engine":
			k.Engine, rest, _ = strings.Cut(rest, ":")
			r.addName(k, Engine, rest)
		case scheme == "store":
			r.addName(k, URI, rest)
		default:
			r.addFile(k, within(prefix, d.Arg(1)))
		}
	}
}

var nginxVariable = regexp.MustCompile(`\$(\w+|\{\w+\})`)

// nginxChosen follows a key such as /etc/ssl/$ssl_server_name.key to each
// file that has a certificate for the same value. It reports whether there is any.
func (r *reader) nginxChosen(k Key, prefix, certificate string) (found bool) {
	variables := nginxVariable.FindAllString(k.Word.Text, -1)
	if len(variables) != 1 || strings.HasPrefix(k.Word.Text, "$") {
		return false
	}
	before, after, _ := strings.Cut(k.Word.Text, variables[0])
	before = strings.TrimSuffix(within(prefix, before+"_"), "_")
	for _, path := range expand("/", before+"*"+after) {
		value := strings.TrimSuffix(strings.TrimPrefix(path, before), after)
		k.Certificate = within(prefix, nginxVariable.ReplaceAllStringFunc(certificate, func(variable string) string {
			if strings.Trim(variable, "${}") == strings.Trim(variables[0], "${}") {
				return value
			}
			return variable
		}))
		if _, hasKey := inspect(path); hasKey && !isFolder(path) && !missing(k.Certificate) && strings.Contains(certificate, "$") {
			k.Listed, found = true, true
			r.addFile(k, path)
		}
	}
	return found
}

type nginxScanner struct {
	source
	next, line int
}

func (s *nginxScanner) take() byte {
	c := s.text[s.next]
	if s.next++; c == '\n' {
		s.line++
	}
	return c
}

func (s *nginxScanner) skipLine() {
	for s.next < len(s.text) && s.text[s.next] != '\n' {
		s.next++
	}
}

// statement returns the words up to a ; { or }, and which it was.
func (s *nginxScanner) statement() (words []Word, end byte) {
	for s.next < len(s.text) {
		switch c := s.text[s.next]; {
		case isBlank(c):
			s.take()
		case c == '#':
			s.skipLine()
		case c == ';' || c == '{' || c == '}':
			return words, s.take()
		default:
			words = append(words, s.word())
		}
	}
	return words, 0
}

// word follows nginx in that a quote, a # and a } mean something only at a word's start.
func (s *nginxScanner) word() Word {
	place := Place{File: s.path, Line: s.line, Start: s.next}
	var text []byte
	var quote byte
	if c := s.text[s.next]; c == '"' || c == '\'' {
		quote = s.take()
	}
	for s.next < len(s.text) {
		c := s.text[s.next]
		if quote == 0 && (isBlank(c) || c == ';' || c == '{' && s.text[s.next-1] != '$') {
			break
		}
		if s.take(); quote != 0 && c == quote {
			break
		}
		if c == '\\' && s.next < len(s.text) {
			c = s.take()
			if i := strings.IndexByte(`"'\trn`, c); i >= 0 {
				c = "\"'\\\t\r\n"[i]
			} else {
				text = append(text, '\\')
			}
		}
		text = append(text, c)
	}
	place.End = s.next
	return Word{string(text), place}
}

// skipScript passes over Lua, up to the brace that closes its block.
func (s *nginxScanner) skipScript() {
	for depth := 1; depth > 0 && s.next < len(s.text); {
		switch rest := s.text[s.next:]; {
		case strings.HasPrefix(strings.TrimPrefix(rest, "--"), "[["):
			for s.next < len(s.text) && !strings.HasPrefix(s.text[s.next:], "]]") {
				s.take()
			}
		case strings.HasPrefix(rest, "--"):
			s.skipLine()
		case rest[0] == '"' || rest[0] == '\'':
			s.word()
		case rest[0] == '{':
			depth++
			s.take()
		default:
			if s.take() == '}' {
				depth--
			}
		}
	}
}
