package main

import "time"

func compareCards(b *bench) error {
	// Slow enough that the cards are the limit, and not this machine's cores.
	const latency, engines = 20 * time.Millisecond, 2
	var rates []sampler
	for _, labels := range [][]string{{"left", "right"}, {"lone"}} {
		config := "policy: balanced\nproviders:\n"
		for _, label := range labels {
			card, err := b.card(label, latency, engines)
			if err != nil {
				return err
			}
			config += tokenEntry(card.Token)
		}
		_, calls, err := b.newSigners(config, 8*engines)
		if err != nil {
			return err
		}
		rates = append(rates, b.rate(calls...))
	}
	r := row{measure: "RSA-2048, two simulated cards, policy balanced", unit: signatures, peer: "one simulated card", target: 1.8}
	return b.versus(r, rates[0], rates[1])
}
