package hooks

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A host is a daemon, and a systemctl for which nginx and HAProxy are running. That only notes their reloads.
type host struct{ *daemontest.Daemon }

const systemctl = `#!/bin/sh
case "$*" in
"is-active --quiet nginx" | "is-active --quiet haproxy") ;;
"reload "*) echo "$2" >>"${0%/*}/reloads" ;;
*) exit 3 ;;
esac
`

func newHost(t *testing.T) host {
	h := host{daemontest.New(t, daemontest.Options{})}
	check(t, h.WriteFile("systemctl", []byte(systemctl)))
	check(t, os.Chmod(filepath.Join(h.Dir, "systemctl"), 0o755))
	return h
}

func (h host) run(env []string, program string, args ...string) daemontest.Result {
	cmd := exec.Command(program, args...)
	cmd.Dir = h.Dir
	cmd.Env = append(append(h.Environ(), "PATH="+h.Dir+":"+filepath.Dir(h.Binary)+":"+os.Getenv("PATH")), env...)
	return daemontest.Run(cmd)
}

// reloads returns the units that were reloaded since it was last called.
func (h host) reloads() string {
	path := filepath.Join(h.Dir, "reloads")
	text, _ := os.ReadFile(path)
	os.Remove(path)
	return strings.Join(strings.Fields(string(text)), " ")
}

func hook(t *testing.T, name string) string {
	path, err := filepath.Abs(name)
	check(t, err)
	return path
}

func TestAHookTouchesOnlyTheSiteThatWasRenewed(t *testing.T) {
	h, folder := newHost(t), filepath.Join(t.TempDir(), "a folder")
	check(t, os.Mkdir(folder, 0o700))
	issue := func(site string) string {
		id, err := proxytest.NewIdentity(folder, site, proxytest.P256)
		check(t, err)
		return id.KeyFile
	}
	h.MustRun(t, "key", "import", "a", issue("a"))
	h.MustRun(t, "key", "import", "b", issue("b"))
	for _, c := range []struct {
		hook, env        string
		changed, reloads string
		code             int
	}{
		{"certbot", "RENEWED_LINEAGE=" + t.TempDir(), "", "", 0},
		{"certbot", "RENEWED_LINEAGE=", "", "", 2},
		{"certbot", "RENEWED_LINEAGE=" + folder, "ab", "nginx haproxy", 0},
		{"lego", "LEGO_CERT_KEY_PATH=" + folder + "/c.key", "", "", 0},
		{"lego", "LEGO_CERT_KEY_PATH=" + folder + "/a.key", "a", "nginx haproxy", 0},
		{"lego", "LEGO_HOOK_CERT_KEY_PATH=" + folder + "/b.key\nP11ACCEL_RELOAD=systemctl reload mine", "b", "mine", 0},
		{"lego", "LEGO_CERT_KEY_PATH=" + folder + "/b.key\nP11ACCEL_RELOAD=false", "b", "", 1},
	} {
		before := map[string]string{}
		for _, site := range []string{"a", "b"} {
			issue(site)
			before[site] = h.MustRun(t, "key", "ref", site)
		}
		r := h.run(strings.Split(c.env, "\n"), hook(t, c.hook))
		if reloads := h.reloads(); r.Code != c.code || reloads != c.reloads {
			t.Errorf("%s: exit %d, and reloads of %q: %s", c.env, r.Code, reloads, r.Stderr)
		}
		for site, was := range before {
			if changed := h.MustRun(t, "key", "ref", site) != was; changed != strings.Contains(c.changed, site) {
				t.Errorf("%s: that key %s changed is %t", c.env, site, changed)
			}
		}
	}

	check(t, os.WriteFile(issue("a"), []byte("cut short"), 0o600))
	if r := h.run(nil, hook(t, "renew"), folder); r.Code != 1 || h.reloads() != "nginx haproxy" {
		t.Errorf("one damaged key must fail the hook, after the reloads for the other: exit %d: %s", r.Code, r.Stderr)
	}
}
