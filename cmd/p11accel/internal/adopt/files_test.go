package adopt_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/adopt"
	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/seeded"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

func TestAFolderOfAllSorts(t *testing.T) {
	s := newSite(t)
	shop, other, linked, hard := s.pair(), s.pair(), s.pair(), s.pair()
	const parameters = "-----BEGIN DH PARAMETERS-----\nMAYCARcCAQI=\n-----END DH PARAMETERS-----\n"
	s.write("a/shop.pem", shop.certificate+shop.key+parameters)
	s.check(os.Chmod(s.path("a/shop.pem"), 0o640))
	if os.Geteuid() == 0 {
		s.check(os.Chown(s.path("a/shop.pem"), 1, 2))
	}
	s.write("a/twin.key", shop.key)
	s.write("b/shop.key", other.key)
	s.link("a/link.key", s.write(s.daemon.Dir+"/elsewhere.key", linked.key))
	s.check(os.Link(s.write("blog.example/privkey.pem", hard.key), s.daemon.Dir+"/hard"))
	s.write("a/cut.key", shop.key[:100])
	s.write("a/mixed.pem", other.certificate+s.pair().key)
	s.write("a/only.crt", shop.certificate)
	s.check(syscall.Mkfifo(s.path("a/pipe"), 0o600))
	s.write("passphrase", "open sesame\n")
	s.openssl("pkey", "-in", s.pair().KeyFile, "-aes128", "-passout", "file:passphrase", "-out", "locked.key")
	s.openssl("pkey", "-in", s.pair().KeyFile, "-text", "-out", "*.odd name.key")
	s.openssl("genpkey", "-algorithm", "ed25519", "-out", "ed.key")
	s.openssl("genpkey", "-algorithm", "ed448", "-out", "ed448.key")
	s.openssl("genpkey", "-algorithm", "rsa-pss", "-pkeyopt", "rsa_keygen_bits:1024", "-pkeyopt", "rsa_pss_keygen_md:sha384",
		"-pkeyopt", "rsa_pss_keygen_mgf1_md:sha256", "-out", "pss.key")
	quantum, err := seeded.Generate(op.KeyMLDSA44)
	s.check(err)
	text, err := keyfile.Marshal(quantum)
	s.check(err)
	s.write("pq.key", string(text))

	sum := sha256.Sum256(other.Certificate.RawSubjectPublicKeyInfo)
	want := map[string]string{
		"a/shop.pem": "planned shop", "a/twin.key": "planned shop", "b/shop.key": fmt.Sprintf("planned shop-%x", sum[:4]),
		"a/link.key": "planned link", "blog.example/privkey.pem": "planned blog.example", "*.odd name.key": "planned wildcard.odd-name",
		"ed.key": "planned ed", "pss.key": "planned pss", "pq.key": "planned pq",
		"a/cut.key": "failed cut short", "a/mixed.pem": "failed for another key", "ed448.key": "failed Ed448", "locked.key": "failed --passphrase-file",
	}
	become := func(from, to string) {
		for name := range want {
			want[name] = strings.Replace(want[name], from, to, 1)
		}
	}
	s.expect(s.adopt(1, s.dir, "--dry-run"), want)
	if _, err := os.Stat(s.backup); err == nil || s.read("a/twin.key") != shop.key || strings.Contains(s.daemon.MustRun(t, "key", "list"), "shop") {
		t.Fatal("a dry run changed something")
	}

	before, _ := os.Stat(s.path("a/shop.pem"))
	become("planned", "adopted")
	report := s.adopt(1, s.dir, "--allow-user", "nobody")
	s.expect(report, want)
	s.mentions(strings.Join(report.Notes, "\n"), "privkey.pem has other hard links")
	after, _ := os.Stat(s.path("a/shop.pem"))
	was, is := before.Sys().(*syscall.Stat_t), after.Sys().(*syscall.Stat_t)
	reference := keyfile.MarshalReference("shop", shop.Certificate.RawSubjectPublicKeyInfo)
	if got := s.read("a/shop.pem"); got != shop.certificate+string(reference)+parameters || was.Mode != is.Mode || was.Uid != is.Uid || was.Gid != is.Gid {
		t.Errorf("the file was %+v, and is %+v with\n%s", was, is, got)
	}
	if _, err := os.Readlink(s.path("a/link.key")); err != nil || s.reference(s.daemon.Dir+"/elsewhere.key").Name != "link" {
		t.Errorf("the link was not followed: %v", err)
	}
	if text := s.read("*.odd name.key"); strings.Contains(text, "priv:") {
		t.Errorf("the key's numbers stayed:\n%s", text)
	}
	if info, err := os.Stat(s.backup + s.path("a/twin.key")); err != nil || info.Mode() != 0o600 || s.read(s.backup+s.path("a/twin.key")) != shop.key {
		t.Errorf("the original is %v, %v", info, err)
	}
	s.mentions(s.daemon.MustRun(t, "key", "show", "shop"), "nobody", "a/shop.pem", "a/twin.key")

	// Another run takes only what is new, and saves it beside the first original.
	become("adopted", "already")
	s.write("a/twin.key", other.key)
	want["locked.key"], want["a/twin.key"] = "adopted locked", strings.Replace(want["b/shop.key"], "already", "adopted", 1)
	s.expect(s.adopt(1, s.dir, "--passphrase-file", s.path("passphrase"), "--allow-user", "daemon"), want)
	if s.read(s.backup+s.path("a/twin.key")) != shop.key || s.read(s.backup+s.path("a/twin.key.2")) != other.key {
		t.Error("an original was lost")
	}
	s.mentions(s.daemon.MustRun(t, "key", "show", s.reference("b/shop.key").Name), "nobody", "daemon")
}

