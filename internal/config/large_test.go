package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"
)

// numbered repeats a text, with each # replaced by its number.
func numbered(n int, text string) string {
	var b strings.Builder
	for i := range n {
		b.WriteString(strings.ReplaceAll(text, "#", fmt.Sprint(i)))
	}
	return b.String()
}

const fullKey = `  - name: site#.example.org
    file: /etc/p11accel/keys/site#.key
    passphrase_file: /etc/p11accel/keys/site#.pass
    certificate: /etc/p11accel/keys/site#.crt
    type: aes
    providers: [cpu]
    allow:
      users: [www-data, haproxy]
      groups:
      - proxies
    uses: [sign, decrypt]
    rate: 500/s
`

const jsonKey = `{"name":"site#.example.org", "file": "\u002fetc/p11accel/keys/site#.key", "passphrase_file": "/etc/p11accel/keys/site#.pass",
	"certificate": "/etc/p11accel/keys/site#.crt", "type": "aes", "providers": ["cpu"],
	"allow": {"users": ["www-data", "haproxy"], "groups": ["proxies"]}, "uses": ["sign", "decrypt"], "rate": "500/s"},`

func TestManyKeysReadAsFewDo(t *testing.T) {
	const n = 30_000 // more than the library may read alone
	dir := t.TempDir()
	few := mustLoad(t, dir, "keys:\n"+numbered(3, fullKey)).Keys
	for field, value := range reflect.ValueOf(few[2]).Fields() {
		if value.IsZero() != (field.Name == "URI" || field.Name == "Load" || field.Name == "Remote") { // which a key with a file cannot have
			t.Errorf("%s was decoded as %v", field.Name, value)
		}
	}
	aliased := strings.Replace(fullKey, "[www-data, haproxy]", "*web", 1)
	for name, content := range map[string]string{
		"block":   "keys:\n" + numbered(n, fullKey),
		"JSON":    `{"keys": [` + numbered(n, jsonKey) + "]}",
		"aliases": "keys:\n" + strings.Replace(numbered(n, aliased), "*web", "&web [www-data, haproxy]", 1),
		"folded":  "keys:\n" + strings.Replace(numbered(n, fullKey), "type: aes", "type: >\n      aes", 2),
	} {
		t.Run(name, func(t *testing.T) {
			keys := mustLoad(t, dir, content).Keys
			equal(t, len(keys), n)
			equal(t, keys[:3], few)
			equal(t, keys[n-1].Name, fmt.Sprintf("site%d.example.org", n-1))
		})
	}
}

func TestManyHeldKeysReadAsFewDo(t *testing.T) {
	const providers = "providers: [{name: tpm, type: openssl, provider: tpm2}]\nkeys:\n"
	const n = 2000
	keys := mustLoad(t, t.TempDir(), providers+numbered(n, "  - name: k#\n    load: \"handle:#\"\n    providers: [tpm]\n")).Keys
	equal(t, keys[n-1].Load, fmt.Sprint("handle:", n-1))
}

func TestEntriesInsideAValueStayThere(t *testing.T) {
	c := mustLoad(t, t.TempDir(), card+"    init_string: |\n      - name: x\nkeys:\n"+numbered(200, strings.Replace(fullKey, "cpu", "a", 1)))
	equal(t, c.Providers[0].InitString, "- name: x")
	equal(t, len(c.Keys), 200)
}

func TestLargeFilesAreRefusedBrieflyWithTheCause(t *testing.T) {
	many, after := "keys:\n"+numbered(2000, fullKey), 2+2000*strings.Count(fullKey, "\n")
	for _, tc := range []struct {
		content string
		line    int
		want    string
	}{
		{many + "  - name: [", after, "not valid YAML"},
		{many + "  - name: \"a\n\n    file: b\n", after, "close the quotes"},
		{many + "\tlegacy: true\n", after, "tab"},
		{many + "  - {name: site7.example.org, file: k}", after, "already used at line 86"},
		{many + "  - name: k\n    file: k\n    uses:\n    - sign\n    - sing", after + 4, "keys[2000].uses[1]"},
		{strings.ReplaceAll(many, "type:", "tipe:"), 6, `did you mean "type"?`},
		{strings.ReplaceAll(many, "[cpu]", "[cpv]"), 7, `did you mean "cpu"?`},
		{"keys:\n" + strings.Repeat("- name: k\n", maxKeys+1), 1, "the limit is 200000"},
		{"keys:\n" + strings.Repeat("- name: k\n", 3*maxKeys), 0, "the limit is 200000"},
		{"socket: " + strings.Repeat("s", maxValue+1), 1, "the limit is 65536"},
		{"socket_group: a\npolicy: " + strings.Repeat("p", maxValue), 2, "choose from"},
		{"keys: {allow: {users: [&x " + strings.Repeat("a", maxValue) + strings.Repeat(", *x", 2000) + "]}}", 1, "over 64 MiB"},
		{"keys: [" + strings.Repeat("a,", maxLibraryValues+1000) + "]", 1, "over 600000 values"},
		{"log: " + strings.Repeat("[", 100_000), 1, "depth"},
		{"listeners:\n" + numbered(maxEntries+1, "- path: /s#\n"), 1, "the limit is 1024"},
		{numbered(maxEntries+1, "s#: 1\n"), maxEntries + 1, "over 1024 settings"},
	} {
		_, err := Load(write(t, t.TempDir(), "c.yaml", tc.content))
		problems, _ := errors.AsType[Problems](err)
		if len(problems) == 0 || len(problems) > maxErrors+1 || len(err.Error()) > 20_000 ||
			problems[0].Line != tc.line || !strings.Contains(problems[0].Message, tc.want) {
			t.Errorf("got %d problems: %.400v\nwant: line %d, %s", len(problems), err, tc.line, tc.want)
		} else if len(problems) > 1 && !strings.Contains(problems[maxErrors].Message, "more errors") {
			t.Errorf("the list does not say that it was cut: %v", problems[maxErrors])
		}
	}
}

func TestRepeatedWarningsAreSummarised(t *testing.T) {
	warnings := mustLoad(t, t.TempDir(), "socket_mode: 666\nkeys:\n"+numbered(1000, "- {name: k#, file: k}\n")).Warnings
	if len(warnings) != maxLikeWarnings || !strings.HasSuffix(warnings[maxLikeWarnings-1], "(and 995 more like this)") {
		t.Errorf("%.2000q", warnings)
	}
}

func TestPipes(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := readWithin(pipe, time.Millisecond, time.Minute); err == nil || !strings.Contains(err.Error(), "nothing wrote") {
		t.Errorf("with no writer: %v", err)
	}

	written := make(chan error)
	go func() { written <- os.WriteFile(pipe, []byte(whole), 0) }()
	data, err := readWithin(pipe, time.Minute, time.Minute)
	if err = errors.Join(err, <-written); err != nil || string(data) != whole {
		t.Errorf("with a writer: %q, %v", data, err)
	}

	silent, err := os.OpenFile(pipe, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	if _, err := readWithin(pipe, time.Minute, time.Millisecond); err == nil || !strings.Contains(err.Error(), "did not end") {
		t.Errorf("with a silent writer: %v", err)
	}
}

func BenchmarkLoad(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			path := write(b, b.TempDir(), "c.yaml", "keys:\n"+numbered(n, fullKey))
			for b.Loop() {
				if _, err := Load(path); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
