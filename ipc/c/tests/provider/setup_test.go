package provider

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// scratch holds what all tests share: keys and the compiled driver.
var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "p11accel-provider"); err == nil {
		err = os.Chmod(scratch, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// keys are in the daemon under these names, and in files too.
var keys = sync.OnceValue(func() map[string]proxytest.Identity {
	all := map[string]proxytest.Identity{}
	for name, kind := range map[string]proxytest.KeyKind{
		"www": proxytest.RSA2048, "other": proxytest.RSA2048,
		"p256": proxytest.P256, "p384": proxytest.P384, "p521": proxytest.P521,
	} {
		all[name] = must(proxytest.NewIdentity(scratch, name, kind))
		all[name+".ref"] = withReference(all[name], name, filepath.Join(scratch, name+".ref"))
	}
	return all
})

func spki(key crypto.Signer) []byte { return must(x509.MarshalPKIXPublicKey(key.Public())) }

func withReference(id proxytest.Identity, name, path string) proxytest.Identity {
	id.KeyFile = path
	must(0, os.WriteFile(path, keyfile.MarshalReference(name, spki(id.Key)), 0o644))
	return id
}

// namedKeys is the end of a configuration: more keys may follow.
func namedKeys() string {
	config := "keys:\n"
	for _, name := range []string{"www", "p256", "p384", "p521"} {
		config += fmt.Sprintf("  - {name: %s, file: %s, certificate: %s}\n", name, keys()[name].KeyFile, keys()[name].CertFile)
	}
	return config
}

func newDaemon(t *testing.T, config string, env ...string) *daemontest.Daemon {
	t.Helper()
	return daemontest.New(t, daemontest.Options{Config: "audit: {enabled: false}\n" + config, Env: env})
}

// tallies sums each statistic over the providers. What the host computed itself is left out.
func tallies(t *testing.T, d *daemontest.Daemon) map[string]uint64 {
	t.Helper()
	sums := map[string]uint64{}
	for line := range strings.Lines(d.MustRun(t, "kstat", "-p", "p11accel:0::")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "\t")
		fields := strings.Split(name, ":")
		if n, err := strconv.ParseUint(value, 10, 64); err == nil && fields[2] != "fallback" {
			sums[fields[3]] += n
		}
	}
	return sums
}

// counts runs work, which must add exactly n to one of the daemon's tallies.
func counts(t *testing.T, d *daemontest.Daemon, statistic string, n int, work func()) {
	t.Helper()
	before := tallies(t, d)[statistic]
	work()
	if got := tallies(t, d)[statistic] - before; got != uint64(n) {
		t.Errorf("%s rose by %d, want %d", statistic, got, n)
	}
}

// moves runs work, which must raise each of these tallies.
func moves(t *testing.T, d *daemontest.Daemon, statistics []string, work func()) {
	t.Helper()
	before := tallies(t, d)
	work()
	after := tallies(t, d)
	for _, statistic := range statistics {
		if after[statistic] <= before[statistic] {
			t.Errorf("%s did not rise", statistic)
		}
	}
}

// A stack is one OpenSSL and one build of the provider.
type stack struct {
	prefix string // of an OpenSSL other than the system's
	lib    string
	env    []string
}

var plain = sync.OnceValue(func() stack {
	return stack{lib: filepath.Join(must(daemontest.Make("lib-provider")), "lib")}
})

var sanitized = sync.OnceValue(func() stack {
	runtime := must(exec.Command("cc", "-print-file-name=libasan.so").Output())
	return stack{
		lib: filepath.Join(must(daemontest.Make("lib-provider-sanitized")), "sanitized", "lib"),
		env: []string{"LD_PRELOAD=" + string(bytes.TrimSpace(runtime)), daemontest.LeakOptions, "ASAN_OPTIONS=exitcode=99", "UBSAN_OPTIONS=exitcode=99"},
	}
})

// A shell runs programs in a folder of its own, with the provider on.
type shell struct {
	t *testing.T
	stack
	dir, socket string
	user        string
}

// providerFirst swaps the order in which openssl.cnf loads the two providers.
func providerFirst(conf string) string {
	const first, second = "default = default_provider\n", "p11accel = p11accel_provider\n"
	return replaced(conf, first+second, second+first)
}

func withoutQuery(conf string) string { return replaced(conf, "default_properties", "#") }

// replaced fails if a snippet no longer has the text that a test changes.
func replaced(text, old, replacement string) string {
	if !strings.Contains(text, old) {
		panic(fmt.Sprintf("no %q in:\n%s", old, text))
	}
	return strings.Replace(text, old, replacement, 1)
}

func (s stack) shell(t *testing.T, socket string, edits ...func(string) string) shell {
	sh := shell{t: t, stack: s, dir: must(os.MkdirTemp(scratch, "shell")), socket: socket}
	check(t, os.Chmod(sh.dir, 0o755))
	conf := must(proxytest.OpenSSLConf("openssl-provider.cnf", s.lib, socket))
	for _, edit := range edits {
		conf = edit(conf)
	}
	sh.write("openssl.cnf", []byte(conf))
	return sh
}

func (sh shell) with(env ...string) shell {
	sh.env = slices.Concat(sh.env, env)
	return sh
}

// stock returns a shell in the same folder, without the provider.
func (sh shell) stock() shell {
	sh.env = []string{"OPENSSL_CONF=" + os.DevNull}
	return sh
}

func (sh shell) write(name string, content []byte) {
	check(sh.t, os.WriteFile(filepath.Join(sh.dir, name), content, 0o644))
}

func (sh shell) read(name string) []byte { return must(os.ReadFile(filepath.Join(sh.dir, name))) }

func (sh shell) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(sh.t.Context(), program, args...)
	cmd.Dir = sh.dir
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "OPENSSL_CONF=" + filepath.Join(sh.dir, "openssl.cnf")}, sh.env...)
	if sh.socket != "" {
		cmd.Env = append(cmd.Env, "P11ACCEL_SOCKET="+sh.socket)
	}
	if sh.user != "" {
		check(sh.t, daemontest.AsUser(cmd, sh.user))
	}
	return cmd
}