func TestWhatMustStayIsRefused(t *testing.T) {
	s := newSite(t)
	own, plain := s.write("own.key", s.pair().key), s.write("plain.key", s.pair().key)
	s.check(s.daemon.Configure("keys: [{name: own, file: " + own + "}]"))
	s.check(s.daemon.Reload(t.Context()))
	s.openssl("pkey", "-in", plain, "-outform", "der", "-out", "plain.der")
	s.expect(s.adopt(1, own, s.path("plain.der"), s.path("absent")), map[string]string{
		"own.key": "failed the daemon's configuration reads", "plain.der": "failed not a PEM file", "absent": "failed no such file",
	})

	s.check(os.Chmod(s.backup, 0o777))
	for want, args := range map[string][]string{
		"missing --backup":         {plain},
		"other users can change":   {plain, "--backup", s.backup},
		"cannot make the backup":   {plain, "--backup", own + "/x"},
		"within the backup folder": {s.dir, "--backup", s.dir},
		"there is no user":         {plain, "--dry-run", "--allow-user", "no-such-user"},
		"no PEM private key":       {t.TempDir(), "--dry-run"},
	} {
		r := s.daemon.Run(append([]string{"key", "adopt"}, args...)...)
		if s.mentions(r.Stderr, want); r.Code == 0 || !strings.Contains(s.read(plain), "PRIVATE KEY") {
			t.Errorf("%v exits %d", args, r.Code)
		}
	}

	// A backup inside the folder is never adopted itself.
	s.backup = s.path("sub/originals")
	s.write("sub/x.key", s.pair().key)
	s.adopt(0, s.path("sub"))
	saved := s.backup + s.path("sub/x.key")
	s.expect(s.adopt(1, s.path("sub"), saved), map[string]string{"sub/x.key": "already x", strings.TrimPrefix(saved, s.dir+"/"): "failed it is an original"})
}

// killAfter starts the command, and kills it at the n'th change to any of the folders. It reports whether the command ended first.
func (s *site) killAfter(n int, folders ...string) (finished bool) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	s.check(err)
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	for _, folder := range folders {
		s.check(os.MkdirAll(folder, 0o700))
		_, err := unix.InotifyAddWatch(fd, folder, unix.IN_CREATE|unix.IN_MOVED_TO)
		s.check(err)
	}
	cmd := s.daemon.Command("key", "adopt", s.dir, "--backup", s.backup)
	s.check(cmd.Start())
	go func() {
		for event := make([]byte, 4096); n > 0; n-- {
			if _, err := events.Read(event); err != nil {
				return
			}
		}
		_ = cmd.Process.Kill()
	}()
	return cmd.Wait() == nil
}

