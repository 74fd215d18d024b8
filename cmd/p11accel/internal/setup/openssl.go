package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/osslconf"
	"github.com/p11accel/p11accel/ipc"
)

const (
	id    = "p11accel"
	query = "?p11accel.offload=yes"
)

// A provider is what a configuration needs to know to load ours.
type provider struct{ module, socket string }

// openssl runs the command with this configuration and none of the caller's settings, as a service would.
func openssl(ctx context.Context, configuration string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "openssl", args...)
	cmd.Env = []string{"OPENSSL_CONF=" + configuration}
	out, err := cmd.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return "", errors.New("setup needs the openssl command: install the package openssl")
	} else if err != nil {
		return "", fmt.Errorf("openssl %s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return strings.TrimSpace(string(out)), nil
}

// findOpenSSL returns the configuration that every program reads, and the provider's file.
func findOpenSSL(ctx context.Context) (configuration, module string, err error) {
	folder, err := openssl(ctx, os.DevNull, "info", "-configdir")
	if err != nil {
		return "", "", err
	}
	modules, err := openssl(ctx, os.DevNull, "info", "-modulesdir")
	if err != nil {
		return "", "", err
	}
	program, _ := os.Executable() // the first place is the usual one
	for _, place := range []string{modules, filepath.Join(filepath.Dir(program), "../lib/ossl-modules")} {
		if module = filepath.Join(place, id+".so"); exists(module) {
			return filepath.Join(folder, "openssl.cnf"), module, nil
		}
	}
	return "", "", fmt.Errorf("the provider is not at %s: install the package, or run `make install`", filepath.Join(modules, id+".so"))
}

// enable makes the configuration load the provider, and offload for the program.
// It adds only what is missing, by opening sections again at the end of the file.
func (p provider) enable(d *draft, program string) error {
	d.rewrite(func(line string) string {
		if listed, ok := programsIn(line); ok && !hasProgram(listed, program) {
			return programsLine(append(listed, program))
		}
		return line
	})
	c := osslconf.Parse(d.after)
	properties := c.Part("alg_section")["default_properties"]
	if active := activeProviders(c); !slices.Contains(active, "default") || regexp.MustCompile(`\bfips\s*(=\s*yes|,|$)`).MatchString(properties) {
		return fmt.Errorf("%s keeps programs from OpenSSL's default provider, as on a FIPS host, and p11accel's provider needs that one: activate it there, or leave this host as it is", d.path)
	}

	var s sections
	// The names are those of the comments in OpenSSL's own file, so that what is turned on there later joins these.
	main := s.name(c, osslconf.Default, "openssl_conf", "openssl_init")
	list := s.name(c, main, "providers", "provider_sect")
	if !strings.Contains(properties, "p11accel.offload") {
		s.set(s.name(c, main, "alg_section", "algorithm_sect"), "default_properties", strings.TrimPrefix(properties+","+query, ","))
	}
	if !c.Activated(c[list]["default"]) {
		s.set(s.name(c, list, "default", "default_sect"), "activate", "1")
	}
	ours := c.Provider()
	if ours == "" {
		ours = s.name(c, list, id, id+"_sect")
		s.set(ours, "module", quoteForOpenSSL(p.module))
		// With these two, no program fails for want of the library or the daemon.
		s.set(ours, "soft_load", "1")
		s.set(ours, "optional", "yes")
		s.set(ours, "programs", program)
		if p.socket != ipc.DefaultSocket {
			s.set(ours, "socket", quoteForOpenSSL(p.socket))
		}
	} else if listed := words(c[ours]["programs"]); len(listed) > 0 && !hasProgram(listed, program) {
		s.set(ours, "programs", strings.Join(append(listed, program), ", "))
	}
	if !c.Activated(ours) {
		s.set(ours, "activate", "1")
	}
	if len(s) > 0 {
		d.append(s.lines()...)
	}
	return nil
}

// disableFor stops offloading for one program of several.
func disableFor(d *draft, program string) {
	d.rewrite(func(line string) string {
		if listed, ok := programsIn(line); ok && len(listed) > 1 && slices.Contains(listed, program) {
			return programsLine(slices.DeleteFunc(listed, func(name string) bool { return name == program }))
		}
		return line
	})
}

// disable takes the provider out. It returns the operator's settings that it had to make comments of.
func disable(d *draft) (commented []string) {
	was := d.after
	others := activeProviders(osslconf.Parse(was))
	if commented = d.takeOut("# "); slices.Equal(others, activeProviders(osslconf.Parse(d.after))) {
		return commented
	}
	// The operator has since turned on another provider, which needs setup's list and its line for the default one.
	ours := regexp.MustCompile(`p11accel|^(soft_load|optional|programs|socket) =`)
	d.after = was
	d.written.Lines = slices.DeleteFunc(d.written.Lines, func(line string) bool { return !ours.MatchString(line) })
	d.takeOut("")
	return nil
}

// activeProviders leaves ours out. With none activated, OpenSSL takes its default one.
func activeProviders(c osslconf.Config) (names []string) {
	for name, section := range c.Part("providers") {
		if c.Activated(section) && section != c.Provider() {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return []string{"default"}
	}
	slices.Sort(names)
	return names
}

// tryOpenSSL has OpenSSL read a draft before every program on the host does.
func tryOpenSSL(ctx context.Context, d *draft, providers ...string) error {
	file, err := os.CreateTemp("", "p11accel-*.cnf")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(d.after)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	out, err := openssl(ctx, file.Name(), "list", "-providers")
	if err != nil {
		return fmt.Errorf("OpenSSL would refuse %s: %w", d.path, err)
	}
	for _, name := range providers {
		if !regexp.MustCompile(`(?m)^\s+name: .*(?i:` + name + `)`).MatchString(out) {
			return fmt.Errorf("OpenSSL would not load the provider %q from %s: run `p11accel doctor %[2]s` for the cause", name, d.path)
		}
	}
	return nil
}

func programsIn(line string) (listed []string, ok bool) {
	name, value, _ := strings.Cut(line, "=")
	value, _, _ = strings.Cut(value, "#")
	return words(value), strings.TrimSpace(name) == "programs"
}

func programsLine(names []string) string { return "programs = " + strings.Join(names, ", ") }

func hasProgram(listed []string, program string) bool {
	return slices.ContainsFunc(listed, func(name string) bool { return filepath.Base(name) == program })
}

func words(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(", \t\"", r) })
}

func quoteForOpenSSL(path string) string {
	return regexp.MustCompile(`[^\w/.,:@+=~ -]`).ReplaceAllString(path, `\$0`)
}

// sections are settings to be written, in the order in which their sections came up.
type sections []section

type section struct {
	name  string
	lines []string
}

func (s *sections) set(in, name, value string) {
	i := slices.IndexFunc(*s, func(one section) bool { return one.name == in })
	if i < 0 {
		i, *s = len(*s), append(*s, section{name: in})
	}
	(*s)[i].lines = append((*s)[i].lines, name+" = "+value)
}

// name returns the section that a setting names. If it names none yet, it is set to the fresh one.
func (s *sections) name(c osslconf.Config, in, setting, fresh string) string {
	if c[in][setting] == "" {
		s.set(in, setting, fresh)
	}
	return cmp.Or(c[in][setting], fresh)
}

func (s sections) lines() (lines []string) {
	for _, one := range s {
		lines = append(append(lines, "["+one.name+"]"), one.lines...)
	}
	return lines
}