func (sh shell) run(program string, args ...string) daemontest.Result {
	sh.t.Helper()
	result := daemontest.Run(sh.command(program, args...))
	if result.Code < 0 || result.Code == 99 {
		sh.t.Fatalf("crashed: %v", result.Err)
	}
	return result
}

func (s stack) program() string {
	if s.prefix == "" {
		return "openssl"
	}
	return filepath.Join(s.prefix, "bin", "openssl")
}

// try runs openssl with the words of a formatted command line.
func (sh shell) try(format string, args ...any) daemontest.Result {
	sh.t.Helper()
	return sh.run(sh.program(), strings.Fields(fmt.Sprintf(format, args...))...)
}

// openssl returns the output of a command that must succeed.
func (sh shell) openssl(format string, args ...any) []byte {
	sh.t.Helper()
	result := sh.try(format, args...)
	check(sh.t, result.Err)
	return []byte(result.Stdout)
}

// refuses runs a command that must fail with this message on OpenSSL's error queue.
func (sh shell) refuses(message, format string, args ...any) {
	sh.t.Helper()
	result := sh.try(format, args...)
	for line := range strings.Lines(result.Stderr) {
		if result.Code != 0 && strings.Contains(line, ":error:") && strings.Contains(line, message) {
			return
		}
	}
	sh.t.Errorf("openssl %s exited %d, want a failure with %q:\n%s", fmt.Sprintf(format, args...), result.Code, message, result.Stderr)
}

var drivers sync.Map // by prefix, a function that returns the path

// drive runs testdata's C program, built for the shell's OpenSSL.
func (sh shell) drive(args ...string) {
	sh.t.Helper()
	build, _ := drivers.LoadOrStore(sh.prefix, sync.OnceValues(func() (string, error) {
		path := filepath.Join(must(os.MkdirTemp(scratch, "driver")), "driver")
		flags := append(must(filepath.Glob("testdata/*.c")), "-Wall", "-Wextra", "-Werror", "-g", "-pthread", "-o", path, "-lcrypto")
		if sh.prefix != "" {
			flags = append(flags, "-I"+sh.prefix+"/include", "-L"+sh.prefix+"/lib", "-Wl,-rpath,"+sh.prefix+"/lib")
		}
		return path, daemontest.Run(exec.Command("cc", flags...)).Err
	}))
	path, err := build.(func() (string, error))()
	check(sh.t, err)
	check(sh.t, sh.run(path, args...).Err)
}
