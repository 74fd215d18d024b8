package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/osslconf"
	"github.com/p11accel/p11accel/internal/service"
)

// FuzzReaders reads each input as OpenSSL's configuration, and as a systemd unit.
func FuzzReaders(f *testing.F) {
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
		if c := osslconf.Parse(text); c.Provider() != "" && !mentionsUs(c) {
			t.Errorf("got %+v", c)
		}
		for setting, values := range service.ReadUnit(root) {
			if strings.ContainsAny(setting, "=\n") || !strings.Contains(text, values[0]) {
				t.Errorf("unit setting %q = %q", setting, values)
			}
		}
	})
}
