package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/cpu"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

const (
	handshakes = 200
	// callers fill the CPU kernel's batches, as a busy proxy's workers do.
	callers = 24
)

func (d *demo) showProviders(ctx context.Context) error {
	_, err := d.show(ctx, d.daemon, 0, "engine", "-c", "-t")
	return err
}

func (d *demo) servePEMKey(ctx context.Context) error {
	identity, err := proxytest.NewIdentity(d.dir, "plain", proxytest.RSA2048)
	if err != nil {
		return err
	}
	fmt.Fprint(d.out, "nginx.conf stays as it is. nginx starts with an OPENSSL_CONF that loads the provider,\nwhich on a real host is what `p11accel setup nginx` arranges.\n\n")
	return d.serve(ctx, identity, "cpu")
}

func (d *demo) serveNamedKey(ctx context.Context) error {
	fmt.Fprint(d.out, "nginx's key file is now a reference, which has the key's name and no secret.\n\n")
	if _, err := d.show(ctx, d.daemon, 0, "key", "ref", "www", "-o", d.named.KeyFile); err != nil {
		return err
	}
	return d.serve(ctx, d.named, "softhsm")
}

func (d *demo) startNginx(ctx context.Context, daemon *daemontest.Daemon, identity proxytest.Identity) (*proxytest.Proxy, error) {
	return proxytest.Start(ctx, proxytest.Options{Snippet: "nginx-provider.conf", OpenSSLConf: "openssl-provider.cnf",
		Identity: identity, Lib: d.lib, Socket: daemon.Socket, Workers: 4})
}

// serve runs handshakes against nginx, between two readings of a provider's tally.
func (d *demo) serve(ctx context.Context, identity proxytest.Identity, provider string) (err error) {
	nginx, err := d.startNginx(ctx, d.daemon, identity)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, nginx.Stop()) }()
	before, err := d.showTally(ctx, provider)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "  ... %d TLS handshakes with nginx on %s ...\n", handshakes, nginx.Addr)
	if err := nginx.Client().Handshakes(ctx, handshakes, 8).Err(); err != nil {
		return err
	}
	after, err := d.showTally(ctx, provider)
	if err != nil {
		return err
	}
	if after < before+handshakes {
		return fmt.Errorf("%d handshakes raised %s's count by only %d; nginx's log:\n%s", handshakes, provider, after-before, nginx.Log())
	}
	fmt.Fprintf(d.out, "\nThe count rose by %d.\n", after-before)
	return nil
}

func (d *demo) showTally(ctx context.Context, provider string) (uint64, error) {
	row, err := d.show(ctx, d.daemon, 0, "kstat", "-p", "p11accel:0:"+provider+":rsaprivate")
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(row, "\t")
	return strconv.ParseUint(strings.TrimSpace(value), 10, 64)
}

func (d *demo) verify(ctx context.Context) error {
	fmt.Fprint(d.out, "Like a real T2, the simulated card hands keys over 2048 bits to software, with no error.\n\n")
	if _, err := d.show(ctx, d.daemon, 0, "verify", "--provider", "simulated-ncp", "rsa2048"); err != nil {
		return err
	}
	fmt.Fprintln(d.out)
	if _, err := d.show(ctx, d.daemon, 1, "verify", "--provider", "simulated-ncp", "rsa4096"); err != nil {
		return err
	}
	fmt.Fprintln(d.out, "\nBoth sizes gave right answers. Only the counter tells them apart, and the second command exits 1.")
	return nil
}

func (d *demo) compareSpeed(ctx context.Context) error {
	own, err := d.showSpeed(ctx, "-multi", strconv.Itoa(runtime.NumCPU()))
	if err != nil {
		return err
	}
	before, err := d.daemon.Tally("cpu", "rsaprivate")
	if err != nil {
		return err
	}
	offloaded, err := d.showSpeed(ctx, "-engine", "p11accel", "-multi", strconv.Itoa(callers))
	if err != nil {
		return err
	}
	// openssl speed carries on by itself when an engine does not load.
	if after, err := d.daemon.Tally("cpu", "rsaprivate"); err != nil || after == before {
		return errors.Join(errors.New("openssl speed sent the daemon no work"), err)
	}
	fmt.Fprintf(d.out, "\nThrough the daemon's cpu provider: %.2f times OpenSSL's rate.\n"+
		"This run is short, and other work on the machine skews it; `make bench` is the careful one.\n", offloaded/own)
	switch {
	case cpu.X86.HasAVX512IFMA:
		fmt.Fprintln(d.out, "This processor has AVX-512 IFMA, with which the daemon computes several callers' signatures in one vector.")
	case cpu.X86.HasAVX2:
		fmt.Fprintln(d.out, "This processor has AVX2, with which the daemon can compute several callers' signatures side by side.")
	default:
		fmt.Fprintln(d.out, "This processor has neither AVX2 nor AVX-512 IFMA, so the daemon computes one signature at a time, and each also crosses a socket.")
	}
	return nil
}

// signRate is the summary row that `openssl speed -mr` prints for RSA.
var signRate = regexp.MustCompile(`(?m)^\+F2:\d+:2048:([\d.]+):`)

func (d *demo) showSpeed(ctx context.Context, flags ...string) (float64, error) {
	args := append(append([]string{"speed", "-mr", "-elapsed", "-seconds", strconv.Itoa(d.seconds)}, flags...), "rsa2048")
	fmt.Fprintln(d.out, "$ openssl", strings.Join(args, " "))
	r := daemontest.Run(command(ctx, d.daemon, "openssl", args...))
	row := signRate.FindStringSubmatch(r.Stdout)
	if r.Err != nil || row == nil {
		return 0, fmt.Errorf("openssl speed gave no rate:\n%s%s", r.Stdout, r.Stderr)
	}
	rate, err := strconv.ParseFloat(row[1], 64)
	fmt.Fprintf(d.out, "  %.0f signatures a second\n", rate)
	return rate, err
}