func TestAKillAtAnyPointLosesNothing(t *testing.T) {
	s := newSite(t)
	originals := map[string]string{}
	for i := range 6 {
		p := s.pair()
		originals[s.write(fmt.Sprintf("%d.pem", i), p.certificate+p.key)] = p.certificate + p.key
	}
	s.daemon.MustRun(t, "key", "generate", "first", "--type", "p256") // which makes the daemon's folder of keys
	kills := 0
	for ; !s.killAfter(1+kills/2, s.dir, s.backup+s.dir, s.daemon.StateDir+"/keys"); kills++ {
		if kills > 200 {
			t.Fatal("it never finishes")
		}
		for path, original := range originals {
			if s.read(path) != original && (s.reference(path).Certificates == nil || s.read(s.backup+path) != original) {
				t.Fatalf("after %d kills, %s is neither whole nor saved", kills, path)
			}
		}
	}
	t.Logf("it was killed %d times", kills)
	for _, f := range s.adopt(0, s.dir).Files {
		if name := strings.TrimSuffix(filepath.Base(f.Path), ".pem"); f.Status != adopt.Already || f.Key != name || s.read(f.Original) != originals[f.Path] {
			t.Errorf("got %+v", f)
		}
		s.mentions(s.daemon.MustRun(t, "key", "show", f.Key), f.Path)
	}
	entries, _ := os.ReadDir(s.dir)
	if rows := strings.Count(s.daemon.MustRun(t, "key", "list"), "\n"); len(entries) != len(originals) || rows != len(originals)+2 {
		t.Errorf("there are %d lines of keys, and the files %v", rows, entries)
	}
}

// certbot lays out the n'th certificate of a lineage as certbot does.
func (s *site) certbot(name string, n int) pair {
	p := s.pair()
	for file, text := range map[string]string{"privkey": p.key, "fullchain": p.certificate} {
		s.write(fmt.Sprintf("le/archive/%s/%s%d.pem", name, file, n), text)
		s.link(fmt.Sprintf("le/live/%s/%s.pem", name, file), fmt.Sprintf("../../archive/%s/%s%d.pem", name, file, n))
	}
	p.KeyFile, p.CertFile = s.path("le/live/"+name+"/privkey.pem"), s.path("le/live/"+name+"/fullchain.pem")
	return p
}

func TestEachACMEClientsFilesStay(t *testing.T) {
	s := newSite(t)
	shared, want, originals := s.pair(), map[string]string{}, map[string]string{}
	put := func(key, certificate, result string) {
		originals[s.write(key, shared.key)] = shared.key
		if certificate != "" {
			s.write(certificate, shared.certificate)
		}
		if result != "" {
			want[key] = result
		}
	}
	put("lego/certificates/_.a.example.key", "lego/certificates/_.a.example.crt", "adopted wildcard.a.example")
	put("lego/accounts/ca/me/keys/me.key", "", "")
	put("sh/b.example_ecc/b.example.key", "sh/b.example_ecc/fullchain.cer", "adopted b.example")
	s.write("sh/b.example_ecc/b.example.conf", "Le_Domain='b.example'\n")
	put("dry/certs/c.example/privkey-17.pem", "dry/certs/c.example/fullchain.pem", "")
	put("dry/accounts/x/account_key.pem", "", "")
	s.link("dry/certs/c.example/privkey.pem", "privkey-17.pem")
	want["dry/certs/c.example/privkey.pem"] = "adopted c.example"
	s.certbot("d.example", 1)
	s.certbot("d.example", 2)
	want["le/live/d.example/privkey.pem"] = "adopted d.example"

	for _, f := range s.adopt(1, s.dir).Files {
		s.mentions(f.Problem, "--references")
	}
	references := filepath.Join(s.daemon.Dir, "references")
	s.expect(s.adopt(0, s.dir, "--references", references), want)
	for path, original := range originals {
		if s.read(path) != original {
			t.Errorf("%s was changed", path)
		}
	}
	s.reference(references + "/c.example.key")
	s.mentions(s.daemon.MustRun(t, "key", "show", "c.example"), "c.example/privkey.pem")
}

func TestAConfigurationThatNothingRunsIsAdoptedWithAWarning(t *testing.T) {
	s := newSite(t)
	id := s.pair()
	s.write("a.crt", id.certificate)
	s.write("a.key", id.key)
	s.write("b.key", s.pair().key)
	config := s.write("nginx.conf", `user daemon; http { ssl_certificate a.crt; include sites/*; }`)
	s.write("sites/all", `server { ssl_certificate_key a.key; } server { ssl_certificate_key b.key; }
server { ssl_certificate_key $host.key; } server { ssl_certificate_key engine:pkcs11:id=1; }`)
	r := daemontest.Run(s.daemon.Command("key", "adopt", config, "--backup", s.backup))
	s.mentions(r.Stdout, "Adopted 1 file; 0 already adopted, 2 failed", "Run `p11accel setup nginx`", "The originals are in "+s.backup)
	s.mentions(r.Stderr, "b.key: "+s.path("sites/all:1")+" pairs it with", "a variable chooses this key")
	if s.reference("a.key"); r.Code != 1 {
		t.Errorf("exit code %d", r.Code)
	}
}
