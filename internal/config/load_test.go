package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/plain"
)

const whole = `# Café.
version: 1
socket: run/p11accel.sock
socket_mode: 0640
socket_group: proxies
listeners:
  - path: /jail/p11accel.sock
  - {path: /other.sock, mode: "600", group: 007}
state_dir: state
legacy: yes
policy: Balanced
require_hardware: true
timeout: 1m 30s
log: {level: WARNING, format: json}
metrics:
  listen: 127.0.0.1:9611
audit:
  grace: 0
limits:
  connections: 010
  shared_memory_per_user: 512 MiB
providers:
  - name: card0
    type: pkcs11
    module: /usr/lib/vendor/libpkcs11.so
    token: 1e3 # a label
    pin_file: $CREDENTIALS_DIRECTORY/card0.pin
    env: {Vendor_Home: /opt/Vendor, RETRIES: 03, EMPTY: }
    sessions: 4
    workers: 2
    hang_timeout: 2s
    profile: ncp
    counters:
      command: [ssh, t2, kstat, -p, "ncp:::"]

  - name: cpu
    type: cpu
keys:
  - name: www
    uri: "pkcs11:token=1e3;object=www"
  - name: 1.10
    file: ../api.key
    providers: [card0]
    allow: {users: www-data, groups: [33]}
    uses: [sign, raw]
`

func write(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, dir, content string) *Config {
	t.Helper()
	c, err := Load(write(t, dir, "c.yaml", content))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestEverySettingMeansWhatItsAuthorMeant(t *testing.T) {
	t.Setenv("CREDENTIALS_DIRECTORY", "/credentials")
	dir := t.TempDir()
	got := mustLoad(t, dir, whole)

	counters := got.Providers[0].Counters
	if len(counters) != 1 || counters[0].Profile != "ncp" {
		t.Fatalf("counters = %+v", counters)
	}
	equal(t, counters[0].Command, []string{"ssh", "t2", "kstat", "-p", "ncp:::"})

	want := Default()
	want.File, want.Socket, want.StateDir = dir+"/c.yaml", dir+"/run/p11accel.sock", dir+"/state"
	want.SocketMode, want.SocketGroup = 0o640, "proxies"
	want.Listeners = []Listener{{"/jail/p11accel.sock", 0o640, "proxies"}, {"/other.sock", 0o600, "007"}}
	want.Legacy, want.Policy, want.RequireHardware, want.Timeout = true, "balanced", true, 90*time.Second
	want.Log, want.Metrics.Listen, want.Audit.Grace = Log{"warn", "json", KeyUseOff}, "127.0.0.1:9611", 0
	want.Limits.Connections, want.Limits.SharedMemoryPerUser = 10, 512<<20
	want.Providers = []Provider{{
		Name: "card0", Type: "pkcs11", Module: "/usr/lib/vendor/libpkcs11.so", Token: "1e3", PINFile: "/credentials/card0.pin",
		Env: []string{"Vendor_Home=/opt/Vendor", "RETRIES=03", "EMPTY="}, Sessions: 4, Workers: 2, HangTimeout: 2 * time.Second,
		Profiles: []string{"ncp"}, Counters: counters,
	}, {Name: "cpu", Type: "cpu", Kernel: "auto"}}
	want.Keys = []Key{
		{Name: "www", URI: "pkcs11:token=1e3;object=www", Uses: op.DefaultUses},
		{Name: "1.10", File: filepath.Dir(dir) + "/api.key", Providers: []string{"card0"},
			Allow: &Allow{Users: []string{"www-data"}, Groups: []string{"33"}}, Uses: op.UseSign | op.UseRaw},
	}
	equal(t, got, want)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	dir := t.TempDir()
	want := mustLoad(t, dir, whole)
	encode := func(e encoding.Encoding, text string) string {
		encoded, err := e.NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	crlf := strings.ReplaceAll(whole, "\n", "\r\n")
	for name, content := range map[string]string{
		"BOM":               "\uFEFF" + whole,
		"CRLF":              crlf,
		"CR":                strings.ReplaceAll(whole, "\n", "\r"),
		"UTF-16LE":          encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), crlf),
		"UTF-16BE":          encode(unicode.UTF16(unicode.BigEndian, unicode.UseBOM), whole),
		"UTF-16LE, no mark": encode(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), whole),
		"UTF-16BE, no mark": encode(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), whole),
		"Windows-1252":      encode(charmap.Windows1252, whole),
		"no last line end":  strings.TrimSpace(whole),
		"Ctrl-Z":            crlf + "\x1a",
		"trailing blanks":   strings.ReplaceAll(whole, "\n", " \t\n"),
		"idle tabs":         strings.ReplaceAll(whole, "\n", "\n\t\n\t# note\n"),
		"document markers":  "---\n" + whole + "---\n",
		"indented":          "  " + strings.ReplaceAll(whole, "\n", "\n  "),
	} {
		t.Run(name, func(t *testing.T) { equal(t, mustLoad(t, dir, content), want) })
	}
}

