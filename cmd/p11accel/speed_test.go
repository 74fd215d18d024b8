package main

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/speed"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func runSpeed(t *testing.T, d *daemontest.Daemon, args string) string {
	t.Helper()
	return d.MustRun(t, strings.Fields("speed -seconds 0.01 "+args)...)
}

func speedReport(t *testing.T, d *daemontest.Daemon, args string) (report speed.Report) {
	t.Helper()
	if err := json.Unmarshal([]byte(runSpeed(t, d, "--json "+args)), &report); err != nil {
		t.Fatal(err)
	}
	return report
}

func wantSpeedLines(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + pattern + "$").MatchString(output) {
			t.Errorf("no line matches %q in:\n%s", pattern, output)
		}
	}
}

func speedProvider(token *hsmtest.Token, settings string) string {
	return fmt.Sprintf("- {name: %s, type: pkcs11, module: %q, token: %[1]s, pin_file: %[3]q, %s}\n",
		token.Label, token.Module, token.PINFile, settings)
}

func TestSpeedTakesOpenSSLsFlags(t *testing.T) {
	t.Parallel()
	d := daemontest.New(t, daemontest.Options{})
	wantSpeedLines(t, runSpeed(t, d, "rsa2048 -elapsed -multi 2 -bytes=1024 -evp aes-128-gcm -decrypt -provider cpu"),
		`type +1024 bytes +provider +verdict`, `AES-128-GCM +[\d.]+k? +cpu +software`,
		`rsa 2048 bits [\d.]+s [\d.]+s +[\d.]+ +[\d.]+ +cpu +software`)
	wantSpeedLines(t, runSpeed(t, d, "-mr sha1 ecdsap256"),
		`\+H:16:64:256:1024:8192:16384`, `\+P:cpu:software`, `\+F:4:sha1(:[\d.]+){6}`, `\+F4:3:256:[\d.]+:[\d.]+`)

	before := d.MustTally(t, "cpu", "rsaprivate")
	sign := speedReport(t, d, "-multi 2 -async_jobs 3 rsa1024").Rows[0].Points[0]
	if done := d.MustTally(t, "cpu", "rsaprivate") - before; sign.Callers != 6 || sign.Operations < 6 || done < uint64(sign.Operations) {
		t.Errorf("the daemon did %d operations, and speed says %+v", done, sign)
	}

	elsewhere := exec.Command(d.Binary, "--socket", d.Socket, "speed", "-seconds", "0.01", "-bytes", "16", "rand")
	if result := daemontest.Run(elsewhere); result.Err != nil || result.Stderr != "" {
		t.Errorf("--socket, and no terminal for progress: %v\n%s", result.Err, result.Stderr)
	}
}

func TestSpeedSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	d := daemontest.New(t, daemontest.Options{})
	for _, c := range []struct {
		args, want string
		code       int
	}{
		{"rsa2049", "rsa2048", exitUsage},
		{"-multi 0 rsa2048", "-multi", exitUsage},
		{"-seconds -1 rsa2048", "-seconds", exitUsage},
		{"-frobnicate", "frobnicate", exitUsage},
		{"-mr --compare", "-mr", exitUsage},
		{"-provider card9 rsa2048", "choose from cpu", exitUsage},
		{"--socket " + d.Socket + ".gone rsa2048", ".gone", exitUsage},
		{"-key absent", "absent", exitFailure},
		{"-evp rc4", "legacy", exitFailure},
	} {
		result := d.Run(strings.Fields("speed " + c.args)...)
		if result.Code != c.code || !strings.Contains(result.Stderr, c.want) || result.Stdout != "" {
			t.Errorf("speed %s: want exit %d and %q, got %+v", c.args, c.code, c.want, result)
		}
	}
	wantSpeedLines(t, d.MustRun(t, "speed", "-help"), `.*rsa2048.*`)
}

func TestSpeedRunsEveryAlgorithm(t *testing.T) {
	t.Parallel()
	token := hsmtest.SoftHSM(t, "hsm")
	d := daemontest.New(t, daemontest.Options{Env: []string{token.Env()},
		Config: "legacy: true\nproviders:\n- {name: cpu, type: cpu}\n" + speedProvider(token, "")})
	args := "-seconds 0.001 -bytes 64 -decrypt rsa1024 dsa1024 ecdsap256 ecdhp256 ffdh2048 eddsa mldsa"
	for _, a := range op.Algorithms() {
		if a.Info().Class != op.ClassPublicKey && a != op.DESEDE3 {
			args += " " + a.String()
		}
	}
	measured := map[string]bool{}
	for _, row := range speedReport(t, d, args+" des-ede3-ecb").Rows {
		measured[row.Algorithm] = true
		if row.Verdict != "software" || row.Points[0].Rate <= 0 {
			t.Errorf("got %+v", row)
		}
	}
	if len(measured) != len(op.Algorithms()) {
		t.Errorf("measured only %v", measured)
	}
}

func TestSpeedVerdictFollowsTheSize(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "card", "n2cp")
	card.Set(hsmtest.MinBytes, 64)
	counters := fmt.Sprintf("profile: n2cp, counters: {path: %q}", card.CounterPath("n2cp"))
	d := daemontest.New(t, daemontest.Options{Config: "providers:\n" + speedProvider(card.Token, counters)})
	wantSpeedLines(t, runSpeed(t, d, "sha256"), `sha256 .* card \(simulated\) +hardware from 64 bytes`)
}

func TestSpeedWithANamedKey(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "card")
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	if err != nil {
		t.Fatal(err)
	}
	if err := card.Import("www", key); err != nil {
		t.Fatal(err)
	}
	card.Set(hsmtest.NoImport, 1)
	d := daemontest.New(t, daemontest.Options{
		Config: fmt.Sprintf("providers:\n%skeys: [{name: www, uri: %q}]", speedProvider(card.Token, ""), card.URI("www"))})
	if result := d.Run("speed", "rsa1024"); result.Code != exitFailure || !strings.Contains(result.Stderr, "-key") {
		t.Errorf("with a throwaway key: %+v", result)
	}
	wantSpeedLines(t, runSpeed(t, d, "-key www"), `rsa 1024 bits .* card \(simulated\) +\w+`)
}

func TestSpeedComparesAndAdvises(t *testing.T) {
	t.Parallel()
	d := daemontest.New(t, daemontest.Options{})
	// No load on the machine makes a socket as fast as AES on one block.
	output := runSpeed(t, d, "--compare --advise --aesni both -multi 1 -bytes 16 aes-128-gcm")
	wantSpeedLines(t, output,
		` +16 +host OpenSSL +1 +\d+ +[\d.]+ .s +[\d.]+ .s`, ` +16 +host OpenSSL, AES-NI off .*`, ` +cpu +1 +\d+ .* -[\d.]+ .s +software +loses .*`,
		`Offload to cpu loses at 16 bytes: .* more processor time\.`, ` +P11ACCEL_OFFLOAD=none`,
		` +ssl_ciphers (ECDHE-[A-Z0-9-]+[:;]){6}`, ` +ssl-default-bind-ciphersuites .*CHACHA20.*`, ` +SSLHonorCipherOrder on`)
}
