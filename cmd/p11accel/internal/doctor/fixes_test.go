package doctor_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func TestTheFixForAKeyWorksAsItIsPrinted(t *testing.T) {
	d := daemontest.New(t, daemontest.Options{Config: "log: {key_use: all}"})
	path := func(name string) string { return filepath.Join(d.Dir, name) }
	read := func(name string) string { return string(must(os.ReadFile(path(name)))) }
	write := func(name, text string) { must(0, os.WriteFile(path(name), []byte(text), 0o644)) }
	write("openssl.cnf", must(proxytest.OpenSSLConf("openssl-provider.cnf", must(daemontest.Libs()), d.Socket)))
	must(proxytest.NewIdentity(d.Dir, "www", proxytest.P256))
	d.MustRun(t, "key", "import", "www", "www.key", "--certificate", "www.crt")
	d.MustRun(t, "key", "ref", "www", "-o", "whole", "--chain")
	whole := read("whole")
	start := strings.Index(whole, "-----BEGIN P11ACCEL")
	certificate, reference := whole[:start], whole[start:]
	cut := reference[:len(reference)/2] + "\n"
	damaged := map[string]string{
		"cut.pem": certificate + cut, "first.pem": cut + certificate, "garbled.pem": certificate + reference[:40] + "!" + reference[41:],
		"empty.pem": "", "bare.pem": reference, "gone.pem": "",
	}
	config := "frontend f\n"
	for name, text := range damaged {
		d.MustRun(t, "key", "ref", "www", "-o", name, "--chain")
		write(name, text)
		config += " bind :1 ssl crt " + path(name) + "\n"
	}
	must(0, os.Remove(path("gone.pem")))
	write("apart.crt", certificate)
	d.MustRun(t, "key", "ref", "www", "-o", "apart.crt.key")
	must(0, os.Remove(path("apart.crt.key")))
	write("haproxy.cfg", config+" bind :1 ssl crt "+path("apart.crt")+"\n")
	mend := func(want int) {
		t.Helper()
		got := failures(t, d, "haproxy.cfg")
		for _, line := range got {
			_, fix, found := strings.Cut(line, "=> run `p11accel ")
			if !found || len(got) != want {
				t.Fatal(strings.Join(got, "\n"))
			}
			fix, _, _ = strings.Cut(fix, "`")
			d.MustRun(t, strings.Fields(fix)...)
		}
		if expect(t, failures(t, d, "haproxy.cfg")); len(got) == 0 {
			t.Fatal("doctor found nothing")
		}
	}
	mend(len(damaged) + 1)
	if r := d.Run("doctor", "haproxy.cfg"); strings.Count(r.Stdout, "only the provider reads") != 1 {
		t.Errorf("without the provider, one failure should speak for every reference:\n%s", r.Stdout)
	}
	for name := range damaged {
		if text := read(name); text != whole && text != reference+certificate {
			t.Errorf("%s is now\n%s", name, text)
		}
	}

	write("haproxy.cfg", "frontend f\n bind :1 ssl crt "+path("whole")+"\n")
	d.MustRun(t, "key", "set", "www", "--rate", "1/d")
	failures(t, d, "haproxy.cfg") // which spends the allowance
	mend(1)

	if log := d.Log(); !strings.Contains(log, "process=p11accel-trial") {
		t.Errorf("the log does not say whose the trials were:\n%s", log)
	}

	// A private key after a damaged reference is not a thing to write over.
	write("cut.pem", cut+read("www.key"))
	if r := d.Run("key", "ref", "www", "-o", "cut.pem"); r.Code != 1 || read("cut.pem") != cut+read("www.key") {
		t.Errorf("it exits %d, and leaves\n%s", r.Code, read("cut.pem"))
	}
}

func TestAProblemThatBringsItsCommandHasThatAsItsFix(t *testing.T) {
	d := daemontest.New(t, daemontest.Options{})
	id := must(proxytest.NewIdentity(d.Dir, "www", proxytest.P256))
	must(0, os.Chmod(id.KeyFile, 0o644))
	must(0, d.WriteFile("other.yaml", []byte("keys: [{name: www, file: www.key}]")))
	if r := d.Run("doctor", "--config", "other.yaml"); !regexp.MustCompile("other.yaml:1\\)\n +fix: run `.*chmod o-r ").MatchString(r.Stdout) {
		t.Error(r.Stdout, r.Stderr)
	}
}
