package cpu

import (
	"crypto/rsa"

	"github.com/p11accel/p11accel/engine/cpu/ifma"
	"github.com/p11accel/p11accel/engine/cpu/scalar"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

type rsaKey struct {
	facts
	public *scalar.PublicKey
	scalar *scalar.Key // nil for a public key
	vector *ifma.Key   // nil unless the kernel takes it
}

func loadRSA(material op.Key, vector bool) (provider.Key, error) {
	public, err := material.PublicKey()
	if err != nil {
		return nil, err
	}
	k := &rsaKey{facts: factsOf(material)}
	if k.public, err = scalar.NewPublicKey(public.(*rsa.PublicKey)); err != nil {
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
	if k.scalar, err = scalar.NewKey(private); err != nil {
		return nil, op.ErrInvalid.Errorf("%w", err)
	}
	if vector {
		k.vector, _ = ifma.NewKey(private) // the scalar path has the keys that it declines
	}
	return k, nil
}

func wipeRSA(k *rsa.PrivateKey) {
	for _, n := range append(k.Primes, k.D, k.Precomputed.Dp, k.Precomputed.Dq, k.Precomputed.Qinv) {
		if n != nil {
			clear(n.Bits())
		}
	}
}

func (k *rsaKey) Close() {
	if k.scalar != nil {
		k.scalar.Close()
	}
	if k.vector != nil {
		k.vector.Wipe()
	}
}

// lanes is what one batch needs.
type lanes struct {
	batcher
	ops [ifma.Batch]ifma.Op
}

func (p *Provider) runRSA(batch []*provider.Task) {
	var done [ifma.Batch]bool
	if p.lanes != nil && !batch[0].Verb.Public() {
		l := p.lanes.Get().(*lanes)
		done = l.run(batch)
		p.lanes.Put(l)
	}
	for i, t := range batch {
		k, out := t.Key.(*rsaKey), room(t, len(t.Input))
		switch {
		case t.Verb.Public():
			t.Err = k.public.Public(out, t.Input)
		case !done[i]:
			t.Err = k.scalar.Private(out, t.Input)
		}
	}
}

// run reports which tasks now have a checked result. The rest, whose key the
// kernel does not take or whose lane failed its check, are for the scalar path.
func (l *lanes) run(batch []*provider.Task) (done [ifma.Batch]bool) {
	ops := l.ops[:0]
	var taskOf [ifma.Batch]int
	for i, t := range batch {
		if k := t.Key.(*rsaKey).vector; k != nil {
			taskOf[len(ops)] = i
			ops = append(ops, ifma.Op{Key: k, In: t.Input, Out: room(t, len(t.Input))})
		}
	}
	if len(ops) > 0 {
		l.Private(ops)
	}
	for lane, o := range ops {
		done[taskOf[lane]] = o.OK
	}
	clear(ops)
	return done
}
