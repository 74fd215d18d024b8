package main

import (
	"fmt"

	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func compareSoftHSM(b *bench) error {
	token, d, err := b.softHSM()
	if err != nil {
		return err
	}
	most := 16 * cores
	ours, err := b.signers(d, most, openNamedKey)
	if err != nil {
		return err
	}
	theirs, err := b.moduleSigners(token.Module, token.Env(), hsmtest.PIN, most)
	if err != nil {
		return err
	}
	if !b.quick {
		b.rounds, b.period = 4, shortPeriod
	}
	if ours, err = b.bestShare(ours); err != nil {
		return err
	}
	if theirs, err = b.bestShare(theirs); err != nil {
		return err
	}
	r := row{measure: fmt.Sprintf("RSA-2048, SoftHSM through the daemon, callers: %d", len(ours)), unit: signatures,
		peer: fmt.Sprintf("SoftHSM directly, threads: %d", len(theirs)), target: 0.88}
	return b.versus(r, b.rate(ours...), b.rate(theirs...))
}

// bestShare tries ever half as many of the calls, and returns the fastest number.
func (b *bench) bestShare(calls []meter.Call) ([]meter.Call, error) {
	var shares [][]meter.Call
	var rates []sampler
	for n := len(calls); n > 0; n /= 2 {
		shares, rates = append(shares, calls[:n]), append(rates, b.rate(calls[:n]...))
	}
	all, err := b.interleave(rates...)
	if err != nil {
		return nil, err
	}
	best := 0
	for i := range all {
		if all[i].median() > all[best].median() {
			best = i
		}
	}
	return shares[best], nil
}
