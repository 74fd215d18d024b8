package setup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/osslconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc"
)

// The whole command is tested under systemd, in configs/package. These tests change only their own files.

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func draftOf(text string) *draft {
	return &draft{path: "file", existed: true, before: text, after: text, written: new(written)}
}

func TestBlocksComeOutWithoutATrace(t *testing.T) {
	for _, text := range []string{"a\n\tgroup b # c\nd\n", "a\r\n  group b\r\nd\r\n", "a\ngroup b", "new\nold\n"} {
		for name, edit := range map[string]func(*draft){
			"append":  func(d *draft) { d.append("new") },
			"insert":  func(d *draft) { d.insert(1, "\t", "new", "newer") },
			"replace": func(d *draft) { d.replace(1, "new") },
			"all":     func(d *draft) { d.replace(1, "new"); d.insert(0, "", "first"); d.append("last") },
		} {
			d := draftOf(text)
			edit(d)
			if !slices.ContainsFunc(difference(d.before, d.after), func(line string) bool { return line[0] == '+' && strings.HasSuffix(line, " new") || line == "+ \tnew" }) {
				t.Errorf("%s in %q is shown as %q", name, text, difference(d.before, d.after))
			}
			if kept := d.takeOut(""); d.after != text || len(kept) > 0 {
				t.Errorf("%s in %q left %q", name, text, d.after)
			}
		}
	}
}

func TestTheOperatorsEditsStay(t *testing.T) {
	for _, c := range []struct{ old, edited, want string }{
		{"\tours\n", "\tours\n\tmine\n", "global\n\tmine\ngroup a\n"},
		{"\tours\n", "", "global\ngroup a\n"},
		{"group b\n", "group c\n", "global\ngroup c\n"},
		{"group b\n", "", "global\ngroup a\n"},
		{"global\n", "ours\nglobal\n", "ours\nglobal\ngroup a\n"},
	} {
		d := draftOf("global\ngroup a\n")
		d.replace(1, "group b")
		d.insert(1, "\t", "ours")
		d.after = strings.Replace(d.after, c.old, c.edited, 1)
		if d.takeOut(""); d.after != c.want {
			t.Errorf("with %q for %q, got %q", c.edited, c.old, d.after)
		}
	}
	d := draftOf("a\n")
	d.append("b")
	if d.after = strings.Replace(d.after, endMark, "", 1); !d.isTorn() {
		t.Error("a block without its end passes")
	}
}

func ourProvider(t *testing.T) provider {
	lib, err := daemontest.Libs()
	check(t, err)
	odd := filepath.Join(t.TempDir(), "a #$b")
	check(t, os.Symlink(lib, odd))
	return provider{odd + "/ossl-modules/p11accel.so", filepath.Join(t.TempDir(), "absent.sock")}
}

const legacyHost = "openssl_conf = i\n[i]\nproviders = p\nalg_section = a\n[a]\ndefault_properties = ?x.y=z\n[p]\ndefault = d\nlegacy = l\n[d]\nactivate = 1\n[l]\nactivate = 1\n"

func TestOpenSSLLoadsTheProviderBesideWhatWasThere(t *testing.T) {
	ours := ourProvider(t)
	included := filepath.Join(t.TempDir(), "more.cnf")
	check(t, os.WriteFile(included, []byte(legacyHost), 0o644))
	for name, c := range map[string]struct {
		text   string
		others []string
	}{
		"empty":            {},
		"no main section":  {text: "[req]\ndefault_bits = 2048"},
		"Debian's":         {text: "openssl_conf = openssl_init\nconfig_diagnostics = 1\n[openssl_init]\n# providers = provider_sect\n[ca]\n"},
		"upstream's":       {text: "openssl_conf = openssl_init\n[openssl_init]\nproviders = provider_sect\n[provider_sect]\ndefault = default_sect\n[default_sect]\n# activate = 1\n"},
		"legacy":           {legacyHost, []string{"legacy"}},
		"legacy, included": {".include " + filepath.Dir(included) + "\n", []string{"legacy"}},
	} {
		t.Run(name, func(t *testing.T) {
			d := draftOf(c.text)
			check(t, ours.enable(d, "nginx"))
			once := d.after
			check(t, ours.enable(d, "nginx"))
			check(t, ours.enable(d, "haproxy"))
			check(t, tryOpenSSL(t.Context(), d, append(c.others, "default", id)...))
			got := osslconf.Parse(d.after)
			if properties := got.Part("alg_section")["default_properties"]; got[got.Provider()]["programs"] != "nginx, haproxy" ||
				!strings.HasSuffix(properties, query) || len(c.others) > 0 && !strings.HasPrefix(properties, "?x.y=z,") {
				t.Errorf("got:\n%s", d.after)
			}
			if disableFor(d, "haproxy"); d.after != once {
				t.Errorf("without haproxy:\n%s", d.after)
			}
			if disable(d); d.after != c.text {
				t.Errorf("at the end:\n%s", d.after)
			}
		})
	}
}

