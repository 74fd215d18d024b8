package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

//go:embed testdata/engine_signer.c
var engineSigner string

// compareBehind measures ENGINEs that run behind the daemon.
func compareBehind(b *bench) error {
	// The slower needs only 640 requests a second. If it alone is met, the processor is the limit, and not the worker.
	for _, latency := range []time.Duration{5 * time.Millisecond, 100 * time.Millisecond} {
		if err := measureInFlight(b, latency); err != nil {
			return err
		}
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

// measureInFlight has the card count what is in it. To keep 64 requests of 5 ms in flight takes 12,800 a second,
// so it asks for cheap work on few connections: signatures would measure this machine's cores, and ciphers get half the sessions.
func measureInFlight(b *bench, latency time.Duration) error {
	const sessions, connections, callers = 64, 2, 256
	card, err := b.card("card"+latency.String(), latency, 0)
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
	request := op.Request{Algorithm: op.RSA, Verb: op.Encrypt, Padding: op.PadPKCS1, Input: digest}
	var calls []meter.Call
	for range connections {
		c, err := b.dial(d)
		if err != nil {
			return err
		}
		key, err := loadKey(b.ctx, c)
		if err != nil {
			return err
		}
		call := func(ctx context.Context) error {
			_, err := c.Do(ctx, key, request)
			return err
		}
		calls = append(calls, slices.Repeat([]meter.Call{call}, callers/connections)...)
	}
	if _, err := meter.Run(b.ctx, 0, calls...); err != nil { // starts the worker's threads
		return err
	}
	all, err := b.interleave(b.rate(calls...))
	if err != nil {
		return err
	}
	peak, err := card.Get(hsmtest.PeakSessions)
	b.add(row{measure: fmt.Sprintf("RSA-2048 encryption, a simulated ENGINE that takes %d ms: the most in flight", latency.Milliseconds()),
		unit: "requests", target: sessions, ours: samples{float64(peak)}})
	b.add(row{measure: fmt.Sprintf("The same simulated ENGINE's rate, of the %d that %d in flight allow", int(sessions*time.Second/latency), sessions),
		unit: "requests/s", ours: all[0]})
	return err
}
