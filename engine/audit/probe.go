package audit

import (
	"cmp"
	"context"
	"fmt"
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

// A probe does one kind of work on one provider. Its keys take turns, and what they return is thrown away.
type probe struct {
	prober Prober
	keys   []*probeKey
	lanes  int
	next   atomic.Uint64
}

// A probeKey has the forms that its uses allow. A provider may refuse some even so.
type probeKey struct {
	handle uint32
	mu     sync.Mutex // held until a form has worked
	forms  []form
	chosen form
}

// openProbe makes a throwaway key if with is zero.
func openProbe(ctx context.Context, provider Provider, e errand, with ProbeWith) (*probe, error) {
	ctx, cancel := context.WithTimeout(ctx, keyTime)
	defer cancel()
	prober, err := openProber(ctx, provider, e.work.KeySpec(), with, e.why == onRequest)
	if err != nil {
		return nil, err
	}
	p := &probe{prober: prober, lanes: maxLanes}
	for _, key := range prober.Keys() {
		forms, err := formsFor(e.work.Kind, key, cmp.Or(e.bytes, bulkSize), func(r op.Request) (op.Result, error) { return prober.Do(ctx, key.Handle, r) })
		if err != nil {
			prober.Close()
			return nil, fmt.Errorf("the probe's work failed: %w", err)
		}
		p.keys = append(p.keys, &probeKey{handle: key.Handle, forms: forms})
	}
	return p, nil
}

// openProber hands the provider a throwaway key, or failing that has the
// provider generate one. Either is gone when the prober is closed.
func openProber(ctx context.Context, subject Provider, spec provider.KeySpec, with ProbeWith, tallied bool) (Prober, error) {
	if spec.Type == 0 || with != (ProbeWith{}) {
		return subject.Probe(ctx, with, tallied)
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
		prober, err := subject.Probe(ctx, ProbeWith{Throwaway: source}, tallied)
		if err == nil {
			return prober, nil
		}
		reasons = append(reasons, err.Error())
	}
	return nil, fmt.Errorf("%w: %s", errNoThrowaway, strings.Join(slices.Compact(reasons), "; "))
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
				if err := p.keys[p.next.Add(1)%uint64(len(p.keys))].do(ctx, p.prober); err != nil {
					cancel(err)
				}
			}
		})
	}
	wg.Wait()
	return context.Cause(ctx)
}

// do does one operation. The first tries each form until the provider takes one.
func (k *probeKey) do(ctx context.Context, prober Prober) error {
	run := func(f form) error {
		r, err := f()
		if err == nil {
			_, err = prober.Do(ctx, k.handle, r)
		}
		return err
	}
	k.mu.Lock()
	if chosen := k.chosen; chosen != nil {
		k.mu.Unlock()
		return run(chosen)
	}
	defer k.mu.Unlock()
	var first error
	for _, f := range k.forms {
		err := run(f)
		if err == nil {
			k.chosen = f
			return nil
		}
		if first = cmp.Or(first, err); !refusesForm(err) {
			break
		}
	}
	return first
}

func refusesForm(err error) bool {
	code := op.CodeOf(err)
	return code == op.ErrUnsupported || code == op.ErrDenied || code == op.ErrInvalid || code == op.ErrFailed
}
