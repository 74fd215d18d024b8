package main

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

//go:embed testdata/verify.c
var verifySource string

// A bystander is a program that has no private key, on a host that loads the provider everywhere.
type bystander struct {
	*bench
	program, conf string
}

func compareBystander(b *bench) error {
	d, err := b.daemon("")
	if err != nil {
		return err
	}
	conf, err := proxytest.OpenSSLConf("openssl-provider.cnf", b.lib, d.Socket)
	if err != nil {
		return err
	}
	program := filepath.Join(b.dir, "verify")
	with, without := bystander{b, program, filepath.Join(b.dir, "openssl.cnf")}, bystander{b, program, os.DevNull}
	if err := os.WriteFile(with.conf, []byte(conf), 0o644); err != nil {
		return err
	}
	compile := exec.CommandContext(b.ctx, "cc", "-O2", "-x", "c", "-", "-o", program, "-lcrypto")
	compile.Stdin = strings.NewReader(verifySource)
	if err := daemontest.Run(compile).Err; err != nil {
		return err
	}
	for _, command := range []string{
		"req -x509 -newkey rsa:2048 -noenc -keyout issuer.key -subj /CN=issuer -out issuer.crt",
		"req -x509 -newkey rsa:2048 -noenc -keyout leaf.key -subj /CN=leaf -CA issuer.crt -CAkey issuer.key -out leaf.crt",
	} {
		cmd := exec.CommandContext(b.ctx, "openssl", strings.Fields(command)...)
		cmd.Dir = b.dir
		if err := daemontest.Run(cmd).Err; err != nil {
			return err
		}
	}

	added, err := b.interleave(func() (float64, error) { return addedToStart(with, without) })
	if err != nil {
		return err
	}
	b.add(row{measure: "Processor time that the provider adds to a program's start", unit: "ms", lowerIsBetter: true, target: 1, ours: added[0]})
	return b.versus(row{measure: "Reading and verifying a certificate, with the provider loaded", unit: "µs",
		peer: "OpenSSL alone", lowerIsBetter: true, target: 1.1}, with.verify, without.verify)
}

func (p bystander) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(p.ctx, p.program, args...)
	cmd.Dir, cmd.Env = p.dir, []string{"OPENSSL_CONF=" + p.conf, "P11ACCEL_OPTIONAL=yes"}
	return cmd
}

// addedToStart gives the processor's milliseconds by which one program's start exceeds the other's.
// They take turns, since the machine's speed drifts by more than that difference.
func addedToStart(with, without bystander) (float64, error) {
	var added samples
	for range 100 {
		var used [2]time.Duration
		for i, p := range []bystander{with, without} {
			cmd := p.command()
			if err := cmd.Run(); err != nil {
				return 0, err
			}
			used[i] = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		}
		added = append(added, micros(used[0]-used[1])/1000)
	}
	return added.median(), nil
}

// verify gives the processor's microseconds for each certificate.
func (p bystander) verify() (float64, error) {
	result := daemontest.Run(p.command("issuer.crt", "leaf.crt", "1000"))
	if result.Err != nil {
		return 0, result.Err
	}
	seconds, err := strconv.ParseFloat(strings.TrimSpace(result.Stdout), 64)
	return seconds * 1e6, err
}
