package main

import (
	"context"
	"errors"

	"github.com/p11accel/p11accel/engine/cpu/ifma"
	"github.com/p11accel/p11accel/internal/meter"
)

func compareKernel(b *bench) error {
	r := row{measure: "RSA-2048, the kernel alone in full batches, with its check", unit: signatures,
		peer: opensslVersion("openssl") + ", one process", target: 1.8}
	if !ifma.Available() {
		b.skip(r, needsIFMA)
		return nil
	}
	key, ok := ifma.NewKey(rsaKey())
	if !ok {
		return errors.New("the kernel declined an ordinary key")
	}
	// Each result is the next input.
	batch := make([]ifma.Op, ifma.Batch)
	for i := range batch {
		block := make([]byte, rsaKey().Size())
		block[1] = byte(i + 1)
		batch[i] = ifma.Op{Key: key, In: block, Out: block}
	}
	worker := ifma.NewWorker()
	batches := b.rate(func(context.Context) error {
		worker.Private(batch)
		for _, o := range batch {
			if !o.OK {
				return errors.New("a result of the kernel failed its check")
			}
		}
		return nil
	})
	return b.versus(r, func() (float64, error) {
		rate, err := batches()
		return rate * ifma.Batch, err
	}, b.opensslAlone(meter.OpenSSL{}, 2048))
}
