package audit

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

const (
	// bulkSize is well clear of the 512 bytes under which Solaris keeps a
	// cipher or digest in software.
	bulkSize = 4096
	maxBytes = 1 << 20
	// maxLanes is how many of a probe's operations may be under way at once.
	maxLanes = 8
	// keyTime bounds the making of a probe's key, which is slow on some tokens.
	keyTime = 2 * time.Minute
)

// A probe does one kind of work on one provider, with a key of its own.
type probe struct {
	kind    Kind
	prober  Prober
	request op.Request
	lanes   int
}

func openProbe(ctx context.Context, provider Provider, kind Kind, bytes int, tallied bool) (*probe, error) {
	ctx, cancel := context.WithTimeout(ctx, keyTime)
	defer cancel()
	prober, err := openProber(ctx, provider, kind.KeySpec(), tallied)
	if err != nil {
		return nil, err
	}
	p := &probe{kind: kind, prober: prober, lanes: maxLanes}
	if p.request, err = p.prepare(ctx, cmp.Or(bytes, bulkSize)); err != nil {
		prober.Close()
		return nil, fmt.Errorf("the probe's work failed: %w", err)
	}
	return p, nil
}

// openProber hands the provider a throwaway key, or failing that has the
// provider generate one. Either is gone when the prober is closed.
func openProber(ctx context.Context, subject Provider, spec provider.KeySpec, tallied bool) (Prober, error) {
	if spec.Type == 0 {
		return subject.Probe(ctx, nil, tallied)
	}
	key, err := ProbeKey(ctx, spec)
	if err != nil {
		return nil, fmt.Errorf("no key for the probe: %w", err)
	}
	sources := []*provider.KeySource{{Material: &key}, {Generate: &spec}}
	if spec.Type.Secret() {
		// A secret is quick to generate, and a refusal to import one shows only in use.
		slices.Reverse(sources)
	}
	var reasons []string
	for _, source := range sources {
		prober, err := subject.Probe(ctx, source, tallied)
		if err == nil {
			return prober, nil
		}
		reasons = append(reasons, err.Error())
	}
	return nil, fmt.Errorf("the provider would neither import nor generate a key for the probe: %s", strings.Join(slices.Compact(reasons), "; "))
}

// prepare returns the request to repeat. It picks the forms that the oldest
// cards have.
func (p *probe) prepare(ctx context.Context, bytes int) (op.Request, error) {
	r := op.Request{Algorithm: p.kind.Algorithm}
	info := r.Algorithm.Info()
	switch {
	case info.Class == op.ClassRandom:
		r.Verb, r.Size = op.Generate, bytes
	case info.Class == op.ClassCipher:
		r.Verb, r.Input, r.IV = op.Encrypt, randomBytes(bytes+(info.BlockSize-bytes%info.BlockSize)%info.BlockSize), randomBytes(info.IVSize)
		switch info.Mode {
		case op.ModeGCM:
			r.Size = 16
		case op.ModeCTR:
			clear(r.IV[len(r.IV)-4:]) // a counter that wraps would make two jobs
		}
	case info.Class == op.ClassDigest, info.Class == op.ClassMAC:
		r.Verb, r.Input = op.Digest, randomBytes(bytes)
	case r.Algorithm == op.DH:
		group := p.prober.Public()
		modulus, generator := new(big.Int).SetBytes(group.Public[0]), new(big.Int).SetBytes(group.Public[1])
		peer := generator.Exp(generator, derive("peer", 160), modulus)
		r.Verb, r.Input = op.Derive, peer.FillBytes(make([]byte, group.Size()))
	case r.Algorithm == op.RSA && p.kind.Public:
		r.Verb, r.Padding, r.Input = op.Encrypt, op.PadPKCS1, randomBytes(48)
	case r.Algorithm == op.RSA:
		r.Verb, r.Padding, r.Hash, r.Input = op.Sign, op.PadPKCS1, crypto.SHA256, randomBytes(32)
	case r.Algorithm == op.ECDSA, r.Algorithm == op.DSA:
		r.Verb, r.Input = op.Sign, randomBytes(32)
		if p.kind.Public {
			signed, err := p.prober.Do(ctx, r)
			r.Verb, r.Tag = op.Verify, signed.Output
			return r, err
		}
	default:
		return r, op.ErrUnsupported.Errorf("there is no probe for %s", r.Algorithm)
	}
	return r, nil
}

// work does n operations, and stops at the first that fails.
func (p *probe) work(ctx context.Context, n int) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var started atomic.Int64
	var wg sync.WaitGroup
	for range min(n, p.lanes) {
		wg.Go(func() {
			for ctx.Err() == nil && started.Add(1) <= int64(n) {
				if _, err := p.prober.Do(ctx, p.next()); err != nil {
					cancel(err)
				}
			}
		})
	}
	wg.Wait()
	return context.Cause(ctx)
}

// next varies the request, so that no module can answer from memory.
func (p *probe) next() op.Request {
	r := p.request
	if r.Verb != op.Verify && r.Verb != op.Derive {
		r.Input = randomBytes(len(r.Input))
	}
	return r
}

func randomBytes(n int) []byte {
	if n == 0 {
		return nil
	}
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}