func TestAProviderThatWasSetUpByHandIsOnlyCompleted(t *testing.T) {
	ours := provider{"unused", ipc.DefaultSocket}
	text := strings.Replace(legacyHost, "?x.y=z", query, 1) + "[p]\np11accel = mine\n[mine]\nactivate = 1\n"
	d := draftOf(text)
	if check(t, ours.enable(d, "nginx")); d.changes() {
		t.Errorf("got:\n%s", d.after)
	}
	d = draftOf(text + "programs = /usr/sbin/haproxy\n")
	check(t, ours.enable(d, "haproxy"))
	check(t, ours.enable(d, "nginx"))
	if want := d.before + beginMark + "\n[mine]\nprograms = /usr/sbin/haproxy, nginx\n" + endMark + "\n"; d.after != want {
		t.Errorf("got:\n%s", d.after)
	}
}

func TestUndoKeepsAProviderThatCameToDependOnSetupsLines(t *testing.T) {
	d := draftOf("")
	check(t, ourProvider(t).enable(d, "nginx"))
	d.after += "[provider_sect]\nlegacy = legacy_sect\n[legacy_sect]\nactivate = 1\n"
	disable(d)
	check(t, tryOpenSSL(t.Context(), d, "default", "legacy"))
	if strings.Contains(d.after, id) {
		t.Errorf("got:\n%s", d.after)
	}
}

func TestWhatOpenSSLWouldNotTakeIsRefused(t *testing.T) {
	for _, text := range []string{strings.Replace(legacyHost, "default = d", "", 1), strings.Replace(legacyHost, "?x.y=z", "fips=yes", 1)} {
		if err := ourProvider(t).enable(draftOf(text), "nginx"); err == nil || !strings.Contains(err.Error(), "default provider") {
			t.Errorf("%q: %v", text, err)
		}
	}
	d := draftOf("")
	check(t, provider{"/absent/p11accel.so", ipc.DefaultSocket}.enable(d, "nginx"))
	check(t, tryOpenSSL(t.Context(), d, "default")) // as after the package is removed
	if tryOpenSSL(t.Context(), d, id) == nil {
		t.Error("a missing library passes")
	}
}

func TestARecordThatCannotBeTrustedIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "setup", "setup.json")
	r, err := readRecord(path)
	check(t, err)
	r.Proxies[proxyconf.Nginx] = &entry{Files: []string{"/needed"}}
	r.Files["/needed"], r.Files["/not"] = &written{Lines: []string{"a"}}, new(written)
	check(t, r.save(path))
	if r, err = readRecord(path); err != nil || len(r.Files) != 1 || r.Files["/needed"].Lines[0] != "a" {
		t.Fatalf("got %+v, %v", r, err)
	}
	for text, want := range map[string]string{
		`{"version": 2, "new": 1}`: "format version 2", `{"version": 1, "new": 1}`: "damaged", `{}`: "damaged", ``: "damaged",
		`{"version": 1, "proxies": {"nginx": null}}`: "damaged",
	} {
		check(t, os.WriteFile(path, []byte(text), 0o644))
		if _, err := readRecord(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}
