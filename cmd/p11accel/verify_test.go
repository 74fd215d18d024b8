package main

import (
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/link"
	"github.com/p11accel/p11accel/kstat"
)

// A verifyRow has the fields that `verify --json` promises, spelt out afresh so
// that renaming one fails a test.
type verifyRow struct {
	Provider   string  `json:"provider"`
	Algorithm  string  `json:"algorithm"`
	Operations uint64  `json:"operations"`
	Counter    string  `json:"counter"`
	Before     *uint64 `json:"before"`
	After      *uint64 `json:"after"`
	Verdict    string  `json:"verdict"`
	Reason     string  `json:"reason"`
	Simulated  bool    `json:"simulated"`
}

// verifyRows runs `verify --json`. A machine too busy to time bursts rightly
// gets unknown, and that answer alone is asked for again.
func verifyRows(t *testing.T, d *daemontest.Daemon, args ...string) (rows []verifyRow, code int) {
	t.Helper()
	for range 4 {
		r := d.Run(append([]string{"verify", "--json"}, args...)...)
		rows = nil
		if err := json.Unmarshal([]byte(r.Stdout), &rows); err != nil {
			t.Fatalf("verify %v: %v\n%s%s", args, err, r.Stdout, r.Stderr)
		}
		code = r.Code
		if !slices.ContainsFunc(rows, func(r verifyRow) bool { return strings.Contains(r.Reason, "less busy") }) {
			break
		}
	}
	return rows, code
}

// wantVerdicts checks the exit code, and each row against "algorithm verdict".
func wantVerdicts(t *testing.T, d *daemontest.Daemon, args string, wantCode int, want ...string) []verifyRow {
	t.Helper()
	rows, code := verifyRows(t, d, strings.Fields(args)...)
	var got []string
	for _, r := range rows {
		got = append(got, r.Algorithm+" "+r.Verdict)
	}
	if code != wantCode || !slices.Equal(got, want) {
		t.Fatalf("verify %s: exit %d with %+v\nwant exit %d with %v\n%s", args, code, rows, wantCode, want, d.Log())
	}
	return rows
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// tokenEntry is a provider for a configuration's list. extra holds further settings.
func tokenEntry(name string, token *hsmtest.Token, extra string) string {
	return fmt.Sprintf("  - {name: %s, type: pkcs11, module: %q, token: %q, pin_file: %q, %s}\n", name, token.Module, token.Label, token.PINFile, extra)
}

func ncpEntry(card *hsmtest.TestCard) string {
	return tokenEntry("card", card.Token, fmt.Sprintf("profile: ncp, counters: {path: %q}", card.CounterPath("ncp")))
}

func flowList(words []string) string {
	list, _ := json.Marshal(words)
	return string(list)
}

// signWithNewKey sends n signatures as a library with a transparent key does.
func signWithNewKey(t *testing.T, d *daemontest.Daemon, bits, n int) error {
	t.Helper()
	key, err := audit.ProbeKey(t.Context(), provider.KeySpec{Type: op.KeyRSA, Bits: bits})
	if err != nil {
		t.Fatal(err)
	}
	l, err := link.Dial(t.Context(), d.Socket, "test")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	var handle ipc.Handle
	err = l.Call(t.Context(), &ipc.LoadKey{Key: key}, &handle)
	for ; n > 0 && err == nil; n-- {
		request := op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPKCS1, Hash: crypto.SHA256, Input: make([]byte, 32)}
		err = l.Call(t.Context(), &ipc.Operate{Key: handle.Value, Request: request}, new(ipc.Output))
	}
	return err
}

func TestVerifyCallsKnownSoftwareSoftware(t *testing.T) {
	t.Parallel()
	token := hsmtest.SoftHSM(t, "web")
	d := daemontest.New(t, daemontest.Options{
		Config: "legacy: true\nproviders:\n" + tokenEntry("soft", token, "") + "  - {name: cpu, type: cpu}\n",
		Env:    []string{token.Env()},
	})
	for i, r := range wantVerdicts(t, d, "rsa2048", 1, "rsa2048 software", "rsa2048 software") {
		provider := []string{"soft", "cpu"}[i]
		if r.Provider != provider || r.Counter != "p11accel:0:"+provider+":rsaprivate" || r.Simulated ||
			r.Operations == 0 || *r.Before != 0 || *r.After != r.Operations || d.MustTally(t, provider, "rsaprivate") != r.Operations {
			t.Errorf("row %d is %+v", i, r)
		}
	}

	// Every algorithm that a provider offers has a probe that works on it.
	rows, _ := verifyRows(t, d, "all", "rsa2048-public", "ecdsap256-public")
	dsa, _ := verifyRows(t, d, "--provider", "soft", "dsa1024-public")
	rows = append(rows, dsa...)
	for _, r := range rows {
		if r.Verdict != "software" {
			t.Errorf("%s on %s is %s: %s", r.Algorithm, r.Provider, r.Verdict, r.Reason)
		}
	}
	if len(rows) < len(op.Algorithms()) {
		t.Errorf("only %d rows", len(rows))
	}
}

