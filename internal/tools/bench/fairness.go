package main

import (
	"cmp"
	"time"

	"github.com/p11accel/p11accel/internal/meter"
)

func compareFairness(b *bench) error {
	d, signer, err := b.newSigners("", 1)
	if err != nil {
		return err
	}
	s, err := b.sealer(d)
	if err != nil {
		return err
	}
	bulk := make([]meter.Call, min(4*cores, 48))
	for i := range bulk {
		buffer, err := b.sharedBuffer(s, largeBuffer)
		if err != nil {
			return err
		}
		bulk[i] = s.inPlace(buffer)
	}
	latency := func(fraction float64) (float64, error) {
		timing, err := meter.Run(b.ctx, b.period, signer...)
		if err != nil {
			return 0, err
		}
		return micros(timing.Latency(fraction)), nil
	}
	r := row{measure: "RSA-2048 latency under saturating bulk load, 99th percentile", unit: "µs",
		peer: "its median with no other load", lowerIsBetter: true, target: 10}
	return b.versus(r, func() (float64, error) {
		loaded := make(chan error)
		go func() {
			_, err := meter.Run(b.ctx, b.period+100*time.Millisecond, bulk...)
			loaded <- err
		}()
		value, err := latency(0.99)
		return value, cmp.Or(<-loaded, err)
	}, func() (float64, error) { return latency(0.5) })
}
