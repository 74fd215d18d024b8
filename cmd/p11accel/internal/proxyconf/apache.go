package proxyconf

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/internal/regular"
)

// An apacheHost is the main server or a virtual host, with its certificates and keys in order.
type apacheHost struct{ certificates, keys []Key }

type apacheReader struct {
	*reader
	root     string
	sections []string
	hosts    []*apacheHost
	host     *apacheHost
}

func (r *reader) apache() {
	a := &apacheReader{reader: r, root: filepath.Dir(r.Path), host: &apacheHost{}}
	a.hosts = []*apacheHost{a.host}
	a.readEnvvars()
	r.visit(r.Path, Place{File: r.Path}, a.parse)
	for _, host := range a.hosts {
		a.pair(host)
	}
	r.User, r.Group = strings.TrimPrefix(r.Directives.Value("User"), "#"), strings.TrimPrefix(r.Directives.Value("Group"), "#")
	if jail := r.Directives.Value("ChrootDir"); jail != "" {
		r.Chroot = within(a.root, jail)
	}
}

var (
	exported       = regexp.MustCompile(`(?m)^[ \t]*export[ \t]+(\w+)=["']?([^"'\s#]*)`)
	apacheVariable = regexp.MustCompile(`\$\{[^}]+\}`)
)

// Envvars returns the plain `export NAME=VALUE` lines of the script with which Debian starts the Apache that has this configuration.
func Envvars(configuration string) (env []string) {
	text, _ := regular.ReadFile(filepath.Join(filepath.Dir(configuration), "envvars"), maxFile) // only Debian has one
	for _, match := range exported.FindAllStringSubmatch(string(text), -1) {
		// The suffix is empty except in a second instance.
		if value := strings.ReplaceAll(match[2], "$SUFFIX", ""); !strings.ContainsAny(value, "$`") {
			env = append(env, match[1]+"="+value)
		}
	}
	return env
}

func (a *apacheReader) readEnvvars() {
	for _, setting := range Envvars(a.Path) {
		name, value, _ := strings.Cut(setting, "=")
		a.env[name] = value
	}
}

func (a *apacheReader) parse(s source) {
	for line := range s.lines(true) {
		opens := s.text[line.Start] == '<'
		if opens {
			line.End = line.Start + len(strings.TrimSuffix(s.at(line), ">"))
		}
		words := a.words(s, line)
		if len(words) == 0 || s.text[line.Start] == '#' {
			continue
		}
		d := newDirective(words, "")
		if len(a.sections) > 0 {
			d.Section = a.sections[len(a.sections)-1]
		}
		a.Directives = append(a.Directives, d)
		a.obey(d, opens)
	}
}

func (a *apacheReader) obey(d Directive, opens bool) {
	switch {
	case opens && strings.HasPrefix(d.Arg(0), "</"):
		if a.sections = a.sections[:max(0, len(a.sections)-1)]; d.Is("</VirtualHost") {
			a.host = a.hosts[0]
		}
	case opens:
		if a.sections = append(a.sections, strings.TrimPrefix(d.Arg(0), "<")); d.Is("<VirtualHost") {
			a.host = &apacheHost{}
			a.hosts = append(a.hosts, a.host)
		}
	case d.Arg(1) == "":
	case d.Is("ServerRoot"):
		a.root = within(a.options.Dir, d.Arg(1))
	case d.Is("Define") && len(d.Words) > 2:
		a.env[d.Arg(1)] = d.Arg(2)
	case d.Is("Include", "IncludeOptional"):
		for _, path := range expand(a.root, d.Arg(1)) {
			if d.Is("Include") && !a.conditional() || !missing(path) {
				a.include(path, d.Place, 0)
			}
		}
	case d.Is("SSLCertificateFile"):
		a.host.certificates = append(a.host.certificates, a.key(d))
	case d.Is("SSLCertificateKeyFile"):
		a.host.keys = append(a.host.keys, a.key(d))
	case d.Is("SSLProxyMachineCertificateFile"):
		k := a.key(d)
		k.Certificate, k.Naming, k.NoReferences = k.Path, Combined, true
		a.add(k)
	}
}

func (a *apacheReader) include(path string, from Place, depth int) {
	if !isFolder(path) || depth > 16 {
		a.visit(path, from, a.parse)
		return
	}
	for _, inner := range a.list(path, from) {
		a.include(inner, from, depth+1)
	}
}

func (a *apacheReader) conditional() bool {
	return slices.ContainsFunc(a.sections, func(name string) bool { return strings.HasPrefix(strings.ToLower(name), "if") })
}

func (a *apacheReader) key(d Directive) Key {
	k := Key{Directive: d, Word: d.Words[1], Conditional: a.conditional()}
	inMacro := slices.ContainsFunc(a.sections, func(name string) bool { return strings.EqualFold(name, "Macro") })
	switch name := d.Arg(1); {
	case apacheVariable.MatchString(name), inMacro && strings.ContainsAny(name, "$%@"):
		k.Form, k.Name = Variable, name
	case anyURI.MatchString(name):
		k.Form, k.Name = URI, name
	default:
		k.Path = within(a.root, name)
	}
	return k
}

func (a *apacheReader) add(k Key) {
	if k.Path == "" {
		a.addName(k, k.Form, k.Name)
	} else {
		a.addFile(k, k.Path)
	}
}

// pair matches keys to certificates in order. A certificate without one holds its own.
func (a *apacheReader) pair(host *apacheHost) {
	for i, k := range host.keys {
		if i < len(host.certificates) {
			k.Certificate = host.certificates[i].Path
		}
		a.add(k)
	}
	for i, k := range host.certificates[min(len(host.keys), len(host.certificates)):] {
		k.Certificate, k.Naming = k.Path, Combined
		// A virtual host's lists run on into the main server's.
		if shared := a.hosts[0].keys; host != a.hosts[0] && i < len(shared) {
			certificate := k.Certificate
			k = shared[i]
			k.Certificate = certificate
		}
		a.add(k)
	}
}

func (a *apacheReader) words(s source, line Place) (words []Word) {
	// joint returns the length of a backslash and line end at i.
	joint := func(i int) int {
		for _, ending := range []string{"\\\n", "\\\r\n"} {
			if strings.HasPrefix(s.text[i:line.End], ending) {
				return len(ending)
			}
		}
		return 0
	}
	for i := line.Start; i < line.End; {
		if isBlank(s.text[i]) || joint(i) > 0 {
			i += max(1, joint(i))
			continue
		}
		place := line
		place.Start = i
		var text []byte
		var quote byte
		if c := s.text[i]; c == '"' || c == '\'' {
			quote, i = c, i+1
		}
		for i < line.End && (quote != 0 || !isBlank(s.text[i])) {
			if n := joint(i); n > 0 {
				i += n
				continue
			}
			c := s.text[i]
			if i++; quote != 0 && c == quote {
				break
			}
			if c == '\\' && i < line.End && (s.text[i] == '\\' || quote != 0 && s.text[i] == quote) {
				c, i = s.text[i], i+1
			}
			text = append(text, c)
		}
		place.End = i
		words = append(words, Word{apacheVariable.ReplaceAllStringFunc(string(text), a.variable), place})
	}
	return words
}

// variable leaves one that is not set as it is, like Apache.
func (a *apacheReader) variable(use string) string {
	if value, set := a.env[use[2:len(use)-1]]; set {
		return value
	}
	return use
}
