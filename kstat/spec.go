package kstat

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	defaultTimeout = 2 * time.Second
	maxTimeout     = time.Minute
	maxLag         = 10 * time.Second
)

// A Spec is one entry of a provider's `counters` setting.
type Spec struct {
	// Profile says what the counters mean and where they usually are.
	Profile string `mapstructure:"profile"`
	// Path is a file to read instead, or a glob whose files are summed.
	Path string `mapstructure:"path"`
	// Command is a program and its arguments to run instead, with no shell.
	Command []string `mapstructure:"command"`
	// Timeout limits one reading. Zero means two seconds.
	Timeout time.Duration `mapstructure:"timeout"`
	// Lag is how long the counters may take to show finished work. A short lag
	// is found without being told.
	Lag time.Duration `mapstructure:"lag"`
	// Step is how many operations it takes to move counters that are published in steps.
	Step int `mapstructure:"step"`
	// Shared says that other hosts or programs use the device.
	Shared bool `mapstructure:"shared"`
	// Handler picks the rows of profile interrupts: a glob or /regex/.
	Handler string `mapstructure:"handler"`
	// Format is the layout of profile custom: kstat, labels, number or regex.
	Format string `mapstructure:"format"`
	// Pattern is the expression of format regex.
	Pattern string `mapstructure:"pattern"`
	// Map leads from the daemon's statistics to the device's. It is all that
	// profile custom knows, and adds to what the other profiles know.
	Map map[string]string `mapstructure:"map"`

	// dir is where Command runs.
	dir string
}

// Resolve merges a provider's `profile` and `counters` settings into one valid
// Spec for each profile. An entry of counters that names no profile serves each
// of the provider's profiles that has no entry of its own. Relative paths start
// at dir.
func Resolve(profileNames []string, counters []Spec, dir string) ([]Spec, error) {
	var specs, shared []Spec
	for _, s := range counters {
		if s.Profile == "" {
			shared = append(shared, s)
		} else {
			specs = append(specs, s)
		}
	}
	var unserved []string
	for _, name := range profileNames {
		served := slices.ContainsFunc(specs, func(s Spec) bool { return s.Profile == name })
		if !served && !slices.Contains(unserved, name) {
			unserved = append(unserved, name)
		}
	}
	if len(shared) > 0 && len(unserved) == 0 {
		return nil, fmt.Errorf("counters: no profile says what they mean: set profile to one of %s", strings.Join(Profiles(), ", "))
	}
	if len(shared) == 0 {
		shared = []Spec{{}}
	}
	for _, name := range unserved {
		for _, s := range shared {
			s.Profile = name
			specs = append(specs, s)
		}
	}
	for i := range specs {
		s := &specs[i]
		if err := s.Validate(); err != nil {
			return nil, err
		}
		s.dir = dir
		if s.Path != "" && !filepath.IsAbs(s.Path) {
			s.Path = filepath.Join(globEscaper.Replace(dir), s.Path)
		}
	}
	return specs, nil
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// File returns the file or glob that is read, which is empty for a command.
func (s Spec) File() string {
	if p, err := findProfile(s.Profile); err == nil && s.Path == "" && len(s.Command) == 0 {
		return p.path
	}
	return s.Path
}

// Validate checks the settings without reading the counters.
func (s Spec) Validate() error {
	p, err := findProfile(s.Profile)
	if err != nil {
		return err
	}
	for _, check := range []func(*profile) error{s.checkSource, s.checkFormat, s.checkMap} {
		if err := check(p); err != nil {
			return fmt.Errorf("counters of profile %s: %w", p.name, err)
		}
	}
	return nil
}

func (s Spec) checkSource(p *profile) error {
	_, badGlob := filepath.Match(s.Path, "")
	switch {
	case s.Path != "" && len(s.Command) > 0:
		return errors.New("both path and command are set: keep one")
	case s.Path == "" && len(s.Command) == 0 && p.path == "" && len(p.command) == 0:
		return errors.New("there is nothing to read: set path or command")
	case badGlob != nil:
		return fmt.Errorf("path %q is a bad glob: close each [ and escape a literal one as \\[", s.Path)
	case len(s.Command) > 0 && s.Command[0] == "":
		return errors.New("command names no program: write it as [program, argument, ...]")
	case len(s.Command) == 1 && strings.Contains(s.Command[0], " ") && !strings.Contains(strings.Fields(s.Command[0] + " .")[0], "/"):
		return fmt.Errorf("command %q is one string, and no shell splits it: write it as [program, argument, ...]", s.Command[0])
	case s.Timeout != 0 && (s.Timeout < time.Millisecond || s.Timeout > maxTimeout):
		return fmt.Errorf("timeout %s is out of range: give 1ms to %s, with its unit", s.Timeout, maxTimeout)
	case s.Lag != 0 && (s.Lag < time.Millisecond || s.Lag > maxLag):
		return fmt.Errorf("lag %s is out of range: give 1ms to %s, with its unit", s.Lag, maxLag)
	case s.Step < 0 || s.Step > maxStep:
		return fmt.Errorf("step %d is out of range: give the number of operations that move the counter, 1 to %d", s.Step, maxStep)
	}
	return nil
}

func (s Spec) checkFormat(p *profile) error {
	switch {
	case s.Handler != "" && p != &interrupts:
		return errors.New("handler applies only to profile interrupts: remove it")
	case s.Format != "" && p != &custom:
		return errors.New("format applies only to profile custom: remove it")
	case p == &custom && !slices.Contains([]string{formatKstat, formatLabels, formatNumber, formatRegex}, s.Format):
		return fmt.Errorf("format is %q: set it to kstat, labels, number or regex", s.Format)
	case s.Format == formatRegex:
		_, _, err := compilePattern(s.Pattern)
		return err
	case s.Pattern != "":
		return errors.New("pattern applies only to format regex: remove it")
	}
	if _, err := ParsePattern(s.Handler); err != nil {
		return fmt.Errorf("handler: %w", err)
	}
	return nil
}

func (s Spec) checkMap(p *profile) error {
	if p == &custom && len(s.Map) == 0 {
		return errors.New("map is missing: say which statistic counts which work, as in map: {rsaprivate: count}")
	}
	for _, ours := range slices.Sorted(maps.Keys(s.Map)) {
		if known := append(Statistics(), familyCiphers, familyDigests, familyAll); !slices.Contains(known, ours) {
			return fmt.Errorf("map: the daemon has no statistic %q: use one of %s", ours, strings.Join(known, ", "))
		}
		if _, err := parseTarget(s.Map[ours]); err != nil {
			return fmt.Errorf("map: %s: %w", printable(ours), err)
		}
	}
	return nil
}
