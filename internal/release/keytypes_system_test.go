//go:build system

package release

import (
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// laterKeys has the arguments of `key generate` for each kind of key that the release lacks, by name.
var laterKeys = map[string]string{
	"later-ed25519":       "--type ed25519 --provider cpu",
	"later-token-ed25519": "--type ed25519 --provider token",
	"later-mldsa":         "--type mldsa87 --provider cpu",
	"later-pss":           "--type rsa-pss --provider cpu",
	"later-token-pss":     "--type rsa-pss --provider token",
}

func TestReleaseMeetsLaterKeyTypes(t *testing.T) {
	old := released(t)
	s := serveStored(t, today(t))
	listings := func() string {
		return output(t, old.beside(s.Daemon, "pkcs11-tool", "--module", old.library("pkcs11"), "--list-objects")) +
			output(t, old.beside(s.Daemon, "openssl", "storeutl", "-provider", "p11accel", "-provider", "default", "-noout", "p11accel:token-rsa"))
	}
	before := listings()
	for name, args := range laterKeys {
		s.MustRun(t, append([]string{"key", "generate", name}, strings.Fields(args)...)...)
	}

	t.Run("its libraries go on as before", func(t *testing.T) {
		if after := listings(); after != before || !strings.Contains(after, "token-rsa") {
			t.Errorf("they listed:\n%s\nand now list:\n%s", before, after)
		}
		s.signWithReferences(t, old)
		for name := range laterKeys {
			for _, way := range []string{"-engine p11accel -keyform engine -sign ", "-provider p11accel -provider default -sign p11accel:"} {
				r := daemontest.Run(old.beside(s.Daemon, "openssl", strings.Fields("dgst -out out "+way+name+" message")...))
				if r.Code != 1 || !strings.Contains(r.Stderr, "upgrade the library") {
					t.Errorf("%s%s: %+v", way, name, r)
				}
			}
		}
		list := exec.Command(old.binary, "key", "list")
		if list.Env = s.Environ(); !strings.Contains(output(t, list), "ML-DSA-87") {
			t.Error("its `key list` does not show the new keys")
		}
	})

	t.Run("its daemon refuses the records and leaves them", func(t *testing.T) {
		check(t, s.Stop())
		stored := func() map[string]string {
			all := contents(t, filepath.Join(s.StateDir, "keys"))
			objects, err := s.store.StoredObjects()
			check(t, err)
			all["objects on the token"] = strings.Repeat(".", objects)
			return all
		}
		was := stored()
		s.Binary = old.binary
		if s.Restart(t.Context()) == nil {
			t.Fatal("it has started")
		}
		for name := range laterKeys {
			if !strings.Contains(s.Log(), name+".json was written by a newer p11accel") {
				t.Errorf("it does not name the record of %s", name)
			}
		}
		if !maps.Equal(was, stored()) {
			t.Error("it has changed what is stored")
		}
		s.Binary = today(t).binary
		check(t, s.Restart(t.Context()))
		for name := range laterKeys {
			s.MustRun(t, "key", "csr", name)
		}
	})
}
