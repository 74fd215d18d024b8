package main

import (
	"cmp"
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
		name   string
		kind   proxytest.KeyKind
		target float64
	}{{"RSA-2048", proxytest.RSA2048, 0.9}, {"RSA-4096", proxytest.RSA4096, 0.45}} {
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
				r.measure, r.target = fmt.Sprintf(measure, key.name, p.name, "scalar path"), 0
			}
			p.options.Identity = identity
			if err := b.compareProxy(r, d, p.options); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) compareProxy(r row, d *daemontest.Daemon, o proxytest.Options) error {
	offloading, err := b.proxy(d, o)
	if err != nil {
		return err
	}
	o.Edit = without("ssl_engine|ssl-provider|ssl-propquery|ssl-mode-async")
	alone, err := b.proxy(nil, o)
	if err != nil {
		return err
	}
	return b.versus(r, func() (cost float64, err error) {
		err = b.offloaded(d, "rsaprivate", func() (done int, err error) {
			cost, done, err = b.handshakeCost(offloading, d.PID())
			return done, err
		})
		return cost, err
	}, func() (float64, error) {
		cost, _, err := b.handshakeCost(alone)
		return cost, err
	})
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
