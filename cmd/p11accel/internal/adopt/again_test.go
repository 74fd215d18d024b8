package adopt_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/ipc/control"
)

func (s *site) show(name string) (k control.KeyDetail) {
	s.Helper()
	s.check(json.Unmarshal([]byte(s.daemon.MustRun(s.T, "key", "show", name, "--json")), &k))
	return k
}

func TestANewKeyInAnAdoptedFileKeepsTheRules(t *testing.T) {
	s := newSite(t)
	shared := s.pair().key
	s.write("alone.key", s.pair().key)
	s.write("one.key", shared)
	s.write("two.key", shared)
	s.adopt(0, s.dir, "--allow-user", "nobody")
	s.daemon.MustRun(t, "key", "generate", "made", "--type", "p256", "--allow-user", "nobody")
	s.daemon.MustRun(t, "key", "ref", "made", "-o", s.path("made.key"))
	before := map[string]string{}
	for _, name := range []string{"alone", "one", "made"} {
		s.daemon.MustRun(t, "key", "set", name, "--rate", "50/s", "--uses", "sign", "--providers", "cpu")
		before[name] = s.show(name).Fingerprint
		s.write(name+".key", s.pair().key)
	}

	keys := s.daemon.MustRun(t, "key", "list", "--json")
	planned := s.adopt(0, s.dir, "--dry-run")
	if s.daemon.MustRun(t, "key", "list", "--json") != keys {
		t.Fatal("a dry run changed a key")
	}
	for i, f := range s.adopt(0, s.dir).Files {
		if p := planned.Files[i]; p.Key != f.Key || !slices.Equal(p.Users, f.Users) || !slices.Equal(f.Users, []string{"nobody"}) {
			t.Errorf("planned %+v, and got %+v", p, f)
		}
	}
	for name, fingerprint := range before {
		old, now := s.show(name), s.show(s.reference(name+".key").Name)
		if now.Rate != "50/s" || now.Allow.AnyUser || !slices.Equal(now.Uses, []string{"sign"}) || !slices.Equal(now.Providers, []string{"cpu"}) {
			t.Errorf("%s lost its rules: %+v", name, now)
		}
		// Another file needs "one", and the daemon has the only copy of "made".
		if name == "alone" {
			if now.Name != name || len(now.Versions) != 2 {
				t.Errorf("it is no new version: %+v", now)
			}
		} else if old.Fingerprint != fingerprint || old.Paths.Source.Key != "" || slices.Contains(old.Paths.References, s.path(name+".key")) {
			t.Errorf("%s was replaced, or clings to its file: %+v", name, old)
		}
	}
}

func TestAReferenceIsCheckedAndGetsTheUsersThatAreNamed(t *testing.T) {
	s := newSite(t)
	s.write("a.key", s.pair().key)
	s.adopt(0, s.dir, "--allow-user", "nobody")
	first := s.read("a.key")
	s.write("copy.key", first)
	s.adopt(0, s.dir, "--allow-user", "daemon", "--dry-run")
	if k := s.show("a"); len(k.Allow.Users) != 1 || len(k.Paths.References) != 1 {
		t.Errorf("a dry run left %+v", k)
	}
	s.adopt(0, s.dir, "--allow-user", "daemon")
	s.mentions(s.daemon.MustRun(t, "key", "show", "a"), "daemon, nobody", "copy.key")

	s.daemon.MustRun(t, "key", "import", "a", s.pair().KeyFile, "--replace")
	s.write("stale.key", first)
	s.expect(s.adopt(1, s.dir), map[string]string{"a.key": "already a", "copy.key": "already a", "stale.key": "failed key ref a -o"})
}

func TestADryRunForeseesWhatWouldFail(t *testing.T) {
	s := newSite(t)
	odd := s.write("\xff.key", s.pair().key)
	for _, args := range [][]string{{odd, "--dry-run"}, {odd}} {
		s.mentions(s.adopt(1, args...).Files[0].Problem, "not UTF-8")
	}
	s.check(os.Remove(odd))
	r := s.daemon.Run("key", "adopt", s.write("a.key", s.pair().key), "--dry-run", "--provider", "card9")
	if s.mentions(r.Stderr, `no provider named "card9"`); r.Code != 1 || strings.Contains(s.daemon.MustRun(t, "key", "list"), "P-256") {
		t.Errorf("it exits %d, or left a key behind", r.Code)
	}
}
