package packaging

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// Everything here goes under a temporary root, and nothing is installed on the host.

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run runs a program in dir; leading NAME=value arguments add to its environment.
func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command("env", append([]string{"MAKEFLAGS="}, args...)...)
	cmd.Dir = dir
	r := daemontest.Run(cmd)
	check(t, r.Err)
	return strings.TrimSpace(r.Stdout)
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

func mustHold(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

// mainJob has an installed copy offload nginx, with the configuration that came with it.
func mainJob(t *testing.T, prefix, lib, etc string) (*daemontest.Daemon, *proxytest.Proxy) {
	t.Helper()
	d := daemontest.New(t, daemontest.Options{Binary: prefix + "/bin/p11accel", Config: read(t, etc+"/p11accel/p11accel.yaml")})
	identity, err := proxytest.NewIdentity(t.TempDir(), "www", proxytest.RSA2048)
	check(t, err)
	nginx, err := proxytest.Start(t.Context(), proxytest.Options{Snippet: "nginx-engine.conf", Identity: identity, Lib: lib, Socket: d.Socket, Workers: 2})
	check(t, err)
	t.Cleanup(func() { check(t, nginx.Stop()) })
	before := d.MustTally(t, "cpu", "rsaprivate")
	check(t, nginx.Client().Handshakes(t.Context(), 20, 4).Err())
	if rise := d.MustTally(t, "cpu", "rsaprivate") - before; rise != 20 {
		t.Errorf("20 handshakes raised rsaprivate by %d", rise)
	}
	return d, nginx
}

// systemLib is the folder in which this host's OpenSSL looks for engines-3 and ossl-modules.
func systemLib(t *testing.T) string {
	return filepath.Dir(run(t, "/", "openssl", "info", "-enginesdir"))
}

var relativeLink = regexp.MustCompile(`\]\(([^):#]+)[)#]`)

func linksResolve(t *testing.T, docs string) {
	t.Helper()
	pages, _ := filepath.Glob(docs + "/*.md")
	links := 0
	for _, page := range pages {
		for _, link := range relativeLink.FindAllStringSubmatch(read(t, page), -1) {
			links++
			if _, err := os.Stat(filepath.Join(docs, link[1])); err != nil {
				t.Errorf("%s links to %s, which is not installed", filepath.Base(page), link[1])
			}
		}
	}
	if links == 0 {
		t.Errorf("no links in %s", docs)
	}
}

func TestPackages(t *testing.T) {
	t.Parallel()
	build, err := daemontest.Make("package")
	check(t, err)
	find := func(pattern string) string {
		found, _ := filepath.Glob(filepath.Join(build, "dist", pattern))
		if len(found) != 1 {
			t.Fatalf("%s: found %v", pattern, found)
		}
		return found[0]
	}
	deb, rpm, tarball := find("*.deb"), find("*.rpm"), find("*.tar.gz")
	lib := systemLib(t)

	t.Run("deb", func(t *testing.T) {
		root := t.TempDir()
		run(t, root, "dpkg-deb", "--raw-extract", deb, "tree")
		root += "/tree"
		listing := run(t, root, "dpkg-deb", "--contents", deb)
		mustHold(t, listing, lib+"/ossl-modules/p11accel.so", "/usr/lib/systemd/system/p11accel.socket",
			"/usr/share/man/man1/p11accel-key-generate.1.gz", "/usr/share/bash-completion/completions/p11accel",
			"/usr/share/p11accel/systemd/devices.conf", "/usr/share/doc/p11accel/configuration.md")
		const hook = "./etc/letsencrypt/renewal-hooks/deploy/00-p11accel -> /usr/share/p11accel/hooks/certbot\n"
		mustHold(t, listing, hook)
		run(t, root, "test", "-x", "usr/share/p11accel/hooks/certbot", "-a", "-x", "usr/share/p11accel/hooks/lego")
		for line := range strings.Lines(listing) {
			if strings.HasSuffix(line, hook) { // a link has no mode of its own
				continue
			}
			if fields := strings.Fields(line); fields[1] != "root/root" || fields[0][4:6] != "r-" || fields[0][7:9] != "r-" ||
				strings.Contains(line, "./var") || strings.Contains(line, "hsmtest") {
				t.Errorf("wrong in the package: %s", line)
			}
		}
		mustHold(t, read(t, root+"/DEBIAN/conffiles"), "/etc/p11accel/p11accel.yaml")
		mustHold(t, read(t, root+"/DEBIAN/control"), "libc6 (>= 2.")
		mustHold(t, read(t, root+"/DEBIAN/postinst"), "useradd")
		mustHold(t, read(t, root+"/usr/share/p11-kit/modules/p11accel.module"), "module: "+lib+"/pkcs11/p11accel.so")
		mustHold(t, read(t, root+"/usr/share/p11accel/proxies/openssl-provider.cnf"), lib+"/ossl-modules/p11accel.so")
		mustHold(t, run(t, root, "usr/bin/p11accel", "config", "check", "--config", "etc/p11accel/p11accel.yaml"), ": ok")

		d, nginx := mainJob(t, root+"/usr", root+lib, root+"/etc")
		d.MustRun(t, "key", "generate", "kept", "--type", "p256") // state for the upgrade to keep
		reference := d.MustRun(t, "key", "ref", "kept")
		var upgraded atomic.Bool
		failure := make(chan error, 1)
		go func() {
			var err error
			for client := nginx.Client(); err == nil && !upgraded.Load(); {
				err = client.Handshakes(t.Context(), 8, 4).Err()
			}
			failure <- err
		}()
		run(t, root, "dpkg-deb", "--extract", deb, ".")
		check(t, d.Restart(t.Context()))
		check(t, d.Await(t.Context(), func() bool { return len(failure) > 0 || d.MustTally(t, "cpu", "rsaprivate") >= 8 }))
		upgraded.Store(true)
		check(t, <-failure)
		if d.MustRun(t, "key", "ref", "kept") != reference {
			t.Error("the upgrade changed a key")
		}
	})

	t.Run("rpm", func(t *testing.T) {
		// Its header names every folder and holds the scripts, uncompressed.
		content := []byte(read(t, rpm))
		for _, want := range []string{"\xed\xab\xee\xdb", "/usr/lib64/engines-3/", "/usr/lib64/pkcs11/", "/etc/p11accel/", "useradd --system"} {
			if !bytes.Contains(content, []byte(want)) {
				t.Errorf("the rpm lacks %q", want)
			}
		}
	})

	t.Run("tarball", func(t *testing.T) {
		dir := t.TempDir()
		run(t, dir, "tar", "--strip-components=1", "-xzf", tarball)
		prefix := dir + "/opt/a&b"
		mustHold(t, run(t, dir, "PREFIX="+prefix, "./install.sh"), "OPENSSL_ENGINES="+prefix+"/lib/engines-3")
		mustHold(t, read(t, prefix+"/lib/systemd/system/p11accel.service"), prefix+"/bin/p11accel serve --config "+prefix+"/etc/p11accel/p11accel.yaml")
		linksResolve(t, prefix+"/share/doc/p11accel")
		mainJob(t, prefix, prefix+"/lib", prefix+"/etc")
	})
}

const clientProgram = `package main

import (
	"fmt"

	"github.com/p11accel/p11accel/engine/op"
	_ "github.com/p11accel/p11accel/ipc/client"
)

func main() { fmt.Print(op.RSA) }
`

func TestInstallFromAFreshClone(t *testing.T) {
	t.Parallel()
	checkout, err := daemontest.Root()
	check(t, err)
	dir := t.TempDir()
	// The checkout may be another user's.
	check(t, os.WriteFile(dir+"/gitconfig", []byte("[safe]\ndirectory = *\n"), 0o644))
	run(t, dir, "GIT_CONFIG_GLOBAL="+dir+"/gitconfig", "git", "clone", "--quiet", "--shared", checkout, "clone")
	clone, root := dir+"/clone", dir+"/root"

	run(t, clone, "make", "-s", "-j2", "install", "DESTDIR="+root)
	config := root + "/etc/p11accel/p11accel.yaml"
	edited := read(t, config) + "policy: balanced\n"
	check(t, os.WriteFile(config, []byte(edited), 0o644))
	run(t, clone, "make", "-s", "install", "DESTDIR="+root)
	if read(t, config) != edited {
		t.Error("a second install replaced the configuration")
	}
	if changes := run(t, clone, "git", "status", "--porcelain"); changes != "" {
		t.Errorf("building changed the checkout:\n%s", changes)
	}

	program := dir + "/program"
	check(t, os.Mkdir(program, 0o755))
	check(t, os.WriteFile(program+"/main.go", []byte(clientProgram), 0o644))
	run(t, program, "go", "mod", "init", "example.com/program")
	run(t, program, "go", "work", "init", ".", clone)
	mustHold(t, run(t, program, "CGO_ENABLED=0", "go", "run", "."), "RSA")

	check(t, os.RemoveAll(clone))
	mainJob(t, root+"/usr/local", root+systemLib(t), root+"/etc")
}
