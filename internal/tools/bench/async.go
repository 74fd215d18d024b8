package main

import (
	"fmt"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

// compareAsync uses a slow card because a simulated one computes on this machine's cores,
// beside HAProxy and its clients. With a short delay they, and not the waiting, would be the limit.
func compareAsync(b *bench) error {
	const delay = 25 * time.Millisecond
	card, err := b.card("card", 0, 0)
	if err != nil {
		return err
	}
	d, err := b.daemon("providers:\n" + tokenEntry(card.Token))
	if err != nil {
		return err
	}
	identity, err := proxytest.NewIdentity(b.dir, "key", proxytest.RSA2048)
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
	if err := card.Set(hsmtest.LatencyMicros, int(delay.Microseconds())); err != nil {
		return err
	}
	r := row{measure: fmt.Sprintf("One HAProxy thread, RSA-2048, simulated card adding %d ms", delay.Milliseconds()),
		unit: handshakes, peer: "the same without ssl-mode-async", target: 10}
	return b.versusFor(time.Second, r, b.handshakeRate(async, d, "rsaprivate"), b.handshakeRate(blocking, d, "rsaprivate"))
}
