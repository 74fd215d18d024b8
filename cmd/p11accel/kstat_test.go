package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func TestKstat(t *testing.T) {
	t.Parallel()
	token := hsmtest.SoftHSM(t, "web")
	d := daemontest.New(t, daemontest.Options{
		Config: "providers:\n  - {name: cpu, type: cpu}\n" + tokenEntry("t2", token, "profile: [ncp, n2cp], counters: {path: counters}"),
		Env:    []string{token.Env()},
		Files: map[string][]byte{"counters": []byte(
			"ncp:0:ncp0:class\tmisc\nncp:0:ncp0:rsaprivate\t18446744073709551615\nncp:0:ncp0:status\ton: \x1b[0m\nn2cp:0:n2cp0:aes\t7\n")},
	})
	if err := signWithNewKey(t, d, 2048, 3); err != nil {
		t.Fatal(err)
	}
	const (
		ours   = "p11accel:0:cpu:rsaprivate\t3\n"
		idle   = "p11accel:0:t2:rsaprivate\t0\n"
		theirs = "ncp:0:ncp0:rsaprivate\t18446744073709551615\n"
		aes    = "n2cp:0:n2cp0:aes\t7\n"
	)
	for _, c := range []struct {
		args   string
		code   int
		stdout string
	}{
		{"-n ncp0 -s rsaprivate", 0, "module: ncp                             instance: 0\nname:   ncp0                            class:    misc\n" +
			"\trsaprivate                      18446744073709551615\n\n"},
		{"-p :::rsaprivate", 0, theirs + ours + idle},
		{"-p -c bridge -s rsapri*", 0, ours + idle},
		{"-p -c device", 0, aes},
		{"-p -m /^n/ -i 0 -s /^(aes|rsaprivate)$/", 0, aes + theirs},
		{"-p p11accel:0:cpu:rsaprivate n2cp ::cpu:rsaprivate", 0, aes + ours},
		{"-p ncp:::status", 0, "ncp:0:ncp0:status\ton: ?[0m\n"},
		{"-p n2cp 1 2", 0, aes + "\n" + aes},
		{"--json ncp:::/^[rs]/", 0, `[{"module":"ncp","instance":0,"name":"ncp0","class":"misc","statistic":"rsaprivate","value":18446744073709551615},` +
			`{"module":"ncp","instance":0,"name":"ncp0","class":"misc","statistic":"status","value":"on: ?[0m"}]` + "\n"},
		{"-l :::rsaprivate", 0, "ncp:0:ncp0:rsaprivate\np11accel:0:cpu:rsaprivate\np11accel:0:t2:rsaprivate\n"},
		{"-pCl n2cp", 0, "n2cp:0:n2cp0:aes\n"},
		{"-C n2cp", 0, "n2cp:0:n2cp0:aes:7\n"},
		{"-jp n2cp", 0, "[\n\t{\n\t\t\"module\": \"n2cp\",\n\t\t\"instance\": 0,\n\t\t\"name\": \"n2cp0\",\n\t\t\"class\": \"device\",\n" +
			"\t\t\"type\": 1,\n\t\t\"snaptime\": 0,\n\t\t\"data\": {\n\t\t\t\"aes\": 7\n\t\t}\n\t}\n]\n"},
		{"-j absent", 1, "[]\n"},
		{"-q n2cp", 0, ""},
		{"-q absent", 1, ""},
		{"-qp", 2, ""},
		{"-qC", 2, ""},
		{"-ql", 2, ""},
		{"-qj", 2, ""},
		{"-T x", 2, ""},
		{"--json -T u", 2, ""},
		{"-n absent", 1, ""},
		{"--json absent", 1, "[]\n"},
		{"-m ncp ncp:::", 2, ""},
		{"a:b:c:d:e", 2, ""},
		{"-s /(/", 2, ""},
		{"ncp 0", 2, ""},
		{"ncp 0.5", 2, ""},
		{"1 ncp", 2, ""},
		{"1 1 1", 2, ""},
		{"-x", 2, ""},
	} {
		r := d.Run(append([]string{"kstat"}, strings.Fields(c.args)...)...)
		if r.Code != c.code || r.Stdout != c.stdout || (r.Stderr != "") != (c.code == 2) {
			t.Errorf("kstat %s: exit %d\n%q\n%s\nwant exit %d\n%q", c.args, r.Code, r.Stdout, r.Stderr, c.code, c.stdout)
		}
	}

	for flags, want := range map[string]string{
		"-pTu n2cp 1 2":             `^\d{10}\n` + aes + `\n\d{10}\n` + aes + `$`,
		"-p -T d n2cp":              `^\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \S+ \d{4}\n` + aes + `$`,
		"-j p11accel::cpu:rsapriv*": `"snaptime": \d{10}[.\d]*,\s+"data": {\s+"rsaprivate": 3\s+}`,
	} {
		if got := d.MustRun(t, append([]string{"kstat"}, strings.Fields(flags)...)...); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("kstat %s printed %q", flags, got)
		}
	}

	// A device that cannot be read is named, and takes nothing else with it.
	if err := d.WriteFile("counters", []byte("garbage")); err != nil {
		t.Fatal(err)
	}
	for args, code := range map[string]int{"ncp": 3, ":::rsaprivate": 0, "p11accel": 0} {
		r := d.Run("kstat", "-p", args)
		if r.Code != code || strings.Contains(r.Stderr, "provider t2") == (args == "p11accel") {
			t.Errorf("kstat -p %s: exit %d, want %d; %s", args, r.Code, code, r.Stderr)
		}
	}
}

func TestKstatLabelsTheSimulatedCard(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "ncp")
	d := daemontest.New(t, daemontest.Options{Config: "providers:\n" + ncpEntry(card)})
	if got, want := d.MustRun(t, "kstat", "-p", "-s", "simulated"), "ncp:0:ncp0:simulated\t1\np11accel:0:card:simulated\t1\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	wantText(t, d.MustRun(t, "kstat", "--json", "ncp:::rsaprivate"), `"simulated":true`)
	wantText(t, d.MustRun(t, "kstat", "-j", "ncp:::rsaprivate"), `"simulated": true`)
}
