package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/p11accel/p11accel/internal/meter"
)

// compareAudit looks for a cost of 1%, far below the noise in a rate that the
// cores limit. So the card is the limit here, which shows any waiting that the
// audit causes, and its processor time is measured by itself. It audits five
// times as often as the default.
func compareAudit(b *bench) error {
	var rates []sampler
	var busy [2]samples // percent of the machine, with the audit and without
	for i, enabled := range []bool{true, false} {
		card, err := b.card(fmt.Sprint("audit-", enabled), 20*time.Millisecond, 4, "ncp")
		if err != nil {
			return err
		}
		entry := tokenEntry(card.Token, "profile: ncp", fmt.Sprintf("counters: {path: %q}", card.CounterPath("ncp")))
		d, calls, err := b.newSigners(fmt.Sprintf("audit: {enabled: %t, interval: 1s}\nproviders:\n%s", enabled, entry), 16)
		if err != nil {
			return err
		}
		// This settles the verdict, and shows that there are counters to audit.
		if err := d.Run("verify", "rsa2048").Err; err != nil {
			return err
		}
		rates = append(rates, func() (float64, error) {
			start := time.Now()
			before, errBefore := meter.CPU(d.PID())
			rate, err := b.rate(calls...)()
			after, errAfter := meter.CPU(d.PID())
			busy[i] = append(busy[i], 100*float64(after-before)/float64(time.Since(start))/float64(cores))
			return rate, cmp.Or(err, errBefore, errAfter)
		})
	}
	r := row{measure: "RSA-2048, simulated card, audited every second", unit: signatures, peer: "the same with no audit", target: 0.99}
	if err := b.versusFor(time.Second, r, rates[0], rates[1]); err != nil {
		return err
	}
	b.add(row{measure: "Processor time that this audit adds", unit: "% of the machine", lowerIsBetter: true, target: 1,
		ours: samples{busy[0].median() - busy[1].median()}})
	return nil
}
