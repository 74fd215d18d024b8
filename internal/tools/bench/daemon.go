package main

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/client"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// This many callers keep every core's batch full, as `-multi 24` does on two.
var saturating = max(24, 12*cores)

// keyName is the name, and the label, of every key in a token.
const keyName = "www"

var rsaKey = sync.OnceValue(func() *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		panic(err) // only for a bad size
	}
	return key
})

var digest = make([]byte, crypto.SHA256.Size())

func (b *bench) daemon(config string, env ...string) (*daemontest.Daemon, error) {
	d, err := daemontest.Start(b.ctx, daemontest.Options{Config: config, Env: env})
	if err == nil {
		b.atEnd(d.Close)
	}
	return d, err
}

// softHSM returns a token that holds rsaKey, and a daemon that offers it by name.
func (b *bench) softHSM() (*hsmtest.Token, *daemontest.Daemon, error) {
	store, err := hsmtest.NewStore(filepath.Join(b.dir, "softhsm"))
	if err != nil {
		return nil, nil, err
	}
	token, err := store.NewToken("bench")
	if err != nil {
		return nil, nil, err
	}
	if err := token.Import(keyName, rsaKey()); err != nil {
		return nil, nil, err
	}
	config := fmt.Sprintf("providers:\n%skeys:\n  - {name: %s, uri: %q}\n", tokenEntry(token, ""), keyName, token.URI(keyName))
	d, err := b.daemon(config, token.Env())
	return token, d, err
}

// card returns a simulated card in a module of its own. With no limit on its
// engines, any number of operations can wait out their latency together.
func (b *bench) card(label string, latency time.Duration, engines int, formats ...string) (*hsmtest.Card, error) {
	module, err := hsmtest.NewCardModule(filepath.Join(b.dir, label))
	if err != nil {
		return nil, err
	}
	card, err := module.NewCard(label, formats...)
	if err != nil {
		return nil, err
	}
	if err := card.Set(hsmtest.LatencyMicros, int(latency.Microseconds())); err != nil {
		return nil, err
	}
	return card, card.Set(hsmtest.Engines, engines)
}

// tokenEntry is an item of the configuration's providers.
func tokenEntry(t *hsmtest.Token, settings ...string) string {
	return fmt.Sprintf("  - {name: %s, type: pkcs11, module: %q, token: %[1]s, pin_file: %[3]q, %s}\n",
		t.Label, t.Module, t.PINFile, strings.Join(settings, ", "))
}

func (b *bench) dial(d *daemontest.Daemon) (*client.Client, error) {
	c, err := client.Dial(b.ctx, client.Options{Socket: d.Socket, ReconnectWait: -1})
	if err == nil {
		b.atEnd(c.Close)
	}
	return c, err
}

// An opener gets a key ready on a connection.
type opener func(context.Context, *client.Client) (*client.Key, error)

func loadKey(ctx context.Context, c *client.Client) (*client.Key, error) {
	return c.LoadPrivateKey(ctx, rsaKey())
}

func openNamedKey(ctx context.Context, c *client.Client) (*client.Key, error) {
	return c.OpenKey(ctx, keyName)
}

// signers returns n callers that each sign on a connection of their own.
func (b *bench) signers(d *daemontest.Daemon, n int, open opener) ([]meter.Call, error) {
	calls := make([]meter.Call, n)
	for i := range calls {
		c, err := b.dial(d)
		if err != nil {
			return nil, err
		}
		key, err := open(b.ctx, c)
		if err != nil {
			return nil, err
		}
		calls[i] = signWith(key)
	}
	_, err := meter.Run(b.ctx, 0, calls...) // opens sessions and loads the key
	return calls, err
}

// newSigners starts a daemon, and returns n callers that sign with rsaKey.
func (b *bench) newSigners(config string, n int) (*daemontest.Daemon, []meter.Call, error) {
	d, err := b.daemon(config)
	if err != nil {
		return nil, nil, err
	}
	calls, err := b.signers(d, n, loadKey)
	return d, calls, err
}

func signWith(key crypto.Signer) meter.Call {
	return func(context.Context) error {
		_, err := key.Sign(rand.Reader, digest, crypto.SHA256)
		return err
	}
}

// offloaded fails unless the daemon did the operations that work reports, since
// a library that failed to load would leave OpenSSL racing itself.
func (b *bench) offloaded(d *daemontest.Daemon, statistic string, work func() (operations int, err error)) error {
	before, err := b.completed(d, statistic)
	if err != nil {
		return err
	}
	operations, err := work()
	if err != nil {
		return err
	}
	after, err := b.completed(d, statistic)
	if err == nil && after-before < uint64(operations) {
		return fmt.Errorf("only %d of %d operations reached the daemon", after-before, operations)
	}
	return err
}

func (b *bench) status(d *daemontest.Daemon) (control.DaemonStatus, error) {
	l, err := link.Dial(b.ctx, d.Socket, "bench")
	if err != nil {
		return control.DaemonStatus{}, err
	}
	defer l.Close()
	return control.Status.Call(b.ctx, l, control.None{})
}

// completed sums a statistic over the providers, which leaves out fallbacks.
func (b *bench) completed(d *daemontest.Daemon, statistic string) (sum uint64, err error) {
	status, err := b.status(d)
	for _, p := range status.Providers {
		sum += p.Operations[statistic]
	}
	return sum, err
}

// peakMemory returns the most that the daemon has had resident, in MB.
func peakMemory(d *daemontest.Daemon) (samples, error) {
	process, err := procfs.NewProc(d.PID())
	if err != nil {
		return nil, err
	}
	status, err := process.NewStatus()
	return samples{float64(status.VmHWM) / 1e6}, err
}
