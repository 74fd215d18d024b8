// Command demo is `make demo`: it starts a daemon and nginx in temporary
// folders, shows offload, its proof and a failover, and cleans up.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func main() {
	seconds := flag.Int("seconds", 2, "how long each speed measurement lasts")
	flag.Parse()
	// With SIGPIPE caught too, `make demo | head` still cleans up.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, os.Stdout, *seconds)
	if ctx.Err() != nil {
		err = errors.New("interrupted; everything that it started is stopped and removed")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

type demo struct {
	out     io.Writer
	seconds int

	dir    string // tokens, keys and certificates
	lib    string
	daemon *daemontest.Daemon
	named  proxytest.Identity // its key is on the SoftHSM token

	started []*daemontest.Daemon
}

func run(ctx context.Context, out io.Writer, seconds int) error {
	d := &demo{out: out, seconds: seconds}
	var err error
	for i, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Start a daemon with three providers", d.start},
		{"See what each provider offers, and test it", d.showProviders},
		{"Offload stock nginx: an ordinary PEM key, on the CPU", d.servePEMKey},
		{"Offload stock nginx: a key that never leaves the token", d.serveNamedKey},
		{"Ask a card's own counters whether it did the work", d.verify},
		{"Share a key between hosts, and kill a server under load", d.failOver},
		{"Compare RSA-2048 with OpenSSL's own", d.compareSpeed},
	} {
		fmt.Fprintf(out, "\n== %d. %s\n\n", i+1, step.title)
		if err = errors.Join(step.run(ctx), ctx.Err()); err != nil {
			break
		}
	}
	for _, daemon := range slices.Backward(d.started) {
		err = errors.Join(err, daemon.Close())
	}
	if err = errors.Join(err, os.RemoveAll(d.dir)); err == nil {
		fmt.Fprintln(out, "\nDone. The daemons and nginx are stopped, and their files removed. Next: docs/start.md.")
	}
	return err
}

const config = `providers:
  - name: cpu
    type: cpu
  - name: softhsm
    type: pkcs11
    module: %q
    token: web
    pin_file: %q
  - name: simulated-ncp
    type: pkcs11
    module: %q
    token: simulated
    pin_file: %q
    profile: ncp
    counters: {path: %q}
keys:
  - name: www
    uri: "pkcs11:token=web;object=www"
`

func (d *demo) start(ctx context.Context) (err error) {
	if d.lib, err = daemontest.Libs(); err != nil {
		return err
	}
	if d.dir, err = os.MkdirTemp("", "p11accel-demo"); err != nil {
		return err
	}
	token, err := d.newToken()
	if err != nil {
		return err
	}
	card, err := d.newCard()
	if err != nil {
		return err
	}
	d.daemon, err = d.startDaemon(ctx, daemontest.Options{
		Config: fmt.Sprintf(config, token.Module, token.PINFile, card.Module, card.PINFile, card.CounterPath("ncp")),
		Env:    []string{token.Env(), "OPENSSL_ENGINES=" + d.lib + "/engines-3"},
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, `$ p11accel serve --config %s

  cpu            this machine's processor
  softhsm        a throwaway SoftHSM token, which holds the key "www"
  simulated-ncp  software that imitates an UltraSPARC T2's RSA unit and its counters

None of the three is an accelerator.
`, d.daemon.ConfigFile)
	return nil
}

// startDaemon returns one that lasts until the demo ends.
func (d *demo) startDaemon(ctx context.Context, o daemontest.Options) (*daemontest.Daemon, error) {
	daemon, err := daemontest.Start(ctx, o)
	if err == nil {
		d.started = append(d.started, daemon)
	}
	return daemon, err
}

func (d *demo) newToken() (*hsmtest.Token, error) {
	store, err := hsmtest.NewStore(d.dir + "/softhsm")
	if err != nil {
		return nil, err
	}
	token, err := store.NewToken("web")
	if err != nil {
		return nil, err
	}
	if d.named, err = proxytest.NewIdentity(d.dir, "named", proxytest.RSA2048); err != nil {
		return nil, err
	}
	return token, errors.Join(token.Import("www", d.named.Key), os.Remove(d.named.KeyFile))
}

func (d *demo) newCard() (*hsmtest.Card, error) {
	module, err := hsmtest.NewCardModule(d.dir + "/card")
	if err != nil {
		return nil, err
	}
	card, err := module.NewCard("simulated", "ncp")
	if err != nil {
		return nil, err
	}
	return card, card.Set(hsmtest.MaxRSABits, 2048)
}

// show runs p11accel as a user would, and prints the command and its output.
func (d *demo) show(ctx context.Context, daemon *daemontest.Daemon, wantCode int, args ...string) (string, error) {
	fmt.Fprintln(d.out, "$ p11accel", strings.Join(args, " "))
	r := daemontest.Run(command(ctx, daemon, daemon.Binary, args...))
	if r.Code != wantCode {
		return "", fmt.Errorf("p11accel %s exited with %d, not %d:\n%s%s", args[0], r.Code, wantCode, r.Stdout, r.Stderr)
	}
	fmt.Fprint(d.out, r.Stdout)
	return r.Stdout, nil
}

// command is ended, with any children it has forked, when ctx is.
func command(ctx context.Context, daemon *daemontest.Daemon, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = daemon.Dir, daemon.Environ()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}
