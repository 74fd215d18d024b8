package proxyconf

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

func (r *reader) stunnel() {
	services := []Directives{nil} // the first has the defaults
	section := ""
	var parse func(source)
	parse = func(s source) {
		for line := range s.lines(false) {
			text := s.at(line)
			equals := strings.IndexByte(text, '=')
			if text[0] == '[' {
				section, services = strings.Trim(text, "[]"), append(services, nil)
			}
			if equals < 0 || strings.ContainsRune(";#[", rune(text[0])) {
				continue
			}
			name, value := line, line
			name.End, value.Start = line.Start+equals, line.Start+equals+1
			name, value = s.trim(name), s.trim(value)
			d := newDirective([]Word{{s.at(name), name}, {s.at(value), value}}, section)
			r.Directives, services[len(services)-1] = append(r.Directives, d), append(services[len(services)-1], d)
			if d.Is("include") {
				for _, path := range r.list(within(r.options.Dir, d.Arg(1)), d.Place) {
					if !isFolder(path) {
						r.visit(path, d.Place, parse)
					}
				}
			}
		}
	}
	r.visit(r.Path, Place{File: r.Path}, parse)

	r.User, r.Group = services[0].Value("setuid"), services[0].Value("setgid")
	if jail := services[0].Value("chroot"); jail != "" {
		r.Chroot = within(r.options.Dir, jail)
	}
	if len(services) == 1 { // started by inetd
		r.stunnelKey(services[0])
	}
	for _, own := range services[1:] {
		r.stunnelKey(slices.Concat(services[0], own))
	}
}

// stunnelKey finds the key of a service, whose later lines override its earlier ones.
func (r *reader) stunnelKey(service Directives) {
	var k Key
	lines := service.Named("key")
	if len(lines) == 0 {
		lines, k.Naming = service.Named("cert"), Combined
	}
	if len(lines) == 0 {
		return
	}
	k.Directive = lines[len(lines)-1]
	k.Word, k.Engine = k.Directive.Words[1], service.Value("engineId")
	if n, err := strconv.Atoi(service.Value("engineNum")); err == nil && n >= 1 && n <= len(service.Named("engine")) {
		k.Engine = service.Named("engine")[n-1].Arg(1)
	}
	if name := service.Value("cert"); name != "" && !anyURI.MatchString(name) {
		k.Certificate = within(r.options.Dir, name)
	}
	switch name, extension := k.Word.Text, strings.ToLower(filepath.Ext(k.Certificate)); {
	case extension == ".p12" || extension == ".pfx": // which has the key, whatever `key` says
		k.Naming, k.NoReferences = Combined, true
		r.addFile(k, k.Certificate)
	case k.Engine != "" && missing(within(r.options.Dir, name)):
		r.addName(k, Engine, name)
	case anyURI.MatchString(name):
		r.addName(k, URI, name)
	default:
		r.addFile(k, within(r.options.Dir, name))
	}
}
