package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// A keyTypeRow is one use of a named key on `cpu`, and the test of `openssl speed` that does the same in process.
type keyTypeRow struct {
	what, keyType, test string
	algorithm           op.Algorithm
}

var keyTypeRows = []keyTypeRow{
	{"Ed25519, each signature verified", "ed25519", "ed25519", op.Ed25519},
	{"ML-DSA-44", "mldsa44", "ML-DSA-44", op.MLDSA44},
	{"ML-DSA-65", "mldsa65", "ML-DSA-65", op.MLDSA65},
	{"ML-DSA-87", "mldsa87", "ML-DSA-87", op.MLDSA87},
	{"RSA-PSS-2048", "rsa-pss", "rsa2048", op.RSA},
	{"ECDH on P-256", "p256", "ecdhp256", op.ECDH},
}

// compareKeyTypes shows what it costs to keep each of these keys out of a program.
func compareKeyTypes(b *bench) error {
	d, err := b.daemon("")
	if err != nil {
		return err
	}
	newer, err := findOpenSSL4()
	missing := errors.Is(err, exec.ErrNotFound)
	if err != nil && !missing {
		return err
	}
	for _, k := range keyTypeRows {
		peer := meter.OpenSSL{Binary: "openssl", Processes: cores}
		r := row{measure: k.what + ", named key, Go client", unit: signatures}
		if k.algorithm == op.ECDH {
			r.unit = "secrets/s"
		}
		if k.algorithm.Info().TakesMu {
			if peer.Binary = newer; missing {
				b.skip(r, "an OpenSSL with ML-DSA needs micromamba")
				continue
			}
		}
		r.peer = opensslVersion(peer.Binary) + " on every core"
		calls, err := b.keyTypeCalls(d, k)
		if err != nil {
			return fmt.Errorf("%s: %w", k.what, err)
		}
		if err := b.versusFor(time.Second, r, b.rate(calls...), func() (float64, error) {
			timings, err := peer.Speed(b.ctx, time.Second, 1, k.test)
			if err != nil {
				return 0, err
			}
			return timings[0].Rate(), nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) keyTypeCalls(d *daemontest.Daemon, k keyTypeRow) ([]meter.Call, error) {
	if err := d.Run("key", "generate", k.keyType, "--type", k.keyType).Err; err != nil {
		return nil, err
	}
	calls := make([]meter.Call, saturating)
	for i := range calls {
		c, err := b.dial(d)
		if err != nil {
			return nil, err
		}
		key, err := c.OpenKey(b.ctx, k.keyType)
		if err != nil {
			return nil, err
		}
		r := op.Request{Algorithm: k.algorithm, Verb: k.algorithm.Info().Private}
		if rule, restricted := key.Info().Key.PSS(); restricted {
			r = rule.Request()
		}
		if r.Input = digest; r.Verb == op.Derive {
			r.Input = key.Info().Key.Public[0]
		}
		calls[i] = func(ctx context.Context) error {
			_, err := c.Do(ctx, key, r)
			return err
		}
	}
	return calls, nil
}
