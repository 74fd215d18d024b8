package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/kstat"
)

const examples = "../../../../configs/"

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func example(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(examples + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func (e *exam) faults() (text string) {
	for _, f := range e.findings {
		if f.Status == Failure || f.Status == Warning {
			text += fmt.Sprintf("%s %s: %s => %s\n", f.Status, f.Check, f.Message, f.Fix)
		}
	}
	return text
}

// examine checks an example after replacing some text in it.
func examine(t *testing.T, snippet, old, with string) string {
	dir := t.TempDir()
	e := &exam{ctx: t.Context(), socket: "/s", openssl: openssl{engines: dir + "/engines-3", modules: dir + "/ossl-modules"}}
	write(t, e.openssl.engines+"/"+libraryFile, "")
	write(t, e.openssl.modules+"/"+libraryFile, "")
	write(t, dir+"/conf.d/late.conf", "ssl_engine\n  p11accel; # included")
	place := func(name, text string) string {
		text = regexp.MustCompile(`(?mi)^ *(user|setuid) .*$`).ReplaceAllString(text, "")
		return write(t, filepath.Join(dir, name), strings.ReplaceAll(text, "/usr/local/lib", dir))
	}
	if strings.Contains(snippet, "provider") && !strings.HasPrefix(snippet, "haproxy") {
		e.openssl.conf = place("in-force.cnf", example(t, "proxies/openssl-provider.cnf"))
	}
	if snippet == "haproxy-engine.cfg" {
		e.openssl.conf = place("in-force.cnf", example(t, "proxies/openssl-engine.cnf"))
	}
	text := example(t, "proxies/"+snippet)
	if !strings.Contains(text, old) {
		t.Fatalf("%s has no %q", snippet, old)
	}
	e.checkProxy(place("proxy.conf", strings.ReplaceAll(text, old, with)))
	return e.faults()
}

func TestTheExamplesPass(t *testing.T) {
	paths, _ := filepath.Glob(examples + "proxies/*-*.c*")
	if len(paths) < 10 {
		t.Fatal("the examples have moved:", paths)
	}
	for _, path := range paths {
		name := filepath.Base(path)
		for _, newline := range []string{"\n", "\r\n"} {
			faults := examine(t, name, "\n", newline)
			if want := strings.Count(name, "chroot"); strings.Count(faults, "failure ") != want || strings.Count(faults, "no socket inside the chroot") != want {
				t.Errorf("%s:\n%s", name, faults)
			}
		}
	}
}

func TestSilentFailuresAreFound(t *testing.T) {
	t.Setenv("OPENSSL_CONF", "set")
	for _, c := range []struct{ snippet, old, new, want string }{
		{"nginx-engine.conf", "ssl_engine p11accel;", "http {} include conf.d/*.conf;", "late.conf:1: ssl_engine stands after `http {}`"},
		{"nginx-engine.conf", "ssl_engine p11accel;", "# ssl_engine p11accel;", "nothing turns offload on"},
		{"nginx-engine.conf", "ssl_engine p11accel;", "ssl_engine pkcs11;", `the ENGINE is "pkcs11"`},
		{"nginx-engine-named.conf", "ssl_engine p11accel;", "", "needs ssl_engine too"},
		{"nginx-provider.conf", "env OPENSSL_CONF;", "", "add `env OPENSSL_CONF;`"},
		{"stunnel-engine.conf", "\nengineDefault", "\n;engineDefault", "without engineDefault"},
		{"apache-engine.conf", "SSLCryptoDevice p11accel", "SSLCryptoDevice builtin", "add `SSLCryptoDevice p11accel`"},
		{"haproxy-provider.cfg", "ssl-propquery", "#", "no property query"},
		{"haproxy-provider.cfg", "ssl-provider default", "", "default provider off"},
		{"haproxy-provider.cfg", "ssl-provider p11accel", "ssl-engine p11accel", "built without ssl-engine"},
		{"haproxy-provider.cfg", "ssl-mode-async", "", "add `ssl-mode-async`"},
		{"haproxy-provider.cfg", "maxconn 400", "maxconn 50", "descriptors"},
		{"haproxy-provider.cfg", "/ossl-modules", "/elsewhere", "elsewhere/p11accel.so is missing"},
		{"openssl-provider.cnf", "?p11accel.offload=yes", "?offload=yes", "with its dot"},
		{"openssl-provider.cnf", "?p11accel.offload=yes", "p11accel.offload=yes", "without its ?"},
		{"openssl-provider.cnf", "?p11accel.offload=yes", "?provider=p11accel", "such as stunnel"},
		{"openssl-provider.cnf", "alg_section = algorithms", "", "no property query"},
		{"openssl-provider.cnf", "/ossl-modules", "/elsewhere", "is missing, and some programs start without it"},
		{"openssl-provider.cnf", "openssl_conf = init", "[late]\nopenssl_conf = init", "never reads"},
		{"openssl-provider.cnf", ".so\nactivate = 1", ".so", "not activated"},
	} {
		if faults := examine(t, c.snippet, c.old, c.new); !strings.Contains(faults, c.want) {
			t.Errorf("%s with %q: want %q, got:\n%s", c.snippet, c.new, c.want, faults)
		}
	}
}

func TestEachMissingDropInIsNamed(t *testing.T) {
	e := &exam{unitRoot: t.TempDir(), cfg: &config.Config{Providers: []config.Provider{{
		Name: "card0", Type: config.TypePKCS11, User: "vendor", PINFile: "/run/credentials/p11accel.service/card0.pin",
		Counters: []kstat.Spec{{Profile: "qat"}, {Profile: "ncp", Command: []string{"ssh", "t2"}}},
	}}}}
	write(t, e.unitRoot+"/usr/lib/systemd/system/"+unitName, example(t, "systemd/"+unitName))
	for _, name := range []string{"network", "devices", "worker-user", "credentials", "counters"} {
		for _, installed := range []bool{false, true} {
			if installed {
				write(t, e.unitRoot+dropInFolder+"/"+name+".conf", example(t, "systemd/drop-ins/"+name+".conf"))
			}
			e.findings = nil
			if e.checkSandbox(); strings.Contains(e.faults(), name+".conf") == installed {
				t.Errorf("with %s installed %v:\n%s", name, installed, e.faults())
			}
		}
	}
}

func TestEachOfTheDaemonsWarningsIsGivenOnce(t *testing.T) {
	e := &exam{inSoftware: map[string]bool{}, status: &control.DaemonStatus{
		Providers: []control.ProviderStatus{{Name: "card", State: control.Up, Warnings: []string{"it is slow"}}},
		Warnings:  []string{"provider card: it is slow", "a key was left behind"},
	}}
	e.checkProviders()
	e.checkDaemonWarnings()
	if got, want := e.faults(), "warning providers: card: it is slow => run `p11accel engine -v card`, which shows what it offers and why\n"+
		"warning daemon: a key was left behind => run `journalctl -u p11accel` for the daemon's account of it\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestARefusedSignatureIsNotBlamedOnTheModule(t *testing.T) {
	e := &exam{status: &control.DaemonStatus{RequireHardware: true}}
	if fix := e.signingFix("www"); !strings.Contains(fix, "verify --key www") || strings.Contains(fix, "reinstall") {
		t.Errorf("the fix is %q", fix)
	}
}

func TestDraftKeepsWhereATPMsTokenWasFound(t *testing.T) {
	t.Setenv("TPM2_PKCS11_STORE", "/var/tpm")
	t.Setenv("TPM2_PKCS11_TCTI", "device:/dev/tpmrm0")
	t.Setenv("TPM2_PKCS11_BACKEND", "")
	const env = `env: ["TPM2_PKCS11_STORE=/var/tpm", "TPM2_PKCS11_TCTI=device:/dev/tpmrm0"]`
	for module, want := range map[string]bool{"/lib/libtpm2_pkcs11.so.1": true, "/lib/libvendor.so": false} {
		var entry strings.Builder
		candidate{name: "a", module: module}.write(&entry)
		if strings.Contains(entry.String(), env) != want {
			t.Errorf("%s has the entry\n%s", module, &entry)
		}
	}
}
