package doctor_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/doctor"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// failures runs doctor, and returns a line for each failure with its fix.
func failures(t *testing.T, d *daemontest.Daemon, args ...string) (lines []string) {
	t.Helper()
	cmd := d.Command(append([]string{"doctor", "--json"}, args...)...)
	cmd.Env = append(cmd.Env, "OPENSSL_CONF="+d.Dir+"/openssl.cnf", "OPENSSL_ENGINES="+must(daemontest.Libs())+"/engines-3")
	r := daemontest.Run(cmd)
	var findings []doctor.Finding
	if err := json.Unmarshal([]byte(r.Stdout), &findings); err != nil {
		t.Fatal(err, r.Stderr)
	}
	for _, f := range findings {
		if (f.Status == doctor.Failure || f.Status == doctor.Warning) && f.Fix == "" {
			t.Errorf("there is no fix for %+v", f)
		}
		if f.Status == doctor.Failure {
			lines = append(lines, strings.ReplaceAll(f.Check+": "+f.Message+" => "+f.Fix, d.Dir+"/", ""))
		}
	}
	return lines
}

func expect(t *testing.T, got []string, patterns ...string) {
	t.Helper()
	for i, pattern := range patterns {
		if len(got) != len(patterns) || !regexp.MustCompile(pattern).MatchString(got[i]) {
			t.Fatalf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(patterns, "\n"))
		}
	}
	if len(patterns) == 0 && len(got) > 0 {
		t.Fatal(got)
	}
}

func TestEachKeyIsTriedAsTheProxyWillUseIt(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can sign as another user")
	}
	d := daemontest.New(t, daemontest.Options{})
	write := func(name, text string) {
		must(0, os.WriteFile(filepath.Join(d.Dir, name), []byte(strings.ReplaceAll(text, "@", d.Dir+"/")), 0o644))
	}
	write("openssl.cnf", must(proxytest.OpenSSLConf("openssl-provider.cnf", must(daemontest.Libs()), d.Socket)))
	for name, allow := range map[string]string{"good": "--allow-group=daemon", "closed": "--allow-user=nobody"} {
		must(proxytest.NewIdentity(d.Dir, name, proxytest.P256))
		d.MustRun(t, "key", "import", name, name+".key", allow)
		d.MustRun(t, "key", "ref", name, "-o", name+".ref")
		write(name+".pem", string(must(os.ReadFile(d.Dir+"/"+name+".crt")))+string(must(os.ReadFile(d.Dir+"/"+name+".ref"))))
	}
	var servers string
	for _, pair := range []string{"good good.ref", "good engine:p11accel:good", "good store:p11accel:good", "good good.key",
		"closed good.ref", "closed engine:p11accel:good", "closed store:p11accel:good", "closed good.key",
		"closed closed.ref", "closed closed.ref", "good absent.key", "absent good.ref"} {
		certificate, key, _ := strings.Cut(pair, " ")
		servers += fmt.Sprintf("server { ssl_certificate %s.crt; ssl_certificate_key %s; }\n", certificate, key)
	}
	write("nginx.conf", "ssl_engine p11accel; user daemon; http { "+servers+"}")
	write("haproxy.cfg", "global\n user daemon\n group daemon\nfrontend f\n bind :1 ssl crt @good.pem crt @closed.pem\n")
	write("apache.conf", "User daemon\nSSLCertificateFile good.pem\nSSLCertificateFile closed.pem\n")
	// Unlike nginx, stunnel has only the group that it is given.
	write("stunnel.conf", "setuid = daemon\nsetgid = nogroup\n[a]\ncert = @good.pem\n")

	const denied = `user daemon cannot sign with key "closed" .* => run .p11accel key set closed --allow-user nobody,daemon.$`
	got := failures(t, d, "nginx.conf", "haproxy.cfg", "apache.conf", "stunnel.conf")
	expect(t, got,
		`^nginx: nginx.conf:5: the certificate closed.crt is for another key than key "good" \(good.ref\)`,
		`^nginx: nginx.conf:6: the certificate closed.crt is for another key`,
		`^nginx: nginx.conf:7: the certificate closed.crt is for another key`,
		`^nginx: nginx.conf:8: the certificate closed.crt is for another key than good.key`,
		`^nginx: nginx.conf:9: `+denied,
		`^nginx: nginx.conf:11: absent.key does not load: .*no such file`,
		`^nginx: nginx.conf:12: the certificate absent.crt does not load`,
		`^haproxy: haproxy.cfg:5: `+denied, `^apache: apache.conf:3: `+denied,
		`^stunnel: stunnel.conf:4: user daemon cannot sign with key "good"`)

	_, fix, _ := strings.Cut(got[4], "=> run `p11accel ")
	d.MustRun(t, strings.Fields(strings.TrimSuffix(fix, "`"))...)
	expect(t, failures(t, d, "haproxy.cfg", "apache.conf"))
}

func TestARunningProxyIsJudgedByItsOwnEnvironment(t *testing.T) {
	d := daemontest.New(t, daemontest.Options{})
	lib := must(daemontest.Libs())
	must(0, d.WriteFile("openssl.cnf", []byte(must(proxytest.OpenSSLConf("openssl-provider.cnf", lib, d.Socket)))))
	id := must(proxytest.NewIdentity(d.Dir, "www", proxytest.P256))
	// Apache's environment can be read. nginx writes over its own, but shows what it has loaded.
	for snippet, want := range map[string]string{"apache-provider.conf": "nothing turns offload on => run .p11accel setup apache", "nginx-provider.conf": "was started without p11accel's library"} {
		p := must(proxytest.Start(t.Context(), proxytest.Options{Snippet: snippet, Identity: id, Lib: lib, Socket: d.Socket}))
		got := failures(t, d, p.ConfigFile)
		must(0, p.Stop())
		expect(t, got, want)
	}
}

func TestABadKeyIsReportedOnce(t *testing.T) {
	d := daemontest.New(t, daemontest.Options{
		Config: "keys: [{name: bad, file: bad.key}, {name: gone, file: gone.key}]", Files: map[string][]byte{"bad.key": []byte("junk")},
	})
	expect(t, failures(t, d), `^configuration: keys\[0\].file: bad.key`, `^configuration: keys\[1\].file: gone.key`)
}
