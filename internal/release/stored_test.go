package release

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestStoredFilesOpenWhole(t *testing.T) {
	t.Parallel()
	opensWhole(t, today(t), "testdata/stored")
}

func opensWhole(t *testing.T, b build, stored string) {
	s := prepareSite(t, b, stored)
	check(t, s.Restart(t.Context()))

	t.Run("keys", func(t *testing.T) { s.keyFacts(t).mustInclude(t, filepath.Join(stored, "keys.txt")) })
	t.Run("allow lists", func(t *testing.T) {
		if os.Geteuid() != 0 {
			t.Skip("only root can act as other users")
		}
		s.accessFacts(t).mustInclude(t, filepath.Join(stored, "access.txt"))
	})
	t.Run("reference files", func(t *testing.T) { s.signWithReferences(t, b) })
	t.Run("nothing is rewritten", func(t *testing.T) {
		check(t, s.Stop())
		s.mustEqual(t, stored)
	})
	// The token has since been given the PIN that it rejected, so only the record keeps it down.
	t.Run("rejected PIN", func(t *testing.T) {
		check(t, s.Restart(t.Context()))
		if state := s.state(t, "guarded"); state != "down" {
			t.Fatalf("the provider is %s: the PIN was offered again", state)
		}
		s.MustRun(t, "provider", "retry", "guarded")
		check(t, s.Await(t.Context(), func() bool { return s.state(t, "guarded") == "up" }))
	})
	t.Run("keys can be deleted", func(t *testing.T) {
		before, err := s.store.StoredObjects()
		check(t, err)
		s.MustRun(t, "key", "delete", "cpu-rsa")
		s.MustRun(t, "key", "delete", "token-rsa")
		if after, err := s.store.StoredObjects(); err != nil || after != before-2 {
			t.Errorf("deleting a pair left %d of the token's %d objects (%v)", after, before, err)
		}
		if list := s.MustRun(t, "key", "list", "--json"); strings.Contains(list, `"cpu-rsa"`) || strings.Contains(list, `"token-rsa"`) {
			t.Errorf("a deleted key is still listed:\n%s", list)
		}
	})
}

// signWithReferences checks each signature with the public key that the release gave.
func (s site) signWithReferences(t *testing.T, b build) {
	references, _ := filepath.Glob(filepath.Join(s.Dir, "references", "*.key"))
	if len(references) == 0 {
		t.Fatal("there are no reference files")
	}
	check(t, s.WriteFile("message", message))
	for _, reference := range references {
		public := strings.TrimSuffix(reference, ".key") + ".pub"
		output(t, b.beside(s.Daemon, "openssl", "dgst", "-provider", "p11accel", "-provider", "default",
			"-sha256", "-sign", reference, "-out", "signature", "message"))
		output(t, b.beside(s.Daemon, "openssl", "dgst", "-sha256", "-verify", public, "-signature", "signature", "message"))
	}
}

func (s site) mustEqual(t *testing.T, stored string) {
	for _, folder := range []string{"files", "state", "tokens"} {
		now := contents(t, filepath.Join(s.Dir, folder))
		for name, was := range contents(t, filepath.Join(stored, folder)) {
			// SoftHSM itself rewrites these at a login.
			if base := filepath.Base(name); base == "token.object" || base == "generation" {
				continue
			}
			if now[name] != was {
				t.Errorf("%s/%s was changed or removed", folder, name)
			}
		}
	}
}
