package main

import (
	"context"
	"time"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/meter"
)

// comparePublic times the code that also checks every token's results.
func comparePublic(b *bench) error {
	p := cpu.New(cpu.KernelAuto)
	material, err := op.FromPrivate(rsaKey())
	if err != nil {
		return err
	}
	key, err := p.Load(b.ctx, provider.KeySource{Material: &material})
	if err != nil {
		return err
	}
	defer key.Close()
	block := make([]byte, rsaKey().Size())
	block[1] = 1
	// Each result is the next input.
	batch := []*provider.Task{{Key: key, Request: op.Request{Algorithm: op.RSA, Verb: op.Encrypt, Input: block}, Result: op.Result{Output: block[:0]}}}
	r := row{measure: "RSA-2048 public operations, as in the check of a token's result", unit: "operations/s", peer: opensslVersion("openssl") + ", one process", target: 0.95}
	return b.versusFor(time.Second, r, b.rate(func(context.Context) error {
		p.Run(batch)
		return batch[0].Err
	}), func() (float64, error) {
		timings, err := meter.OpenSSL{}.Speed(b.ctx, time.Second, 2, "rsa2048")
		if err != nil {
			return 0, err
		}
		return timings[1].Rate(), nil
	})
}