func TestVerifyUsage(t *testing.T) {
	t.Parallel()
	d := daemontest.New(t, daemontest.Options{})
	for args, want := range map[string]string{
		"rsa20x48":                 `unknown algorithm "rsa20x48"`,
		"--provider nope":          `no provider "nope"`,
		"--":                       "give a command",
		"-- no-such-program":       "cannot run the command",
		"--socket /nowhere/socket": "/nowhere/socket",
	} {
		r := d.Run(append([]string{"verify"}, strings.Fields(args)...)...)
		if wantText(t, r.Stderr, want); r.Code != 2 || r.Stdout != "" {
			t.Errorf("verify %s: exit %d, printing %q", args, r.Code, r.Stdout)
		}
	}
}

func TestVerifyFindsASilentFallback(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "ncp")
	card.Set(hsmtest.MaxRSABits, 2048)
	card.Set(hsmtest.Instances, 2)
	d := daemontest.New(t, daemontest.Options{Config: "providers:\n" + ncpEntry(card)})
	rows := wantVerdicts(t, d, "rsa2048 rsa4096", 1, "rsa2048 hardware", "rsa4096 software")
	if r := rows[0]; *r.After-*r.Before != r.Operations || !r.Simulated || !strings.Contains(r.Reason, "simulated") {
		t.Errorf("rsa2048: %+v", r)
	}
	if r := rows[1]; *r.After != *r.Before || r.Operations == 0 {
		t.Errorf("rsa4096: %+v", r)
	}
	wantText(t, d.MustRun(t, "engine", "-v"), "rsa2048: hardware", "rsa4096: software")
	wantText(t, wantVerdicts(t, d, "aes-128-cbc", 3, "aes-128-cbc unknown")[0].Reason, "n2cp")

	card.Set(hsmtest.HideCounters, 1)
	r := wantVerdicts(t, d, "rsa2048", 3, "rsa2048 unknown")[0]
	if wantText(t, r.Reason, "no such file"); r.Before != nil || r.After != nil {
		t.Errorf("a missing counter has a value: %+v", r)
	}
	if err := signWithNewKey(t, d, 2048, 1); err != nil {
		t.Errorf("a missing counter stopped offload: %v", err)
	}
}

func TestVerifyWithEachProfile(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ format, settings, algorithm string }{
		{"n2cp", "profile: n2cp", "aes-128-cbc"},
		{"n2cp", "profile: n2cp", "hmac-sha1"},
		{"nitrox", "profile: nitrox", "aes-128-cbc"},
		{"nitrox-sdk", "profile: nitrox-sdk", "aes-256-gcm"},
		{"qat", "profile: qat", "ecdsap256"},
		{"qat-intel", "profile: qat", "aes-128-ctr"},
		{"ccp", "profile: ccp", "sha1"},
		{"zcrypt", "profile: zcrypt", "rsa2048-public"},
		{"kcf", "profile: kcf", "rsa2048-public"},
		{"nshield", "profile: nshield", "sha256"},
		{"interrupts", "profile: interrupts", "rsa1024"},
		{"custom", "profile: custom, format: labels, map: {ciphers: aes}", "aes-192-cbc"},
	} {
		t.Run(c.format+"-"+c.algorithm, func(t *testing.T) {
			t.Parallel()
			card := hsmtest.Simulated(t, "web", c.format)
			card.Set(hsmtest.MinBytes, 512)
			card.Set(hsmtest.Instances, 2)
			counters := fmt.Sprintf("counters: [{%s, path: %q}]", c.settings, card.CounterPath(c.format))
			d := daemontest.New(t, daemontest.Options{Config: "providers:\n" + tokenEntry("card", card.Token, counters)})
			wantVerdicts(t, d, c.algorithm, 0, c.algorithm+" hardware")
			if strings.HasPrefix(c.format, "nitrox") {
				wantText(t, wantVerdicts(t, d, "rsa2048", 3, "rsa2048 unknown")[0].Reason, "Nitrox has no public RSA")
			}
		})
	}
}

