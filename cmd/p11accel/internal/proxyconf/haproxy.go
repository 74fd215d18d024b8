package proxyconf

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var haproxySections = []string{
	"global", "defaults", "frontend", "backend", "listen", "peers", "resolvers", "userlist", "mailers", "cache", "program",
	"ring", "http-errors", "fcgi-app", "log-forward", "log-profile", "crt-store", "traces", "acme",
}

// A haproxyReader holds the settings that change the meaning of later lines.
type haproxyReader struct {
	*reader
	section         string
	conditions      int    // open .if lines
	folder, origin  string // where relative paths start, and what default-path said
	crtBase         string
	keyBase         string
	store           struct{ crtBase, keyBase string }
	stored          map[string]bool // the names that crt-store sections gave
	extra           []string        // ssl-load-extra-files
	deleteExtension bool
}

func (r *reader) haproxy() {
	h := &haproxyReader{reader: r, folder: r.options.Dir, stored: map[string]bool{}, extra: []string{"all"}}
	for _, path := range slices.Concat([]string{r.Path}, r.options.More) {
		path = within(r.options.Dir, path)
		files := []string{path}
		if isFolder(path) {
			files = expand(path, "*.cfg")
		}
		for _, file := range files {
			r.visit(file, Place{File: file}, h.parse)
		}
	}
	global := r.Directives.In("global")
	r.User, r.Group = global.Value("user", "uid"), global.Value("group", "gid")
	if jail := global.Value("chroot"); jail != "" {
		r.Chroot = within(r.options.Dir, jail)
	}
}

func (h *haproxyReader) parse(s source) {
	h.enter(s.path)
	for line := range s.lines(false) {
		words := h.words(s, line)
		if len(words) == 0 {
			continue
		}
		if name := words[0].Text; slices.Contains(haproxySections, name) {
			h.section, h.store.crtBase, h.store.keyBase = name, "", ""
		}
		d := newDirective(words, h.section)
		h.Directives = append(h.Directives, d)
		switch {
		case d.Is(".if"):
			h.conditions++
		case d.Is(".endif"):
			h.conditions--
		case h.section == "global":
			h.global(d)
		case h.section == "crt-store":
			h.storeLine(d)
		case d.Is("bind", "server", "default-server", "server-template", "ssl-f-use"):
			h.certificates(d)
		}
	}
}

func (h *haproxyReader) global(d Directive) {
	switch _, set := h.env[d.Arg(1)]; {
	case d.Is("setenv"), d.Is("presetenv") && !set:
		h.env[d.Arg(1)] = d.Arg(2)
	case d.Is("crt-base"):
		h.crtBase = d.Arg(1)
	case d.Is("key-base"):
		h.keyBase = d.Arg(1)
	case d.Is("ssl-load-extra-del-ext"):
		h.deleteExtension = true
	case d.Is("ssl-load-extra-files"):
		h.extra = nil
		for _, w := range d.Words[1:] {
			h.extra = append(h.extra, w.Text)
		}
	case d.Is("default-path"):
		if h.origin, h.folder = d.Arg(1), h.options.Dir; h.origin == "origin" {
			h.folder = within(h.options.Dir, d.Arg(2))
		}
		h.enter(d.Place.File)
	}
}

// enter applies a default-path that depends on the file being read.
func (h *haproxyReader) enter(file string) {
	switch h.origin {
	case "config":
		h.folder = filepath.Dir(file)
	case "parent":
		h.folder = filepath.Dir(filepath.Dir(file))
	}
}

var haproxyVariable = regexp.MustCompile(`^\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?:\[\*\])?(?:-([^}]*))?\})`)

// words splits a line. Quotes may start anywhere in a word, and variables count only inside double ones.
func (h *haproxyReader) words(s source, line Place) (words []Word) {
	for i := line.Start; i < line.End && s.text[i] != '#'; {
		if isBlank(s.text[i]) {
			i++
			continue
		}
		place := line
		place.Start = i
		var text strings.Builder
		for quote := byte(0); i < line.End && (quote != 0 || !isBlank(s.text[i]) && s.text[i] != '#'); {
			rest, size := s.text[i:line.End], 1
			switch c := rest[0]; {
			case quote == 0 && (c == '"' || c == '\''):
				quote = c
			case quote != 0 && c == quote:
				quote = 0
			case c == '\\' && quote != '\'':
				var meaning string
				meaning, size = haproxyEscape(rest)
				text.WriteString(meaning)
			case c == '$' && quote == '"' && haproxyVariable.MatchString(rest):
				match := haproxyVariable.FindStringSubmatch(rest)
				value, set := h.env[match[1]+match[2]]
				if size = len(match[0]); !set {
					value = match[3]
				}
				text.WriteString(value)
			default:
				text.WriteByte(c)
			}
			i += size
		}
		place.End = i
		words = append(words, Word{text.String(), place})
	}
	return words
}

func haproxyEscape(text string) (meaning string, size int) {
	if len(text) >= 4 && text[1] == 'x' {
		if c, err := strconv.ParseUint(text[2:4], 16, 8); err == nil {
			return string([]byte{byte(c)}), 4
		}
	}
	if len(text) >= 2 {
		if i := strings.IndexByte(` #\'"$trn`, text[1]); i >= 0 {
			return " #\\'\"$\t\r\n"[i : i+1], 2
		}
	}
	return `\`, 1
}
