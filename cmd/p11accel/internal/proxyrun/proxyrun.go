// Package proxyrun finds how a proxy is started on this host, from its process
// or from systemd, and tests, reloads and restarts it. Start at [Find].
//
// Any user can start a process that looks like a proxy. So a program, its
// arguments and its environment, which root may then run, are taken only from
// systemd and from processes of root or of our own user.
package proxyrun

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/internal/regular"
)

// binaries are the names under which each program is installed.
var binaries = map[proxyconf.Program][]string{
	proxyconf.Nginx:   {"nginx", "nginx-debug", "openresty"},
	proxyconf.HAProxy: {"haproxy"},
	proxyconf.Apache:  {"apache2", "httpd"},
	proxyconf.Stunnel: {"stunnel4", "stunnel"},
}

// A Service is one proxy with one configuration.
type Service struct {
	Program proxyconf.Program
	Configs []string // the main file, then HAProxy's further files and folders
	Unit    string   // empty if systemd does not start it
	PID     int      // of the master; 0 if it is not running
	UID     int      // of the master, or who would start it

	Binary string   // empty if it is not installed
	Args   []string // without the program's own name
	Dir    string
	Env    []string
	// EnvFrom says whose Env is, such as "nginx.service". It is empty if the service's is not known, and ours stands in.
	EnvFrom string
}

// Find returns the service that has path as a main configuration file. If
// there is none, it is the program as it would be started from here.
func Find(ctx context.Context, program proxyconf.Program, path string) *Service {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	known, strangers := services(ctx, program)
	if i := slices.IndexFunc(known, func(s *Service) bool { return s.Has(path) }); i >= 0 {
		return known[i]
	}
	return plain(program, path, strangers)
}

// All returns the proxies that are running, or are installed with a configuration.
func All(ctx context.Context) (all []*Service) {
	for _, program := range []proxyconf.Program{proxyconf.Nginx, proxyconf.HAProxy, proxyconf.Apache, proxyconf.Stunnel} {
		known, strangers := services(ctx, program)
		for _, path := range program.Installed() {
			if s := plain(program, path, strangers); s.Binary != "" && !slices.ContainsFunc(known, func(s *Service) bool { return s.Has(path) }) {
				known = append(known, s)
			}
		}
		all = append(all, known...)
	}
	return all
}

// services returns those that we may believe, the running ones first, and the processes of other users.
func services(ctx context.Context, program proxyconf.Program) (known, strangers []*Service) {
	for _, p := range masters(program) {
		s := p.service(program)
		if len(s.Configs) == 0 || !p.sees(s.Configs[0]) {
			continue
		}
		u, managed := readUnit(ctx, p.unit)
		// A proxy that was started by hand is in the unit of its shell.
		if managed = managed && (u.mainPID == p.pid || slices.Contains(unitNames(program, s.Configs[0]), u.name)); managed {
			s.Unit = u.name
		}
		switch {
		case managed && !p.believed():
			s.Binary, s.Args, s.Dir, s.Env, s.EnvFrom = installed(program), nil, u.dir, u.env, u.name
		case !p.believed():
			strangers = append(strangers, s)
			continue
		case managed: // what the next start will have matters more than what the last one had
			s.Env, s.EnvFrom = u.env, u.name
		}
		known = append(known, s.withEnvvars())
	}
	for _, path := range program.Installed() {
		for _, name := range unitNames(program, path) {
			if slices.ContainsFunc(known, func(s *Service) bool { return s.Unit == name || s.Has(path) }) {
				break
			}
			if u, found := readUnit(ctx, name); found {
				known = append(known, u.service(program, path).withEnvvars())
			}
		}
	}
	return known, strangers
}

func plain(program proxyconf.Program, path string, strangers []*Service) *Service {
	s := &Service{Program: program, Configs: []string{path}, UID: os.Geteuid(), Binary: installed(program), Env: os.Environ()}
	// Its user is not believed either: keys are allowed to whoever that is.
	if i := slices.IndexFunc(strangers, func(other *Service) bool { return other.Has(path) }); i >= 0 {
		s.PID = strangers[i].PID
	}
	if s.Packaged() {
		s.Dir, s.UID = "/", 0
	}
	return s.withEnvvars()
}

func (s *Service) withEnvvars() *Service {
	if s.Program == proxyconf.Apache {
		s.Env = slices.Concat(s.Env, proxyconf.Envvars(s.Configs[0]))
	}
	return s
}

func installed(program proxyconf.Program) string {
	for _, name := range binaries[program] {
		for _, candidate := range []string{name, "/usr/sbin/" + name} {
			if path, err := exec.LookPath(candidate); err == nil {
				return path
			}
		}
	}
	return ""
}

// Has reports whether path is one of the service's main files, or is in one of HAProxy's folders.
func (s *Service) Has(path string) bool {
	return slices.ContainsFunc(s.Configs, func(own string) bool { return regular.Same(own, path) || regular.Same(own, filepath.Dir(path)) })
}

// Packaged reports whether the configuration is where a distribution's package has it.
func (s *Service) Packaged() bool { return slices.ContainsFunc(s.Program.Installed(), s.Has) }

// Read reads the configuration as the service does.
func (s *Service) Read() (*proxyconf.Config, error) {
	return proxyconf.Read(s.Configs[0], proxyconf.Options{Program: s.Program, Env: s.Env, Dir: s.Dir, More: s.Configs[1:]})
}

// Getenv returns a variable of the service's environment.
func (s *Service) Getenv(name string) string { return getenv(s.Env, name) }

func getenv(env []string, name string) string {
	for _, setting := range slices.Backward(env) {
		if value, found := strings.CutPrefix(setting, name+"="); found {
			return value
		}
	}
	return ""
}

// String names the service for people.
func (s *Service) String() string {
	if s.Unit == "" && s.PID != 0 {
		return fmt.Sprintf("%s (process %d)", s.Program, s.PID)
	}
	return cmp.Or(s.Unit, string(s.Program))
}

// options returns the value that follows each use of a flag.
func options(args []string, flag string) (values []string) {
	for i, arg := range args {
		if arg == flag && i+1 < len(args) {
			values = append(values, args[i+1])
		}
	}
	return values
}

// configs returns the main files that a command line names, or the package's.
func configs(program proxyconf.Program, args []string, dir string) (paths []string) {
	absolute := func(path string) string {
		if filepath.IsAbs(path) {
			return filepath.Clean(path)
		}
		return filepath.Join(dir, path)
	}
	var roots []string
	switch program {
	case proxyconf.Nginx:
		if paths, roots = options(args, "-c"), options(args, "-p"); len(paths) == 0 && len(roots) > 0 && len(program.Installed()) == 0 {
			paths = []string{"conf/nginx.conf"}
		}
	case proxyconf.Apache:
		paths, roots = options(args, "-f"), options(args, "-d")
	case proxyconf.HAProxy:
		if paths, roots = options(args, "-f"), options(args, "-C"); slices.Contains(args, "--") {
			paths = append(paths, args[slices.Index(args, "--")+1:]...)
		}
	case proxyconf.Stunnel:
		if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
			paths = []string{args[0]}
		}
	}
	if len(roots) > 0 {
		dir = absolute(roots[len(roots)-1])
	}
	for i, path := range paths {
		paths[i] = absolute(path)
	}
	if usual := program.Installed(); len(paths) == 0 && len(usual) > 0 && program != proxyconf.Stunnel {
		return usual[:1]
	}
	return paths
}
