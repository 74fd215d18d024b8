package main

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"math"
	"math/big"
	"slices"

	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/client"
)

func compareScale(b *bench) error {
	connections, keyCount := 5000, 10000
	if b.quick {
		connections, keyCount = 250, 500
	}
	keys, err := b.manyKeys(keyCount)
	if err != nil {
		return err
	}
	d, err := b.daemon("")
	if err != nil {
		return err
	}
	each, err := b.loadKeys(d, connections, keys)
	if err != nil {
		return err
	}
	// Each caller goes round its own share of the keys, and so of the connections.
	ours := make([]meter.Call, saturating)
	for i := range ours {
		share, next := each[i*len(each)/saturating:(i+1)*len(each)/saturating], 0
		ours[i] = func(ctx context.Context) error {
			next++
			return share[next%len(share)](ctx)
		}
	}
	_, theirs, err := b.newSigners("", saturating)
	if err != nil {
		return err
	}
	load := fmt.Sprintf("%s connections and %s keys", figure(float64(connections)), figure(float64(keyCount)))
	r := row{measure: "RSA-2048, " + load, unit: signatures, peer: "one key", target: 0.8}
	if err := b.versus(r, b.rate(ours...), b.rate(theirs...)); err != nil {
		return err
	}
	memory, err := peakMemory(d)
	if err == nil {
		b.add(row{measure: "Peak memory with " + load, unit: "MB", lowerIsBetter: true, target: 500, ours: memory})
	}
	return err
}

// loadKeys returns a call for each key. It has signed once, so that what the
// daemon sets up on first use is counted in its memory and not in its rate.
func (b *bench) loadKeys(d *daemontest.Daemon, connections int, keys []*rsa.PrivateKey) ([]meter.Call, error) {
	clients := make([]*client.Client, connections)
	for i := range clients {
		var err error
		if clients[i], err = b.dial(d); err != nil {
			return nil, err
		}
	}
	calls := make([]meter.Call, len(keys))
	return calls, b.inParallel(len(keys), func(ctx context.Context, i int) error {
		key, err := clients[i%connections].LoadPrivateKey(ctx, keys[i])
		if err != nil {
			return err
		}
		calls[i] = signWith(key)
		return calls[i](ctx)
	})
}

// manyKeys pairs a few primes in every way. The keys all differ, and are worthless.
func (b *bench) manyKeys(n int) ([]*rsa.PrivateKey, error) {
	// Each of these has two primes that suit the usual exponent.
	parents := make([]*rsa.PrivateKey, int(math.Sqrt(float64(n)/2))+2)
	if err := b.inParallel(len(parents), func(_ context.Context, i int) (err error) {
		parents[i], err = rsa.GenerateKey(rand.Reader, 2048)
		return err
	}); err != nil {
		return nil, err
	}
	var primes []*big.Int
	for _, parent := range parents {
		primes = append(primes, parent.Primes...)
	}
	one, e := big.NewInt(1), parents[0].E
	var keys []*rsa.PrivateKey
	for i, p := range primes {
		for _, q := range primes[:i] {
			totient := new(big.Int).Mul(new(big.Int).Sub(p, one), new(big.Int).Sub(q, one))
			keys = append(keys, &rsa.PrivateKey{
				PublicKey: rsa.PublicKey{N: new(big.Int).Mul(p, q), E: e},
				D:         new(big.Int).ModInverse(big.NewInt(int64(e)), totient),
				Primes:    []*big.Int{p, q},
			})
		}
	}
	return keys[:n], nil
}

// inParallel runs do for each number below n, enough at a time to use every core.
func (b *bench) inParallel(n int, do func(ctx context.Context, i int) error) error {
	calls := make([]meter.Call, n)
	for i := range calls {
		calls[i] = func(ctx context.Context) error { return do(ctx, i) }
	}
	for some := range slices.Chunk(calls, saturating) {
		if _, err := meter.Run(b.ctx, 0, some...); err != nil {
			return err
		}
	}
	return nil
}
