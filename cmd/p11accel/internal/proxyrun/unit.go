package proxyrun

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/internal/regular"
)

// A unit is what systemd says of a service.
type unit struct {
	name, dir string
	mainPID   int
	uid       int
	reloads   bool
	command   []string
	env       []string
}

// unitNames are those under which distributions start the program with that configuration.
func unitNames(program proxyconf.Program, path string) []string {
	switch program {
	case proxyconf.Apache:
		return []string{"apache2.service", "httpd.service"}
	case proxyconf.Stunnel:
		return []string{"stunnel@" + strings.TrimSuffix(filepath.Base(path), ".conf") + ".service", "stunnel4.service", "stunnel.service"}
	}
	return []string{string(program) + ".service"}
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, "systemctl", append([]string{"--no-ask-password"}, args...)...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("`systemctl %s` failed: %s", strings.Join(args, " "), cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return string(out), nil
}

func readUnit(ctx context.Context, name string) (u unit, found bool) {
	if _, err := os.Stat("/run/systemd/system"); err != nil || name == "" {
		return u, false
	}
	shown, err := systemctl(ctx, "show", "--property=LoadState,MainPID,User,CanReload,WorkingDirectory,ExecStart,Environment,EnvironmentFiles", "--", name)
	manager, _ := systemctl(ctx, "show-environment") // it seldom has more than PATH
	u, found = parseUnit(name, manager, shown)
	return u, found && err == nil
}

var (
	argv        = regexp.MustCompile(`argv\[\]=(.*?) ; ignore_errors=`)
	quotedWord  = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+`)
	escaped     = regexp.MustCompile(`\\(.)`)
	fileSetting = regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*=[ \t]*("(?:[^"\\]|\\(?s:.))*"|'[^']*'|.*)`)
)

func unquote(word string) string {
	switch last := len(word) - 1; {
	case last > 0 && word[0] == '\'' && word[last] == '\'':
		return word[1:last]
	case last > 0 && word[0] == '"' && word[last] == '"':
		word = word[1:last]
	}
	return escaped.ReplaceAllString(strings.ReplaceAll(word, "\\\n", ""), "$1")
}

// parseUnit reads the output of `systemctl show-environment` and `systemctl show`.
func parseUnit(name, manager, shown string) (u unit, loaded bool) {
	u = unit{name: name, dir: "/", env: settings(manager)}
	var fromFiles []string // which override Environment=
	var command string
	for line := range strings.Lines(shown) {
		switch property, value, _ := strings.Cut(strings.TrimSpace(line), "="); property {
		case "LoadState":
			loaded = value == "loaded"
		case "MainPID":
			u.mainPID, _ = strconv.Atoi(value) // none is 0
		case "User":
			if who, err := UserAccount(value); err == nil {
				u.uid = who.UID
			}
		case "CanReload":
			u.reloads = value == "yes"
		case "WorkingDirectory":
			if value = strings.TrimLeft(value, "!-"); filepath.IsAbs(value) {
				u.dir = value
			}
		case "ExecStart":
			if match := argv.FindStringSubmatch(value); match != nil {
				command = match[1]
			}
		case "Environment":
			for _, word := range quotedWord.FindAllString(value, -1) {
				u.env = append(u.env, unquote(word))
			}
		case "EnvironmentFiles":
			path, _, _ := strings.Cut(value, " (ignore_errors=")
			text, _ := regular.ReadFile(path, 1<<20) // systemd reports one that it needs and lacks
			fromFiles = append(fromFiles, settings(string(text))...)
		}
	}
	u.env = append(u.env, fromFiles...)
	command = os.Expand(command, func(name string) string { return getenv(u.env, name) })
	if u.command = strings.Fields(command); strings.Contains(command, "nginx") {
		u.command = strings.Split(nginxFlag.ReplaceAllString(command, "\x00$1\x00"), "\x00")
	}
	return u, loaded
}

func settings(text string) (env []string) {
	for _, match := range fileSetting.FindAllStringSubmatch(text, -1) {
		env = append(env, match[1]+"="+unquote(strings.TrimSpace(match[2])))
	}
	return env
}

// service is the unit while it is stopped. If a script starts the program, its configuration is taken to be the usual one.
func (u unit) service(program proxyconf.Program, usual string) *Service {
	s := &Service{Program: program, Configs: []string{usual}, Unit: u.name, UID: u.uid, Binary: installed(program), Dir: u.dir, Env: u.env, EnvFrom: u.name}
	if len(u.command) > 0 && slices.Contains(binaries[program], filepath.Base(u.command[0])) {
		s.Binary, s.Args = u.command[0], u.command[1:]
		if named := configs(program, s.Args, s.Dir); len(named) > 0 {
			s.Configs = named
		}
	}
	return s
}
