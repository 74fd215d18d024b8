package main

import (
	"fmt"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// compareAsync has several rows because the simulated card computes on this
// machine's cores, beside HAProxy and its clients. With RSA and a short delay
// they, and not the waiting, can be the limit.
func compareAsync(b *bench) error {
	card, err := b.card("card", 0, 0)
	if err != nil {
		return err
	}
	d, err := b.daemon("providers:\n" + tokenEntry(card.Token))
	if err != nil {
		return err
	}
	for i, c := range []struct {
		key, statistic string
		kind           proxytest.KeyKind
		delay          time.Duration
		target         float64
	}{
		{"RSA-2048", "rsaprivate", proxytest.RSA2048, 5 * time.Millisecond, 10},
		{"P-256", "ecdsasign", proxytest.P256, 5 * time.Millisecond, 10},
		{"RSA-2048", "rsaprivate", proxytest.RSA2048, 25 * time.Millisecond, 0},
	} {
		identity, err := proxytest.NewIdentity(b.dir, fmt.Sprint("key", i), c.kind)
		if err != nil {
			return err
		}
		options := proxytest.Options{Snippet: "haproxy-provider.cfg", Identity: identity, Workers: 1}
		async, err := b.proxy(d, options)
		if err != nil {
			return err
		}
		options.Edit = without("ssl-mode-async")
		blocking, err := b.proxy(d, options)
		if err != nil {
			return err
		}
		if err := card.Set(hsmtest.LatencyMicros, int(c.delay.Microseconds())); err != nil {
			return err
		}
		r := row{measure: fmt.Sprintf("One HAProxy thread, %s, simulated card adding %d ms", c.key, c.delay.Milliseconds()),
			unit: handshakes, peer: "the same without ssl-mode-async", target: c.target}
		if err := b.versus(r, b.handshakeRate(async, d, c.statistic), b.handshakeRate(blocking, d, c.statistic)); err != nil {
			return err
		}
		if c.kind != proxytest.P256 {
			continue
		}
		// No offload can beat a thread that has next to nothing to offload.
		options.Edit = without("ssl-provider|ssl-propquery|ssl-mode-async")
		alone, err := b.proxy(nil, options)
		if err != nil {
			return err
		}
		r = row{measure: "One HAProxy thread, P-256, no offload and no delay: this machine's ceiling", unit: handshakes, peer: "the 5 ms card without ssl-mode-async"}
		if err := b.versus(r, b.handshakeRate(alone, nil, ""), b.handshakeRate(blocking, d, c.statistic)); err != nil {
			return err
		}
	}
	return nil
}
