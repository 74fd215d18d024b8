package main

import (
	"slices"

	"github.com/p11accel/p11accel/internal/meter"
)

func compareGo(b *bench) error {
	_, calls, err := b.newSigners("", saturating)
	if err != nil {
		return err
	}
	inProcess := slices.Repeat([]meter.Call{signWith(rsaKey())}, cores)
	r := row{measure: "RSA-2048, Go client", unit: signatures, peer: "Go's crypto/rsa on every core"}
	return b.versus(r, b.rate(calls...), b.rate(inProcess...))
}
