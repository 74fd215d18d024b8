// Package osslconf reads OpenSSL's configuration files, far enough to know which
// providers and ENGINEs they turn on. It expands no variable.
package osslconf

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/internal/regular"
)

// Default names the section that a file starts in.
const Default = "default"

const (
	maxFile  = 16 << 20
	maxFiles = 1000 // ends includes that go round
)

// A Config holds the settings of each section. A section may be opened again, and a later value wins.
type Config map[string]map[string]string

// Read reads a file with all that it includes. Like OpenSSL, it passes over an included file that it cannot read.
func Read(path string) (Config, error) {
	text, err := regular.ReadFile(path, maxFile)
	return Parse(string(text)), err
}

// Parse is [Read] for a file's text.
func Parse(text string) Config {
	r := reader{config: Config{}, section: Default}
	r.parse(text)
	return r.config
}

// Main returns the name of the section that configures the library, or "".
func (c Config) Main() string { return c[Default]["openssl_conf"] }

// Part returns the section that the main one names for "providers", "engines" or "alg_section".
func (c Config) Part(name string) map[string]string { return c[c[c.Main()][name]] }

// Provider returns the name of the section of p11accel's provider, or "" if it is not listed.
func (c Config) Provider() string { return c.ours("providers", "module") }

// Engine returns the name of the section of p11accel's ENGINE, or "" if it is not listed.
func (c Config) Engine() string { return c.ours("engines", "dynamic_path") }

func (c Config) ours(list, pathSetting string) string {
	listed := c.Part(list)
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		if name == "p11accel" || filepath.Base(c[listed[name]][pathSetting]) == "p11accel.so" {
			return listed[name]
		}
	}
	return ""
}

// Activated reports whether a provider's section turns it on.
func (c Config) Activated(section string) bool {
	value, set := c[section]["activate"]
	return set && !slices.Contains([]string{"0", "no", "false", "off"}, strings.ToLower(value))
}

type reader struct {
	config  Config
	section string
	files   int
}

var (
	continuation = regexp.MustCompile(`\\\r?\n`)
	uncommented  = regexp.MustCompile(`^(?:"[^"]*"|'[^']*'|\\.|[^#])*`)
	include      = regexp.MustCompile(`^\.include[\s=]+(.*)`)
)

func (r *reader) parse(text string) {
	for line := range strings.Lines(continuation.ReplaceAllString(strings.TrimPrefix(text, "\uFEFF"), "")) {
		line = strings.TrimSpace(uncommented.FindString(line))
		name, value, assigns := strings.Cut(line, "=")
		if match := include.FindStringSubmatch(line); match != nil {
			r.include(unquote(match[1]))
		} else if heading, opens := strings.CutPrefix(line, "["); opens {
			heading, _, _ = strings.Cut(heading, "]")
			r.section = strings.TrimSpace(heading)
		} else if assigns {
			r.set(strings.TrimSpace(name), unquote(value))
		}
	}
}

func (r *reader) set(name, value string) {
	var section string
	if before, after, qualified := strings.Cut(name, "::"); qualified {
		section, name = before, after
	}
	section = cmp.Or(section, r.section)
	if r.config[section] == nil {
		r.config[section] = map[string]string{}
	}
	r.config[section][name] = value
}

func (r *reader) include(path string) {
	paths := []string{path}
	if entries, err := os.ReadDir(path); err == nil {
		paths = nil
		for _, entry := range entries {
			if ext := strings.ToLower(filepath.Ext(entry.Name())); ext == ".cnf" || ext == ".conf" {
				paths = append(paths, filepath.Join(path, entry.Name()))
			}
		}
	}
	for _, path := range paths {
		if r.files++; r.files > maxFiles {
			return
		}
		if text, err := regular.ReadFile(path, maxFile); err == nil {
			r.parse(string(text))
		}
	}
}

func unquote(value string) string { return strings.Trim(value, " \t\"'") }
