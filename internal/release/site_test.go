package release

import (
	"crypto/x509"
	"encoding/pem"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

// A site is a daemon that runs on a copy of a stored folder, which holds:
//
//	p11accel.yaml   the configuration, with $NAME for what depends on the host
//	files/          the keys and PINs that it names
//	state/          the state folder
//	tokens/         SoftHSM's folder
//	references/     what `key ref` printed
//	keys.txt        the release's facts about each key
//	access.txt      and about who may use them
type site struct {
	*daemontest.Daemon
	store *hsmtest.Store
}

// prepareSite leaves the daemon stopped.
func prepareSite(t *testing.T, b build, stored string) site {
	t.Helper()
	credentials := t.TempDir()
	check(t, os.WriteFile(filepath.Join(credentials, "web.pin"), readFile(t, filepath.Join(stored, "files", "web.pin")), 0o600))
	d, err := daemontest.Prepare(daemontest.Options{Binary: b.binary, Env: []string{"CREDENTIALS_DIRECTORY=" + credentials}})
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the daemon's log:\n%s", d.Log())
		}
		check(t, d.Close())
	})
	copyPrivately(t, stored, d.Dir)
	store, err := hsmtest.NewStore(d.Dir)
	check(t, err)

	// Only a token without raw RSA makes the daemon use the secret in state.json.
	card := hsmtest.Simulated(t, "padded")
	card.Set(hsmtest.NoRawRSA, 1)
	block, _ := pem.Decode(readFile(t, filepath.Join(stored, "files", "padded.key")))
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	check(t, err)
	check(t, card.Import("padded", key))

	host := strings.NewReplacer("$SOFTHSM", store.Module, "$CARD_MODULE", card.Module, "$CARD_PIN", card.PINFile)
	check(t, d.Configure(host.Replace(string(readFile(t, filepath.Join(stored, "p11accel.yaml"))))))
	return site{d, store}
}

// copyPrivately copies a folder with the modes that secrets have, which git does not keep.
func copyPrivately(t *testing.T, from, to string) {
	t.Helper()
	for name, content := range contents(t, from) {
		path := filepath.Join(to, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, []byte(content), 0o600))
	}
}

// contents returns every regular file under dir, by its path from there.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[name] = string(readFile(t, filepath.Join(dir, name)))
		}
		return err
	}))
	return files
}

// state returns "up", "down" or "disabled".
func (s site) state(t *testing.T, provider string) string {
	t.Helper()
	type status struct {
		Providers []struct{ Name, State string }
	}
	for _, p := range decode[status](t, s.Run("status", "--json")).Providers {
		if p.Name == provider {
			return p.State
		}
	}
	t.Fatalf("status does not list the provider %s", provider)
	return ""
}

// serveStored runs a daemon on what the release stored.
func serveStored(t *testing.T, b build) site {
	t.Helper()
	s := prepareSite(t, b, "testdata/stored")
	// Checking a rejected PIN is slow by design, and only one test is about it.
	check(t, s.Configure(guardedEntry.ReplaceAllString(string(readFile(t, s.ConfigFile)), "")))
	check(t, s.Restart(t.Context()))
	return s
}

var guardedEntry = regexp.MustCompile(`.*name: guarded,.*\n`)
