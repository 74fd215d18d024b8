package main

import (
	"fmt"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/internal/meter"
)

func compareEngine(b *bench) error {
	d, err := b.daemon("")
	if err != nil {
		return err
	}
	targets := map[int]float64{2048: 1.6, 3072: 2.5, 4096: 3}
	for _, bits := range rsaSizes {
		r := row{measure: fmt.Sprintf("RSA-%d, ENGINE, IFMA kernel, %d processes", bits, saturating), unit: signatures,
			peer: opensslVersion("openssl") + " on every core", target: targets[bits]}
		if !cpu.HasIFMA() {
			b.skip(r, needsIFMA)
			continue
		}
		if err := b.versus(r, b.throughEngine(d, saturating, bits), b.opensslAlone(meter.OpenSSL{Processes: cores}, bits)); err != nil {
			return err
		}
	}
	return nil
}