func TestVerifyOnATokenThatRefusesImport(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "qat")
	for _, s := range []hsmtest.Switch{hsmtest.NoPlainImport, hsmtest.NoImport, hsmtest.NoRawRSA, hsmtest.NoPSS} {
		card.Set(s, 1)
	}
	card.Set(hsmtest.Jobs, 3)
	counters := "profile: qat, counters: {command: " + flowList(card.CounterCommand("qat")) + "}"
	d := daemontest.New(t, daemontest.Options{Config: "providers:\n" + tokenEntry("card", card.Token, counters)})
	rows := wantVerdicts(t, d, "rsa2048 aes-128-cbc", 0, "rsa2048 hardware", "aes-128-cbc hardware")
	wantText(t, rows[0].Reason, "3 jobs")
	if err := d.Await(t.Context(), func() bool { return card.Get(hsmtest.SessionObjects) == 0 }); err != nil {
		t.Errorf("session objects were left behind: %v", err)
	}
	if n, err := card.StoredObjects(); n != 0 || err != nil {
		t.Errorf("%d token objects were left behind, %v", n, err)
	}
}

// The example for a T2 runs as shipped, but for fewer workers, a stand-in for ssh, and the card
// in the place of Solaris's module and kstat.
func TestRemoteExample(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "Sun Metaslot", "ncp", "n2cp")
	card.Set(hsmtest.MaxRSABits, 1024)
	clients, _ := filepath.Glob("/usr/lib/*/pkcs11/p11-kit-client.so")
	example, err := os.ReadFile("../../configs/devices/ncp.yaml")
	if err != nil || len(clients) == 0 {
		t.Fatalf("this test needs the example and Debian's p11-kit-modules: %v", err)
	}
	ssh := filepath.Join(t.TempDir(), "ssh")
	script := fmt.Sprintf(`kstat() { cat %q %q; }; while [ "$1" != t2 ]; do shift; done; shift; "$@"`, card.CounterPath("ncp"), card.CounterPath("n2cp"))
	if err := os.WriteFile(ssh, []byte(script), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg := strings.NewReplacer(
		"/usr/lib/x86_64-linux-gnu/pkcs11/p11-kit-client.so", clients[0], "/usr/lib/64/libpkcs11.so.1", card.Module,
		"|ssh ", "|/bin/sh "+ssh+" ", "- ssh\n", "- /bin/sh\n        - "+ssh+"\n", "t2.pin", card.PINFile, "workers: 8", "workers: 2",
	).Replace(string(example))
	if strings.Count(cfg, ssh) != 2 {
		t.Fatalf("the example would run the real ssh:\n%s", cfg)
	}
	d := daemontest.New(t, daemontest.Options{Config: cfg})
	if err := d.Await(t.Context(), func() bool { return strings.Contains(d.Log(), "another worker is up") }); err != nil {
		t.Fatal(err)
	}
	wantVerdicts(t, d, "--provider t2 rsa1024 rsa2048 sha256", 1, "rsa1024 hardware", "rsa2048 software", "sha256 hardware")
}

func TestNitroxExampleLoads(t *testing.T) {
	cfg, err := config.Load("../../configs/devices/nitrox.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if got := cfg.Providers[0].Counters[0].Profile; got != "nitrox-sdk" {
		t.Errorf("the profile is %s, whose driver no vendor's module can reach", got)
	}
	rule, err := os.ReadFile("../../configs/devices/nitrox.sudoers")
	if err != nil {
		t.Fatal(err)
	}
	wantText(t, string(rule), "NOPASSWD: /usr/bin/cat "+kstat.Spec{Profile: "nitrox"}.File()+"\n")
}

