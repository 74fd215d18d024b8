// Package proxyconf reads the configurations of nginx, HAProxy, Apache and
// stunnel as those programs do, far enough to know every key that they name,
// who uses it, and which bytes to change. Start at [Read].
//
// It does not judge a configuration: only the program's own test can. Sections
// that depend on a condition are read as if it held.
package proxyconf

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/internal/regular"
)

// A Program is a proxy, by the name that `p11accel setup` takes.
type Program string

// The programs.
const (
	Nginx   Program = "nginx"
	HAProxy Program = "haproxy"
	Apache  Program = "apache"
	Stunnel Program = "stunnel"
)

const (
	maxFile       = 64 << 20
	maxFiles      = 100_000 // ends includes that multiply
	byteOrderMark = "\uFEFF"
)

// Options say how the program is started.
type Options struct {
	Program Program  // empty to tell it from the text
	Env     []string // its environment
	Dir     string   // its working folder; empty for ours
	More    []string // HAProxy's further -f files and folders
}

// A Config is a program's whole configuration. Its paths are absolute.
type Config struct {
	Program    Program
	Path       string     // the main file
	Files      []string   // every file that was read, once each
	Directives Directives // in order, with those of an included file after the line that includes it
	Keys       []Key
	Problems   []Problem // what could not be followed

	// Who serves requests: a name or a number. User is empty if the program stays as it was started.
	User, Group string
	Chroot      string

	texts map[string]string // of Files
}

// A Problem is a part of a configuration that could not be read.
type Problem struct {
	Place Place
	Err   error
}

func (p Problem) Error() string { return fmt.Sprintf("%s: %v", p.Place, p.Err) }

// KeepsGroups reports whether the program's workers get their user's
// supplementary groups. Otherwise they have only [Config.Group].
func (p Program) KeepsGroups() bool { return p == Nginx || p == Apache }

// Installed returns the main files that a distribution's package of the
// program has on this host. Only stunnel can have several, one for each process.
func (p Program) Installed() (paths []string) {
	for _, pattern := range map[Program][]string{
		Nginx:   {"/etc/nginx/nginx.conf"},
		HAProxy: {"/etc/haproxy/haproxy.cfg"},
		Apache:  {"/etc/apache2/apache2.conf", "/etc/httpd/conf/httpd.conf"},
		Stunnel: {"/etc/stunnel/*.conf"},
	}[p] {
		paths = append(paths, slices.DeleteFunc(expand("/", pattern), missing)...)
	}
	return paths
}

// ErrUnknown says that a file is the configuration of none of the programs.
var ErrUnknown = errors.New("it is no configuration of nginx, HAProxy, Apache or stunnel")

// dialects are told apart by lines that only their configurations have.
var dialects = []struct {
	program Program
	looks   *regexp.Regexp
	read    func(*reader)
}{
	{HAProxy, regexp.MustCompile(`(?m)^\s*(global|defaults|(defaults|frontend|backend|crt-store)[ \t]+[\w.:-]+([ \t]+from[ \t]+\S+)?)\s*(#.*)?$|^\s*bind[ \t]+[^;\n]+$`), (*reader).haproxy},
	{Nginx, regexp.MustCompile(`(?m)^[^#\n]*\b(events|http|stream|mail|server)\s*\{|^\s*(ssl_engine|worker_processes|ssl_certificate_key|include)\s[^=\n]*;`), (*reader).nginx},
	{Stunnel, regexp.MustCompile(`(?mi)^\s*(accept|connect|engine|cert|setuid|include)\s*=`), (*reader).stunnel},
	{Apache, regexp.MustCompile(`(?mi)^\s*(<VirtualHost|<IfModule|SSL[a-z]+\s|ServerRoot\s|LoadModule\s|Include(Optional)?\s)`), (*reader).apache},
}

// Detect returns the program whose configuration the text is, or "".
func Detect(text []byte) Program {
	for _, d := range dialects {
		if d.looks.Match(bytes.TrimPrefix(text, []byte(byteOrderMark))) {
			return d.program
		}
	}
	return ""
}

// Read reads a configuration with all that it includes. Only a fault of the
// main file is an error: the rest are in [Config.Problems].
func Read(path string, o Options) (*Config, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if o.Dir, err = filepath.Abs(o.Dir); err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); o.Program != HAProxy || err != nil || !info.IsDir() {
		text, err := regular.ReadFile(path, maxFile)
		if err != nil {
			return nil, err
		}
		o.Program = cmp.Or(o.Program, Detect(text))
	}
	r := &reader{Config: &Config{Program: o.Program, Path: path, texts: map[string]string{}}, options: o, env: map[string]string{}}
	for _, setting := range o.Env {
		name, value, _ := strings.Cut(setting, "=")
		r.env[name] = value
	}
	for _, d := range dialects {
		if d.program == o.Program {
			d.read(r)
			return r.Config, nil
		}
	}
	return nil, fmt.Errorf("%s: %w", path, ErrUnknown)
}

// A reader is one call of [Read].
type reader struct {
	*Config
	options Options
	env     map[string]string
	open    []os.FileInfo // the files that include the one being read
	visits  int
}

func (r *reader) problem(at Place, err error) { r.Problems = append(r.Problems, Problem{at, err}) }

// visit gives a file's text to parse. from is the line that names it.
func (r *reader) visit(path string, from Place, parse func(source)) {
	info, err := os.Stat(path)
	var text []byte
	switch r.visits++; {
	case r.visits == maxFiles:
		err = fmt.Errorf("over %d files are included", maxFiles)
	case r.visits > maxFiles:
		return
	case err != nil:
	case slices.ContainsFunc(r.open, func(outer os.FileInfo) bool { return os.SameFile(outer, info) }):
		err = fmt.Errorf("%s includes itself", path)
	default:
		text, err = regular.ReadFile(path, maxFile)
	}
	if err != nil {
		r.problem(from, err)
		return
	}
	if _, seen := r.texts[path]; !seen {
		r.texts[path], r.Files = string(text), append(r.Files, path)
	}
	r.open = append(r.open, info)
	parse(source{path, r.texts[path]})
	r.open = r.open[:len(r.open)-1]
}

// within returns path as a program whose base folder is dir finds it.
func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// expand is glob(3) from dir: a wildcard matches no leading dot, and a plain name stands for itself.
func expand(dir, pattern string) []string {
	if !strings.ContainsAny(pattern, "*?[") {
		return []string{within(dir, pattern)}
	}
	literal := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
	pattern = within(literal.Replace(dir), strings.ReplaceAll(pattern, "[!", "[^"))
	paths, _ := filepath.Glob(pattern) // a bad pattern matches nothing
	wanted := strings.Split(pattern, "/")
	return slices.DeleteFunc(paths, func(path string) bool {
		for i, name := range strings.Split(path, "/") {
			if strings.HasPrefix(name, ".") && i < len(wanted) && !strings.HasPrefix(wanted[i], ".") {
				return true
			}
		}
		return false
	})
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// missing is false for a file that we may not look at.
func missing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, os.ErrNotExist)
}

// list returns the paths in a folder, sorted.
func (r *reader) list(folder string, from Place) (paths []string) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		r.problem(from, err)
	}
	for _, entry := range entries {
		paths = append(paths, filepath.Join(folder, entry.Name()))
	}
	return paths
}