const card = "providers:\n  - name: a\n    type: pkcs11\n    module: m.so\n    token: web\n"

func TestOutageWait(t *testing.T) {
	for content, want := range map[string]time.Duration{"legacy: no": 10 * time.Second, "outage_wait: 0": 0, "outage_wait: 1m": time.Minute} {
		equal(t, mustLoad(t, t.TempDir(), content).OutageWait, want)
	}
}

func TestLabelsStayText(t *testing.T) {
	for _, label := range []string{"007", "1e3", "0x10", "1.50", "no", "true", "2024-01-02", "12:30", "1_000", ".inf", "123456789012345678901234"} {
		c := mustLoad(t, t.TempDir(), strings.Replace(card, "web", label, 1))
		equal(t, c.Providers[0].Token, label)
	}
}

func TestAnEmptyAllowAdmitsNoOne(t *testing.T) {
	for _, allow := range []string{"allow:", "allow: {}", "allow: {users: []}", "allow:\n      # users: [a]"} {
		k := mustLoad(t, t.TempDir(), "keys:\n  - name: k\n    file: k\n    "+allow).Keys[0]
		if k.Allow == nil || len(k.Allow.Users)+len(k.Allow.Groups) != 0 {
			t.Errorf("%q gave %+v", allow, k.Allow)
		}
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	c := mustLoad(t, t.TempDir(), `providers:
  - &card {name: a, type: pkcs11, module: /m.so, token: one}
  - {name: b, <<: *card, token: two}`)
	equal(t, c.Providers[1], Provider{Name: "b", Type: "pkcs11", Module: "/m.so", Token: "two"})
}

func TestEachFaultIsReportedOnceAtItsLine(t *testing.T) {
	const key = "keys:\n  - name: k\n    file: k\n"
	for _, tc := range []struct {
		content string
		line    int
		want    string
	}{
		{"sockt: /s", 1, `did you mean "socket"?`},
		{"legacy: true\nSocket-Mode: 660", 2, `did you mean "socket_mode"?`},
		{"socket_path: /s", 1, `did you mean "socket"?`},
		{"frobnicate: 1", 1, "the nearest is"},
		{"pin_file: p", 1, "it belongs under providers"},
		{strings.Replace(card, "module", "modul", 1), 4, `did you mean "module"?`},
		{card + "    pin: SECRET", 6, `did you mean "pin_file"?`},
		{"providers: [{name: a, type: cpu, pin:SECRET}]", 1, "a space after the colon"},
		{card + "    token: other", 6, "already set at line 5"},
		{card + "\tpin_file: p", 6, "tab"},
		{card + "\u00a0\u00a0\u00a0\u00a0pin_file: p\n    user: u", 6, "no-break"},
		{card + "   pin_file: p\n    user: u", 6, "check the indentation"},
		{"legacy: true\n\nsocket: \"/s\npolicy: ordered", 3, "close the quotes"},
		{"legacy: true\nsocket: /s\x01", 2, "plain text"},
		{"legacy: true\nsocket: /caf\xe9", 2, "UTF-8"},
		{strings.Replace(card, "web", "“web”", 1), 5, "curly quotes"},
		{"legacy:\u00a0true\nsocket: /s", 1, "no-break"},
		{"```yaml\nlegacy: true", 1, "Markdown"},
		{"socket: !secret s", 1, "tag"},
		{"socket: {{ path }}", 1, "expected one value"},
		{"legacy: true\n---\nsocket: /s", 3, "second YAML document"},
		{"just words", 0, "NAME: VALUE"},
		{"novelty: 1\nversion: 2", 2, "format version 2"},
		{"socket_mode: 432", 1, "octal"},
		{"socket_mode: 0668", 1, "octal"},
		{"socket: /" + strings.Repeat("s", 107), 1, "shorter"},
		{"socket: unix:///s", 1, "not a file's path"},
		{"state_dir: ~/state", 1, "not expanded"},
		{"listeners: [{path: /s}, {path: /s}]", 1, "already used"},
		{"legacy: maybe", 1, "true or false"},
		{"timeout: 15", 1, "with its unit"},
		{"timeout: 0", 1, "out of range"},
		{"outage_wait: 25h", 1, "out of range"},
		{"policy: balance", 1, `did you mean "balanced"?`},
		{"metrics: {listen: 9611}", 1, "HOST:PORT"},
		{"limits: {keys: 0}", 1, "does not mean unlimited"},
		{"limits: {keys: -1}", 1, "whole number"},
		{"limits: {shared_memory: lots}", 1, "4GiB"},
		{card + "    profile: ncp\nrequire_hardware: true\naudit: {enabled: false}", 8, "leave the audit on"},
		{"providers: []", 1, "empty"},
		{"providers:\n  - cpu", 2, "NAME: VALUE"},
		{"providers: {name: fallback, type: cpu}", 1, "choose another"},
		{"providers:\n  - name: a", 2, "type: missing"},
		{"providers:\n  - {name: a, type: pkcs1}", 2, `did you mean "pkcs11"?`},
		{"providers:\n  - {name: \"a\\e[2J\", type: cpu}", 2, `"a\x1b[2J" cannot be`},
		{"providers:\n  - {name: a, type: cpu, workers: 2}", 2, "only a provider of type pkcs11"},
		{"providers:\n  - {name: a, type: pkcs11, module: m, token: t, workers: 0}", 2, "from 1 to 64"},
		{"providers:\n  - {name: a, type: pkcs11, module: m, token: t, workers: 65}", 2, "from 1 to 64"},
		{"providers:\n  - {name: a, type: pkcs11, module: m, token: t, workers: 8, sessions: 4}", 2, "8 workers cannot share 4 sessions"},
		{"providers:\n  - {name: a, type: cpu, module: m}", 2, "only a provider of type pkcs11"},
		{"providers:\n  - {name: a, type: cpu, kernel: avx}", 2, "auto, ifma, scalar"},
		{card + "  - {name: a, type: cpu}", 6, "already used at line 2"},
		{card + "    env: [SECRET]", 6, "NAME=value"},
		{card + "    profile: npc", 6, `did you mean "ncp"?`},
		{card + "    counters: {path: p}", 6, "no profile"},
		{card + "    profile: ncp\n    counters:\n      comand: [a]", 8, `did you mean "command"?`},
		{"keys:\n  - name: k", 2, "missing"},
		{key + "    uri: pkcs11:object=k", 3, "both uri and file"},
		{key + "    providers: [cpv]", 4, `did you mean "cpu"?`},
		{key + "    providers: []", 4, "empty"},
		{key + "    uses: [sing]", 4, "sign, decrypt, raw"},
		{key + "    uses: []", 4, "could do nothing"},
		{key + "    type: rsa", 4, "secret key"},
		{key + "    allow: [www-data]", 4, "NAME: VALUE"},
		{key + "  - {name: k, file: l}", 4, "already used at line 2"},
		{"keys: [{name: k, file: \"pkcs11:pin-value=SECRET\"}]", 1, "with uri"},
		{"keys: [{name: k, uri: \"pkcs11:object=k\"}]", 1, "type pkcs11"},
		{card + "keys: [{name: k, uri: \"pkcs11:label=k\"}]", 6, "object"},
		{card + "keys: [{name: k, uri: \"pkcs11:token=web\"}]", 6, "names no key"},
		{card + "keys: [{name: k, uri: \"pkcs11:object=k?pin-value=SECRET\"}]", 6, "pin_file"},
		{"log: &a {<<: *a}", 1, "NAME: VALUE"},
	} {
		path := write(t, t.TempDir(), "c.yaml", tc.content)
		_, err := Load(path)
		problems, _ := errors.AsType[Problems](err)
		if len(problems) != 1 || problems[0].File != path || problems[0].Line != tc.line ||
			!strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q\n got: %v\nwant: line %d, %s", tc.content, err, tc.line, tc.want)
		}
	}
}

