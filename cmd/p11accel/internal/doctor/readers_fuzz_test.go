package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/service"
)

// FuzzReaders reads each input as a proxy's configuration, as OpenSSL's, and as a systemd unit.
func FuzzReaders(f *testing.F) {
	f.Add("\uFEFFssl_engine p11accel; # on\nhttp {\n  include more;\n  ssl_certificate_key\n \"a;#b\";\n}\n")
	f.Add("openssl_conf = init\n[init]\nproviders = list\n[ list ]\np11accel = ours\n[ours]\nactivate = 1\n")
	f.Add("[Service]\r\nPrivateDevices = yes\nIPAddressDeny=any\n")
	root := f.TempDir()
	path := filepath.Join(root, service.UnitFolders[0], unitName)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// Includes would lead to the host's own files.
		text = strings.ReplaceAll(text, ".include", "include")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		lines, err := readLines(path, func(directive) []string { return nil })
		if err != nil || len(lines) > strings.Count(text, "\n")+1 {
			t.Fatalf("got %d lines, %v", len(lines), err)
		}
		for _, d := range lines {
			if d.text == "" || d.text[0] == '#' || !strings.Contains(text, d.text) {
				t.Errorf("line %+v", d)
			}
		}
		for _, d := range nginxStatements(lines) {
			if !strings.HasPrefix(d.where, path+":") {
				t.Errorf("statement %+v has no place", d)
			}
		}
		c, err := readCnf(path)
		if _, listed := c.ours("providers", "module"); err != nil || listed && !strings.Contains(text, id) {
			t.Errorf("got %+v, %v", c, err)
		}
		for setting, values := range service.ReadUnit(root) {
			if strings.ContainsAny(setting, "=\n") || !strings.Contains(text, values[0]) {
				t.Errorf("unit setting %q = %q", setting, values)
			}
		}
	})
}
