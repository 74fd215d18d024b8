package main

import (
	"cmp"
	"context"
	"math"
	"regexp"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
)

const (
	tlsClients = 64
	handshakes = "handshakes/s"
)

// proxy starts a proxy and warms it up. d is nil for one that does not offload.
func (b *bench) proxy(d *daemontest.Daemon, o proxytest.Options) (*proxytest.Proxy, error) {
	o.Lib = b.lib
	if d != nil {
		o.Socket = d.Socket
	}
	p, err := proxytest.Start(b.ctx, o)
	if err != nil {
		return nil, err
	}
	b.atEnd(p.Stop)
	return p, p.Client().Handshakes(b.ctx, tlsClients, tlsClients).Err()
}

// load makes full TLS 1.3 handshakes for one period.
func (b *bench) load(p *proxytest.Proxy) (proxytest.Result, error) {
	ctx, cancel := context.WithTimeout(b.ctx, b.period)
	defer cancel()
	result := p.Client().Handshakes(ctx, math.MaxInt32, tlsClients)
	return result, cmp.Or(b.ctx.Err(), result.Err())
}

// handshakeRate checks, unless d is nil, that each handshake added to statistic.
func (b *bench) handshakeRate(p *proxytest.Proxy, d *daemontest.Daemon, statistic string) sampler {
	return func() (rate float64, err error) {
		work := func() (int, error) {
			result, err := b.load(p)
			rate = result.Rate()
			return result.Done, err
		}
		if d == nil {
			_, err = work()
		} else {
			err = b.offloaded(d, statistic, work)
		}
		return rate, err
	}
}

// without returns an edit that drops the lines whose first word matches.
func without(pattern string) func(string) string {
	lines := regexp.MustCompile(`(?m)^\s*(` + pattern + `).*$`)
	return func(config string) string { return lines.ReplaceAllString(config, "") }
}
