//go:build conda

package differential

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// A run is all of the work, done once. Without a setup it is the stock run that others are compared with.
type run struct {
	version version
	place   place
	setup   setup
	daemon  daemonState
}

func (r run) String() string {
	return fmt.Sprintf("%s/%s/%s/%s", r.version.name, r.setup.name, r.place.name, r.daemon)
}

// Each command costs a process, and one that finds the daemon stopped costs a timeout too.
func (r run) hasEveryCommand() bool {
	return r.place.name == places[0].name && r.daemon != daemonStopped
}

// observations are results by name.
type observations map[string]string

// repeat ends the name of a result that is not the first with that name.
var repeat = regexp.MustCompile(` #\d+$`)

func (o observations) add(name, value string) {
	unique := name
	for n := 2; ; n++ {
		if _, taken := o[unique]; !taken {
			o[unique] = value
			return
		}
		unique = fmt.Sprintf("%s #%d", name, n)
	}
}

type command struct {
	name        string
	marks, args []string
}

func (c command) is(mark string) bool { return slices.Contains(c.marks, mark) }

//go:embed testdata/commands.txt
var commandTable string

var commands = func() (all []command) {
	for _, line := range uncommented(commandTable) {
		cells := strings.Split(line, "|")
		all = append(all, command{"openssl " + strings.TrimSpace(cells[0]), strings.Fields(cells[1]), strings.Fields(cells[2])})
	}
	return all
}()

func uncommented(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return line == "" || line[0] == '#' })
}

func isExtraCommand(result string) bool {
	name, _, _ := strings.Cut(result, ":")
	return slices.ContainsFunc(commands, func(c command) bool { return c.name == name && !c.is("core") })
}

func (w *world) observe(r run) (observations, error) {
	dir, err := w.folder(r)
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	o := observations{}
	for _, c := range commands {
		if r.place.late || (!c.is("core") && !r.hasEveryCommand()) {
			continue
		}
		if err := w.observeCommand(r, dir, c, o); err != nil {
			return nil, err
		}
	}
	return o, w.observeCalls(r, dir, o)
}

// errorLine is an entry of OpenSSL's queue. Its thread, and the function and line that raised it, are left out.
var errorLine = regexp.MustCompile(`(?m)^[0-9A-F]{8,16}:error:([0-9A-F]+:[^:]*):[^:]*:([^:]*):[^:]*:\d+:`)

func (w *world) observeCommand(r run, dir string, c command, o observations) error {
	if c.is("stock") {
		r.setup = setup{}
	}
	result := w.execute(r, dir, "openssl", c.args...)
	if result.Code < 0 || (r.setup.library == "" && !c.is("stock") && !c.is("varies") && c.is("fails") != (result.Code != 0)) {
		return fmt.Errorf("%s, marked %v, exited %d: %w", c.name, c.marks, result.Code, result.Err)
	}
	stderr := o.takeNotices(r, result.Stderr)
	o.add(c.name+": status", fmt.Sprint(result.Code))
	if !c.is("random") {
		o.add(c.name+": output", fmt.Sprintf("%.8x %s", sha256.Sum256([]byte(result.Stdout)), result.Stdout))
		o.add(c.name+": errors", errorLine.ReplaceAllString(stderr, "$1:$2:"))
	}
	return nil
}

func (w *world) observeCalls(r run, dir string, o observations) error {
	var args []string
	if r.place.late {
		args = []string{"jail"}
	}
	result := w.execute(r, dir, "calls", args...)
	if result.Code != 0 {
		return fmt.Errorf("testdata/calls exited %d:\n%s\n%s", result.Code, result.Stdout[max(0, len(result.Stdout)-500):], result.Stderr)
	}
	for line := range strings.Lines(result.Stdout) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		o.add(name, value)
	}
	o.add("stderr", o.takeNotices(r, result.Stderr))
	return nil
}

// takeNotices moves the libraries' own lines to a result of their own, and returns the rest.
func (o observations) takeNotices(r run, stderr string) string {
	name := "notices"
	if r.place.denied && r.daemon != daemonAbsent {
		name = "notices to a user without access"
	}
	var rest strings.Builder
	for line := range strings.Lines(stderr) {
		if strings.HasPrefix(line, "p11accel: ") {
			o[name] += line
		} else {
			rest.WriteString(line)
		}
	}
	return rest.String()
}

func (w *world) execute(r run, dir, program string, args ...string) daemontest.Result {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()

	conf := "stock.cnf"
	if r.setup.library != "" {
		conf = "p11accel.cnf"
	}
	cmd := exec.CommandContext(ctx, filepath.Join(r.version.dir, program), args...)
	cmd.Dir = dir
	cmd.Env = []string{"OPENSSL_CONF=" + conf, "LD_LIBRARY_PATH=" + r.version.dir, "OPENSSL_MODULES=" + r.version.dir}
	cmd.SysProcAttr = r.place.attributes(w.root)
	return daemontest.Run(cmd)
}

// folder makes the folder that a run works in.
func (w *world) folder(r run) (string, error) {
	dir, err := os.MkdirTemp(w.root, "run")
	if err != nil {
		return "", err
	}
	files := map[string][]byte{"stock.cnf": []byte(w.conf(run{})), "p11accel.cnf": []byte(w.conf(r))}
	for _, all := range []map[string][]byte{files, w.fixtures} {
		for name, content := range all {
			if err := os.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
				return "", err
			}
		}
	}
	return dir, os.Chmod(dir, 0o777)
}

func (w *world) conf(r run) string {
	providers := []string{"default = on", "legacy = on"}
	settings := fmt.Sprintf("socket = %s\noptional = yes\noffload = %s\n", w.socket(r.daemon), r.setup.offload)
	if r.daemon == daemonStopped {
		settings += "timeout = 50ms\n"
	}

	var init, sections string
	switch r.setup.library {
	case "provider":
		if providers = append(providers, "p11accel = p11accel"); r.setup.first {
			slices.Reverse(providers)
		}
		init = "alg_section = algorithms\n"
		sections = fmt.Sprintf("[algorithms]\ndefault_properties = ?p11accel.offload=yes\n[p11accel]\nmodule = %s/provider.so\nactivate = 1\n%s", w.root, settings)
	case "ENGINE":
		init = "engines = engines\n"
		sections = fmt.Sprintf("[engines]\np11accel = p11accel\n[p11accel]\ndynamic_path = %s/engine.so\n%sdefault_algorithms = ALL\n", w.root, settings)
	}
	return fmt.Sprintf("openssl_conf = init\nconfig_diagnostics = 1\n[init]\nproviders = providers\n%s[providers]\n%s\n[on]\nactivate = 1\n%s",
		init, strings.Join(providers, "\n"), sections)
}
