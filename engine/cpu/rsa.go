package cpu

import (
	"crypto/rsa"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/cpu/internal/general"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
	"github.com/p11accel/p11accel/engine/internal/modular"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

type rsaKey struct {
	facts
	public *modular.PublicKey
	bits   int
	// forms is indexed like the provider's kernels, with nil where one does not hold the key.
	forms   []kernel.Key
	general *general.Key // nil for a public key, or if a kernel has the last word
	closed  atomic.Bool
}

func (p *Provider) loadRSA(material op.Key) (provider.Key, error) {
	public, err := material.PublicKey()
	if err != nil {
		return nil, err
	}
	k := &rsaKey{facts: factsOf(material), forms: make([]kernel.Key, len(p.kernels))}
	if k.public, err = modular.NewPublicKey(public.(*rsa.PublicKey)); err != nil {
		return nil, op.ErrUnsupported.Errorf("%w", err)
	}
	if len(material.Private) == 0 {
		return k, nil
	}
	parsed, err := material.PrivateKey()
	if err != nil {
		return nil, err
	}
	private := parsed.(*rsa.PrivateKey)
	defer wipeRSA(private)
	private.Precompute()
	if err := k.loadPrivate(private, p); err != nil {
		k.Close()
		return nil, op.ErrInvalid.Errorf("%w", err)
	}
	return k, nil
}

// loadPrivate offers the key to the kernels of its size's plan, and keeps it in the
// general way too unless one of them has the last word, since each form costs memory.
func (k *rsaKey) loadPrivate(private *rsa.PrivateKey, p *Provider) (err error) {
	if err := general.CheckKey(private); err != nil {
		return err
	}
	k.bits = private.N.BitLen()
	plan := p.plans[k.bits]
	var form kernel.Key
	for _, s := range plan.stages {
		if form = k.forms[s.kernel]; form == nil {
			form, _ = p.kernels[s.kernel].Load(private)
			k.forms[s.kernel] = form
		}
	}
	if plan.settled && form != nil {
		return nil
	}
	k.general, err = general.NewKey(private)
	return err
}

func wipeRSA(k *rsa.PrivateKey) {
	for _, n := range append(k.Primes, k.D, k.Precomputed.Dp, k.Precomputed.Dq, k.Precomputed.Qinv) {
		if n != nil {
			clear(n.Bits())
		}
	}
}

func (k *rsaKey) Close() {
	k.closed.Store(true)
	if k.general != nil {
		k.general.Close()
	}
	for _, form := range k.forms {
		if form != nil {
			form.Wipe()
		}
	}
}

func (p *Provider) runRSA(batch []*provider.Task) {
	if batch[0].Verb.Public() {
		for _, t := range batch {
			t.Err = t.Key.(*rsaKey).public.Public(room(t, len(t.Input)), t.Input)
		}
		return
	}
	r := rounds.Get().(*round)
	r.waiting = append(r.waiting[:0], batch...)
	for _, s := range p.plans[batch[0].Key.(*rsaKey).bits].stages { // a batch has keys of one size
		r.run(p.kernels[s.kernel].Kernel, s)
	}
	for _, t := range r.waiting {
		t.Err = t.Key.(*rsaKey).lastResort(room(t, len(t.Input)), t.Input)
	}
	clear(r.waiting)
	rounds.Put(r)
}

// A round is a batch on its way down a plan. Rounds are pooled,
// because a slice that is passed to an interface cannot stay on the stack.
type round struct {
	waiting []*provider.Task // those with no checked result yet
	ops     []kernel.Op
}

var rounds = sync.Pool{New: func() any { return new(round) }}

// run gives a stage's kernel the waiting tasks whose keys it holds.
func (r *round) run(code kernel.Kernel, s stage) {
	r.ops = r.ops[:0]
	for _, t := range r.waiting {
		if form := t.Key.(*rsaKey).forms[s.kernel]; form != nil {
			r.ops = append(r.ops, kernel.Op{Key: form, In: t.Input, Out: room(t, len(t.Input))})
		}
	}
	for from := 0; len(r.ops)-from >= s.least; from += s.most {
		code.Private(r.ops[from:min(from+s.most, len(r.ops))])
	}
	still, next := r.waiting[:0], 0
	for _, t := range r.waiting {
		if t.Key.(*rsaKey).forms[s.kernel] != nil {
			if next++; r.ops[next-1].OK {
				continue
			}
		}
		still = append(still, t)
	}
	r.waiting = slices.Delete(r.waiting, len(still), len(r.waiting))
	clear(r.ops)
}

// lastResort does what no kernel did in the general way, or else says why they failed.
func (k *rsaKey) lastResort(dst, src []byte) error {
	if k.general != nil {
		return k.general.Private(dst, src)
	}
	if err := k.public.Check(dst, src); err != nil {
		return err
	}
	if k.closed.Load() {
		return general.ErrClosed
	}
	return general.ErrCheck
}