func TestVerifyAroundOpenSSL(t *testing.T) {
	t.Parallel()
	libs, err := daemontest.Libs()
	if err != nil {
		t.Fatal(err)
	}
	card := hsmtest.Simulated(t, "web", "ncp")
	d := daemontest.New(t, daemontest.Options{
		Config: "providers:\n" + ncpEntry(card),
		Env:    []string{"OPENSSL_ENGINES=" + filepath.Join(libs, "engines-3")},
	})
	const speed = "-- openssl speed -elapsed -seconds 1 -engine %s rsa1024"
	r := wantVerdicts(t, d, fmt.Sprintf(speed, "p11accel"), 0, "rsa1024 hardware")[0]
	if r.Operations == 0 || *r.After-*r.Before < r.Operations || r.Operations != d.MustTally(t, "card", "rsaprivate") {
		t.Errorf("%+v does not add up", r)
	}
	wantText(t, wantVerdicts(t, d, fmt.Sprintf(speed, "p11acel"), 1, "none software")[0].Reason, "nothing reached the daemon")

	failed := d.Run("verify", "--", "sh", "-c", "echo mine; exit 7")
	if wantText(t, failed.Stdout+failed.Stderr, "mine\n", "nothing reached", "exit status 7"); failed.Code != 1 {
		t.Errorf("exit %d", failed.Code)
	}
}

func TestContinuousAudit(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "ncp")
	d := daemontest.New(t, daemontest.Options{Config: "audit: {interval: 200ms}\nproviders:\n" + ncpEntry(card)})
	var sent uint64
	signUntil := func(text string) {
		t.Helper()
		if err := d.Await(t.Context(), func() bool {
			if err := signWithNewKey(t, d, 1024, 10); err != nil {
				t.Fatal(err)
			}
			sent += 10
			return strings.Contains(d.Run("engine", "-v").Stdout, text)
		}); err != nil {
			t.Fatal(err)
		}
	}
	signUntil("rsa1024: hardware")
	d.MustRun(t, "status")
	card.Set(hsmtest.AllSoftware, 1)
	signUntil("rsa1024: software")
	status := d.Run("status")
	if wantText(t, status.Stdout, "degraded", "rsa1024 has changed to software"); status.Code != 1 {
		t.Errorf("status exits %d", status.Code)
	}
	if n := strings.Count(d.Log(), "verdict=software"); n != 1 {
		t.Errorf("the change was logged %d times:\n%s", n, d.Log())
	}
	if tally, probes := d.MustTally(t, "card", "rsaprivate"), d.MustTally(t, "card", "auditprobes"); tally != sent || probes == 0 {
		t.Errorf("%d operations were sent, and %d tallied, beside %d probes", sent, tally, probes)
	}
}

func TestRequireHardware(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "web", "ncp")
	card.Set(hsmtest.MaxRSABits, 2048)
	cfg := "require_hardware: true\ntimeout: 1m\naudit: {interval: 100ms, grace: %s}\nproviders:\n  - {name: cpu, type: cpu}\n" + ncpEntry(card)
	d := daemontest.New(t, daemontest.Options{Config: fmt.Sprintf(cfg, "1h")})
	await := func(bits int, want string) {
		t.Helper()
		var last error
		if err := d.Await(t.Context(), func() bool {
			if last = signWithNewKey(t, d, bits, 1); last != nil && !errors.Is(last, op.ErrNotHardware) {
				t.Fatalf("RSA-%d: %v", bits, last)
			}
			return strings.Contains(fmt.Sprint(last), want)
		}); err != nil {
			t.Fatalf("RSA-%d gives %v, not %q: %v", bits, last, want, err)
		}
	}
	await(2048, "<nil>")
	await(3072, "rsa3072 is software")
	if onCard, onCPU := d.MustTally(t, "card", "rsaprivate"), d.MustTally(t, "cpu", "rsaprivate"); onCard != 1 || onCPU != 0 {
		t.Errorf("the card did %d operations and cpu %d, want 1 and 0", onCard, onCPU)
	}
	for name, want := range map[string]string{"cpu": "[ refused ]\n     require_hardware is set", "card": "[ available ]"} {
		if out := d.MustRun(t, "engine", "-t", name); !strings.Contains(out, want) {
			t.Errorf("engine -t %s lacks %q:\n%s", name, want, out)
		}
	}

	card.Set(hsmtest.HideCounters, 1)
	if err := d.Await(t.Context(), func() bool { return strings.Contains(d.Run("engine", "-v").Stdout, "rsa2048: unknown") }); err != nil {
		t.Fatal(err)
	}
	if err := signWithNewKey(t, d, 2048, 1); err != nil {
		t.Errorf("within the grace period: %v", err)
	}
	if err := errors.Join(d.Configure(fmt.Sprintf(cfg, "0s")), d.Reload(t.Context())); err != nil {
		t.Fatal(err)
	}
	await(2048, "no such file")
	card.Set(hsmtest.HideCounters, 0)
	await(2048, "<nil>")

	card.Set(hsmtest.AllSoftware, 1)
	card.DropSessions()
	await(2048, "rsa2048 is software")
}
