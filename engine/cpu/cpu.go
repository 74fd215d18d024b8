// Package cpu is the built-in provider, which computes on the host's own
// processor. Start at [New].
package cpu

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/p11accel/p11accel/engine/cpu/ifma"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// The values of the `kernel` setting.
const (
	KernelAuto   = "auto"
	KernelIFMA   = "ifma"
	KernelScalar = "scalar"
)

// A batcher is the IFMA kernel's scratch memory.
type batcher interface{ Private(ops []ifma.Op) }

// Provider implements [provider.Provider].
type Provider struct {
	state provider.State
	lanes *sync.Pool // of *lanes; nil on the scalar path
}

// New returns a provider that uses the named RSA kernel. If that is the IFMA
// kernel and it cannot be used, the provider is down and says why.
func New(kernel string) *Provider {
	if kernel == KernelScalar {
		return newProvider("scalar RSA, as configured", nil)
	}
	err := usableIFMA()
	if err == nil {
		return newProvider("AVX-512 IFMA RSA kernel", func() batcher { return ifma.NewWorker() })
	}
	p := newProvider(fmt.Sprintf("scalar RSA, as %v", err), nil)
	if kernel == KernelIFMA {
		p.state.Down = fmt.Errorf("`kernel: ifma` is set, but %w: use `kernel: auto`", err)
	} else if ifma.Available() {
		p.state.Warnings = []string{err.Error()}
	}
	return p
}

var usableIFMA = sync.OnceValue(func() error {
	if !ifma.Available() {
		return errors.New("this CPU has no AVX-512 IFMA")
	}
	if err := ifma.SelfTest(); err != nil {
		return fmt.Errorf("the IFMA kernel failed its self-test (%w)", err)
	}
	return nil
})

func newProvider(description string, newBatcher func() batcher) *Provider {
	p := &Provider{state: provider.State{
		Description: "host processor, " + description,
		Software:    true,
		Algorithms:  map[op.Algorithm]provider.Capability{},
		Omitted:     map[op.Algorithm]string{op.DSA: "runs only on tokens", op.DH: "runs only on tokens"},
	}}
	for _, a := range op.Algorithms() {
		if p.state.Omitted[a] == "" {
			p.state.Algorithms[a] = provider.Capability{}
		}
	}
	if newBatcher != nil {
		p.state.Algorithms[op.RSA] = provider.Capability{Batch: ifma.Batch}
		p.lanes = &sync.Pool{New: func() any { return &lanes{batcher: newBatcher()} }}
	}
	return p
}

// State implements [provider.Provider].
func (p *Provider) State() *provider.State { return &p.state }

// Close implements [provider.Provider].
func (p *Provider) Close() error { return nil }

// Load implements [provider.Provider].
func (p *Provider) Load(_ context.Context, source provider.KeySource) (provider.Key, error) {
	if source.Locator != "" {
		return nil, op.ErrUnsupported.Errorf("stores no keys")
	}
	material := source.Material
	if source.Generate != nil {
		generated, err := Generate(*source.Generate)
		if err != nil {
			return nil, err
		}
		material = &generated
	}
	switch material.Type.Algorithm() {
	case op.RSA:
		return loadRSA(*material, p.lanes != nil)
	case op.ECDSA:
		return loadECDSA(*material)
	case 0:
		return &secretKey{facts: factsOf(*material), bytes: material.Private[0]}, nil
	}
	return nil, op.ErrUnsupported.Errorf("%s runs only on tokens", material.Type)
}

// facts gives a key type its Facts method.
type facts provider.KeyFacts

func factsOf(k op.Key) facts             { return facts{Public: k.PublicOnly(), Forms: provider.Raw} }
func (f facts) Facts() provider.KeyFacts { return provider.KeyFacts(f) }

// Run implements [provider.Provider].
func (p *Provider) Run(batch []*provider.Task) {
	t := batch[0]
	switch info := t.Algorithm.Info(); {
	case t.Algorithm == op.RSA:
		p.runRSA(batch)
	case t.Algorithm == op.ECDSA:
		t.Err = runECDSA(t)
	case t.Algorithm == op.RAND:
		runRandom(t)
	case info.Mode == op.ModeGCM:
		t.Err = runGCM(t)
	case info.Mode != 0 && info.Mode != op.ModeStream:
		t.Err = runBlocks(t, info)
	default:
		t.Err = runStream(t)
	}
}

// room extends t's output by n bytes, and returns them.
func room(t *provider.Task, n int) []byte {
	if cap(t.Result.Output) < n {
		t.Result.Output = make([]byte, n)
	}
	t.Result.Output = t.Result.Output[:n]
	return t.Result.Output
}
