package main

import (
	"fmt"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/internal/meter"
)

func compareScalar(b *bench) error {
	d, err := b.daemon("providers: [{name: cpu, type: cpu, kernel: scalar}]")
	if err != nil {
		return err
	}
	openssl, peer := meter.OpenSSL{Processes: cores}, opensslVersion("openssl")+" on every core"
	if cpu.HasIFMA() {
		openssl.Env, peer = []string{meter.WithoutIFMA}, peer+", IFMA masked"
	}
	for _, bits := range rsaSizes {
		r := row{measure: fmt.Sprintf("RSA-%d, ENGINE, without IFMA, %d processes", bits, saturating), unit: signatures,
			peer: peer, target: 1.7}
		if err := b.versus(r, b.throughEngine(d, saturating, bits), b.opensslAlone(openssl, bits)); err != nil {
			return err
		}
	}
	return nil
}
