package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

func compareHandshakes(b *bench) error {
	d, err := b.daemon("")
	if err != nil {
		return err
	}
	proxies := []struct {
		name    string
		options proxytest.Options
	}{
		{"nginx with 16 workers", proxytest.Options{Snippet: "nginx-engine.conf", Workers: 16}},
		{"asynchronous HAProxy", proxytest.Options{Snippet: "haproxy-provider.cfg", Workers: cores}},
	}
	for _, key := range []struct {
		name                string
		kind                proxytest.KeyKind
		target, withoutIFMA float64
	}{{"RSA-2048", proxytest.RSA2048, 0.9, 0.77}, {"RSA-4096", proxytest.RSA4096, 0.45, 0.63}} {
		identity, err := proxytest.NewIdentity(b.dir, string(key.kind), key.kind)
		if err != nil {
			return err
		}
		for _, p := range proxies {
			const measure = "CPU per handshake, %s, %s, %s"
			r := row{measure: fmt.Sprintf(measure, key.name, p.name, "IFMA kernel"), unit: "µs",
				peer: "the proxy alone", lowerIsBetter: true, target: key.target}
			if !cpu.HasIFMA() {
				b.skip(r, needsIFMA)
				r.measure, r.target = fmt.Sprintf(measure, key.name, p.name, "without IFMA"), 0
				if p.options.Snippet == "nginx-engine.conf" {
					r.target = key.withoutIFMA
				}
			}
			p.options.Identity = identity
			if err := b.compareProxy(r, d, "rsaprivate", p.options, p.options); err != nil {
				return err
			}
		}
	}
	return nil
}

// compareCurves measures nginx under `offload: when-faster`, with PEM keys and with named ones.
func compareCurves(b *bench) error {
	for _, key := range []struct {
		name   string
		kind   proxytest.KeyKind
		named  bool
		target float64
	}{
		{"P-256 PEM key, when-faster", proxytest.P256, false, 1.03},
		{"P-384 PEM key, when-faster", proxytest.P384, false, 1.03},
		{"P-521 PEM key, when-faster", proxytest.P521, false, 1.03},
		{"named P-256 key", proxytest.P256, true, 1.15},
		{"named P-521 key", proxytest.P521, true, 1.15},
	} {
		identity, err := proxytest.NewIdentity(b.dir, string(key.kind), key.kind)
		if err != nil {
			return err
		}
		plain := proxytest.Options{Snippet: "nginx-engine.conf", Workers: 16, Identity: identity}
		ours, config, statistic := plain, "offload: when-faster\n", ""
		if key.named {
			ours.Snippet, ours.Identity.KeyFile, statistic = "nginx-engine-named.conf", "", "ecdsasign"
			config += fmt.Sprintf("keys: [{name: %s, file: %q}]", keyName, identity.KeyFile)
		}
		d, err := b.daemon(config)
		if err != nil {
			return err
		}
		r := row{measure: "CPU per handshake, " + key.name + ", nginx with 16 workers", unit: "µs",
			peer: "the proxy alone", lowerIsBetter: true, target: key.target}
		if err := b.compareProxy(r, d, statistic, ours, plain); err != nil {
			return err
		}
	}
	return nil
}

// compareProxy checks that each handshake adds to statistic. With none, the library chooses, and must only have asked.
func (b *bench) compareProxy(r row, d *daemontest.Daemon, statistic string, ours, plain proxytest.Options) error {
	offloading, err := b.proxy(d, ours)
	if err != nil {
		return err
	}
	if statistic == "" {
		if err := b.wasAdvised(d); err != nil {
			return err
		}
	}
	plain.Edit = without("ssl_engine|ssl-provider|ssl-propquery|ssl-mode-async")
	alone, err := b.proxy(nil, plain)
	if err != nil {
		return err
	}
	return b.versusFor(2*shortPeriod, r, func() (cost float64, err error) {
		if statistic == "" {
			cost, _, err = b.handshakeCost(offloading, d.PID())
			return cost, err
		}
		err = b.offloaded(d, statistic, func() (done int, err error) {
			cost, done, err = b.handshakeCost(offloading, d.PID())
			return done, err
		})
		return cost, err
	}, func() (float64, error) {
		cost, _, err := b.handshakeCost(alone)
		return cost, err
	})
}

// wasAdvised fails unless a library has asked what to keep, since one that failed to load would leave OpenSSL racing itself.
func (b *bench) wasAdvised(d *daemontest.Daemon) error {
	status, err := b.status(d)
	if err == nil && status.Advised == 0 {
		return errors.New("the proxy never asked the daemon which work to keep")
	}
	return err
}

// handshakeCost returns the microseconds that p and its helpers spend on each.
func (b *bench) handshakeCost(p *proxytest.Proxy, helpers ...int) (cost float64, done int, err error) {
	family, err := meter.Family(p.PID())
	if err != nil {
		return 0, 0, err
	}
	family = append(family, helpers...)
	before, errBefore := meter.CPU(family...)
	result, err := b.load(p)
	after, errAfter := meter.CPU(family...)
	return micros(after-before) / float64(result.Done), result.Done, cmp.Or(err, errBefore, errAfter)
}