func TestEveryProblemAtOnce(t *testing.T) {
	path := write(t, t.TempDir(), "c.yaml", "policy: best\nlegasy: true\nkeys:\n  - file: k\ntimeout: soon\n")
	_, err := Load(path)
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != 4 {
		t.Fatal(err)
	}
	for i, line := range []int{1, 2, 4, 5} {
		if !strings.HasPrefix(lines[i], fmt.Sprintf("%s:%d: ", path, line)) {
			t.Errorf("want line %d: %s", line, lines[i])
		}
	}
}

func TestWarnings(t *testing.T) {
	for content, want := range map[string]string{
		"# nothing":                     "no settings",
		card + "require_hardware: true": "c.yaml:6: require_hardware: no provider could ever qualify",
		card + "    profile: qat\n  - {name: cpu, type: cpu}\nrequire_hardware: true\nkeys: {name: k, file: k, providers: cpu}": `every use of key "k"`,
		"socket_mode: 666\nkeys: {name: k, file: k}": "every user of this host",
		"limits: {keys: 1, keys_per_user: 2}":        "raise that too",
	} {
		if got := mustLoad(t, t.TempDir(), content).Warnings; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("%q gave %q, want %q", content, got, want)
		}
	}
}

func TestUnreadableFiles(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]string{dir + "/none": "no such file", dir: "is a directory", "/dev/zero": "too large"} {
		if _, err := Load(path); err == nil || !strings.HasPrefix(err.Error(), path+": ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestAliasesCannotExplode(t *testing.T) {
	content := "log: {<<: [&a0 {level: info}"
	for i := 1; i < 12; i++ {
		content += fmt.Sprintf(", &a%d {<<: [%s]}", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	if _, err := Load(write(t, t.TempDir(), "c.yaml", content+"]}")); err == nil || !strings.Contains(err.Error(), "aliases expand") {
		t.Error(err)
	}
}

func TestDefaultStateDir(t *testing.T) {
	t.Setenv("STATE_DIRECTORY", "/one:/two")
	equal(t, Default().StateDir, "/one")
	t.Setenv("STATE_DIRECTORY", "")
	t.Setenv("XDG_STATE_HOME", "/xdg")
	want := "/xdg/p11accel"
	if os.Geteuid() == 0 {
		want = "/var/lib/p11accel"
	}
	equal(t, Default().StateDir, want)
}

func FuzzLoad(f *testing.F) {
	f.Add(whole)
	f.Add("a: &a [*a]\nkeys: *a")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content string) {
		c, err := Load(write(t, dir, "c.yaml", content))
		problems, _ := errors.AsType[Problems](err)
		if (c == nil) == (len(problems) == 0) || c != nil && len(c.Providers) == 0 {
			t.Fatalf("got %+v, %v", c, err)
		}
		for _, p := range problems {
			if plain.Text(p.Message) != p.Message {
				t.Errorf("unprintable: %q", p.Message)
			}
		}
	})
}

func TestTheManualNamesEverySettingAndItsExampleLoads(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(page), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	if c := mustLoad(t, t.TempDir(), example); len(c.Keys) != 2 || len(c.Warnings) > 0 {
		t.Errorf("the example gave %+v", c)
	}
	for _, section := range []any{Config{}, Listener{}, Log{}, Metrics{}, Audit{}, Limits{}, Provider{}, Key{}, Allow{}} {
		for name := range fieldsOf(reflect.TypeOf(section)) {
			if !regexp.MustCompile("[`.]" + name + "[`.]").Match(page) {
				t.Errorf("the manual does not describe %s", name)
			}
		}
	}
}
