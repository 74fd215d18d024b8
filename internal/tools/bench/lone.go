package main

import "github.com/p11accel/p11accel/internal/meter"

func compareLone(b *bench) error {
	d, err := b.daemon("")
	if err != nil {
		return err
	}
	r := row{measure: "RSA-2048, ENGINE, one request at a time", unit: signatures,
		peer: opensslVersion("openssl") + " in process", target: 1.2}
	return b.versus(r, b.throughEngine(d, 1, 2048), b.opensslAlone(meter.OpenSSL{}, 2048))
}
