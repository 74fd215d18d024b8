package main

import (
	"context"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/meter"
)

func compareKernel(b *bench) error {
	r := row{measure: "RSA-2048, the kernel alone in full batches, with its check", unit: signatures,
		peer: opensslVersion("openssl") + ", one process", target: 1.8}
	if !cpu.HasIFMA() {
		b.skip(r, needsIFMA)
		return nil
	}
	p := cpu.New(cpu.KernelIFMA)
	if err := p.State().Down; err != nil {
		return err
	}
	material, err := op.FromPrivate(rsaKey())
	if err != nil {
		return err
	}
	key, err := p.Load(b.ctx, provider.KeySource{Material: &material})
	if err != nil {
		return err
	}
	defer key.Close()
	// Each result is the next input.
	batch := make([]*provider.Task, p.State().Algorithms[op.RSA].Batch)
	for i := range batch {
		block := make([]byte, rsaKey().Size())
		block[1] = byte(i + 1)
		batch[i] = &provider.Task{Key: key, Request: op.Request{Algorithm: op.RSA, Verb: op.Sign, Input: block}, Result: op.Result{Output: block[:0]}}
	}
	batches := b.rate(func(context.Context) error {
		p.Run(batch)
		for _, t := range batch {
			if t.Err != nil {
				return t.Err
			}
		}
		return nil
	})
	return b.versus(r, func() (float64, error) {
		rate, err := batches()
		return rate * float64(len(batch)), err
	}, b.opensslAlone(meter.OpenSSL{}, 2048))
}
