package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/client"
)

//go:embed testdata/engine_signer.c
var engineSigner string

// compareBehind measures ENGINEs that run behind the daemon.
func compareBehind(b *bench) error {
	if err := measureInFlight(b); err != nil {
		return err
	}
	store, err := hsmtest.NewStore(filepath.Join(b.dir, "softhsm"))
	if err != nil {
		return err
	}
	token, err := store.NewToken("bench")
	if err == nil {
		err = token.Import(keyName, rsaKey())
	}
	if err != nil {
		return err
	}
	env := []string{token.Env(), "PKCS11_MODULE_PATH=" + token.Module}
	d, err := b.daemon(fmt.Sprintf("providers: [{name: libp11, type: openssl, engine: pkcs11, pin_file: %q}]\nkeys: [{name: %s, load: %q}]\n",
		token.PINFile, keyName, token.URI(keyName)), env...)
	if err != nil {
		return err
	}
	ours, err := b.signers(d, 8*cores, openNamedKey)
	if err != nil {
		return err
	}
	program := filepath.Join(b.dir, "engine_signer")
	cc := exec.Command("cc", "-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", program, "-xc", "-", "-lcrypto")
	cc.Stdin = strings.NewReader(engineSigner)
	if err := daemontest.Run(cc).Err; err != nil {
		return err
	}
	inProcess := func() (float64, error) {
		cmd := exec.CommandContext(b.ctx, program, "pkcs11", token.URI(keyName)+";pin-value="+hsmtest.PIN, fmt.Sprint(cores), fmt.Sprint(b.period.Microseconds()))
		cmd.Env = append(os.Environ(), env...)
		result := daemontest.Run(cmd)
		if result.Err != nil {
			return 0, result.Err
		}
		return strconv.ParseFloat(result.Stdout, 64)
	}
	r := row{measure: "RSA-2048, libp11's ENGINE on SoftHSM behind the daemon", unit: signatures, peer: "the same ENGINE in process, a thread for each core", target: 0.85}
	return b.versus(r, b.rate(ours...), inProcess)
}

// measureInFlight has the card count, since the rate is also bounded by this machine's cores.
func measureInFlight(b *bench) error {
	card, err := b.card("card", 5*time.Millisecond, 0)
	if err != nil {
		return err
	}
	path, option, err := card.Engine()
	if err != nil {
		return err
	}
	d, err := b.daemon(fmt.Sprintf("providers: [{name: card, type: openssl, engine: %q, options: [%q, NEEDS_JOB=]}]\n", path, option))
	if err != nil {
		return err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	calls, err := b.signers(d, 128, func(ctx context.Context, c *client.Client) (*client.Key, error) { return c.LoadPrivateKey(ctx, key) })
	if err != nil {
		return err
	}
	all, err := b.interleave(b.rate(calls...))
	if err != nil {
		return err
	}
	peak, err := card.Get(hsmtest.PeakSessions)
	b.add(row{measure: "P-256, a simulated ENGINE that takes 5 ms: the most in flight", unit: "requests", target: 64, ours: samples{float64(peak)}})
	b.add(row{measure: "The same simulated ENGINE's rate, of the 12,800 that 64 in flight allow", unit: signatures, ours: all[0]})
	return err
}
