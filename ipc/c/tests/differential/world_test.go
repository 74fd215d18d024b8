//go:build conda

package differential

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// A world is one folder with all that a run needs, so that it is open to any user
// and can be a jail. A link inside it gives each file the same path there as here.
type world struct {
	root     string
	versions []version
	fixtures map[string][]byte
	daemon   *daemontest.Daemon
}

// A version's folder has openssl, calls, their libraries and the legacy provider.
type version struct {
	name, dir  string
	hasEngines bool
}

func newWorld(t *testing.T) *world {
	t.Helper()
	build, err := daemontest.Make("libs", "conda")
	check(t, err)
	// The sockets are linked in, so this is on the daemons' file system.
	root, err := os.MkdirTemp("/tmp", "p11accel-differential")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(root)) })
	check(t, os.Chmod(root, 0o755))
	check(t, os.Mkdir(filepath.Join(root, "tmp"), 0o755))
	check(t, os.Symlink("/", filepath.Join(root, root)))

	w := &world{root: root, fixtures: makeFixtures(t)}
	w.install(t, filepath.Join(build, "lib/ossl-modules/p11accel.so"), filepath.Join(root, "provider.so"))
	w.install(t, filepath.Join(build, "lib/engines-3/p11accel.so"), filepath.Join(root, "engine.so"))
	w.addVersion(t, "system", "/usr", true)
	w.addVersion(t, "3.5", filepath.Join(build, "conda/openssl35"), true)
	w.addVersion(t, "4.0", filepath.Join(build, "conda/openssl4"), false)

	w.daemon = w.startDaemon(t, daemonUp)
	stopped := w.startDaemon(t, daemonStopped)
	check(t, stopped.Signal(syscall.SIGSTOP))
	t.Cleanup(stopped.Kill)
	return w
}

func (w *world) socket(state daemonState) string { return filepath.Join(w.root, string(state)+".sock") }

func (w *world) startDaemon(t *testing.T, state daemonState) *daemontest.Daemon {
	t.Helper()
	d := daemontest.New(t, daemontest.Options{Config: "audit: {enabled: false}\nlegacy: true\nsocket_mode: \"0660\"\n"})
	check(t, os.Link(d.Socket, w.socket(state)))
	if os.Geteuid() == 0 {
		check(t, os.Chown(d.Socket, 0, memberID))
	}
	return d
}

func (w *world) tallies(t *testing.T, statistics []string) (counts []uint64) {
	t.Helper()
	for _, statistic := range statistics {
		counts = append(counts, w.daemon.MustTally(t, "", statistic))
	}
	return counts
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	result := daemontest.Run(cmd)
	check(t, result.Err)
	return result.Stdout
}

func copyFile(t *testing.T, from, to string) {
	t.Helper()
	if _, err := os.Stat(to); err == nil {
		return
	}
	content, err := os.ReadFile(from)
	check(t, err)
	check(t, os.MkdirAll(filepath.Dir(to), 0o755))
	check(t, os.WriteFile(to, content, 0o755))
}

var absolutePath = regexp.MustCompile(`/\S+`)

// install copies a program or module. The libraries of its OpenSSL go beside it, and the system's where a jail has them.
func (w *world) install(t *testing.T, from, to string) {
	t.Helper()
	copyFile(t, from, to)
	for _, library := range absolutePath.FindAllString(output(t, exec.Command("ldd", from)), -1) {
		if strings.HasPrefix(library, "/lib") || strings.HasPrefix(library, "/usr/lib") {
			copyFile(t, library, filepath.Join(w.root, library))
		} else {
			copyFile(t, library, filepath.Join(filepath.Dir(to), filepath.Base(library)))
		}
	}
}

func (w *world) addVersion(t *testing.T, name, prefix string, hasEngines bool) {
	t.Helper()
	v := version{name, filepath.Join(w.root, name), hasEngines}
	openssl := filepath.Join(prefix, "bin/openssl")
	w.install(t, openssl, filepath.Join(v.dir, "openssl"))
	modules := strings.TrimSpace(output(t, exec.Command(openssl, "info", "-modulesdir")))
	// conda-forge's libcrypto has it built in.
	if _, err := os.Stat(filepath.Join(modules, "legacy.so")); err == nil {
		w.install(t, filepath.Join(modules, "legacy.so"), filepath.Join(v.dir, "legacy.so"))
	}

	sources, err := filepath.Glob("testdata/calls/*.c")
	check(t, err)
	output(t, exec.Command("cc", append(sources, "-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers",
		"-I"+prefix+"/include", "-L"+prefix+"/lib", "-o", filepath.Join(v.dir, "calls"), "-lssl", "-lcrypto")...))
	w.versions = append(w.versions, v)
}

var (
	//go:embed testdata/fixtures.txt
	fixtureCommands string
	//go:embed testdata/ca.cnf
	authority []byte
)

func makeFixtures(t *testing.T) map[string][]byte {
	t.Helper()
	dir := t.TempDir()
	for _, line := range uncommented(fixtureCommands) {
		cmd := exec.Command("openssl", strings.Fields(line)...)
		cmd.Dir, cmd.Env = dir, []string{"OPENSSL_CONF=" + os.DevNull}
		output(t, cmd)
	}

	files := map[string][]byte{"ca.cnf": authority, "empty": nil, "index": nil, "serial": []byte("10\n")}
	entries, err := os.ReadDir(dir)
	check(t, err)
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		check(t, err)
	}
	return files
}
