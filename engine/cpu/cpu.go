// Package cpu is the built-in provider, which computes on the host's own
// processor. Start at [New], and at kernels.go for the ways that it does RSA.
package cpu

import (
	"context"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// Provider implements [provider.Provider].
type Provider struct {
	state   provider.State
	kernels []candidate  // those that may be used
	plans   map[int]plan // by the size of key
}

// New returns a provider for a value of the `kernel` setting. If that names a
// kernel which cannot be used, the provider is down and says why.
func New(kernel string) *Provider { return newProvider(kernel, kernels, measure) }

func newProvider(setting string, candidates []candidate, measure measurer) *Provider {
	p := &Provider{plans: map[int]plan{}, state: provider.State{
		Software:   true,
		Algorithms: map[op.Algorithm]provider.Capability{},
		Omitted:    map[op.Algorithm]string{},
	}}
	p.chooseKernels(setting, candidates, measure)
	p.state.Gainless = gainless(p.wayFor, HasIFMA())
	for _, a := range op.Algorithms() {
		switch {
		case a == op.RSA:
			var batch int
			for _, plan := range p.plans {
				batch = max(batch, plan.batch())
			}
			p.state.Algorithms[a] = provider.Capability{Batch: batch}
		case routineFor(a, a.Info()) != nil:
			p.state.Algorithms[a] = provider.Capability{}
		default:
			p.state.Omitted[a] = onlyOnTokens
		}
	}
	return p
}

const onlyOnTokens = "runs only on tokens"

// A routine does one task of the algorithm with this row.
type routine func(t *provider.Task, info op.Info) error

// routineFor returns nil for a row that is not implemented here, and for RSA,
// which takes whole batches. What the provider offers derives from it.
func routineFor(a op.Algorithm, info op.Info) routine {
	switch {
	case a == op.ECDSA:
		return runECDSA
	case a == op.ECDH:
		return runECDH
	case info.SignatureSize > 0:
		return runSeeded
	case a == op.RAND:
		return runRandom
	case info.Mode == op.ModeGCM && info.Secret == op.KeyAES:
		return runGCM
	case isBlockMode(info.Mode) && blockCipher(info.Secret) != nil:
		return runBlocks
	case isDigest(info), isHMAC(info), isRC4(info):
		return runStream
	}
	return nil
}

func unsupported(a op.Algorithm) error { return op.ErrUnsupported.Errorf("%s %s", a, onlyOnTokens) }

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
	switch t := material.Type; {
	case t == op.KeyRSA:
		return p.loadRSA(*material)
	case t.Algorithm() == op.ECDSA:
		return loadECDSA(*material)
	case t.Seeded():
		return loadSeeded(*material)
	case t.Secret():
		return &secretKey{facts: factsOf(*material), bytes: material.Private[0]}, nil
	}
	return nil, op.ErrUnsupported.Errorf("%s %s", material.Type, onlyOnTokens)
}

// facts gives a key type its Facts method.
type facts provider.KeyFacts

func factsOf(k op.Key) facts             { return facts{Public: k.PublicOnly(), Forms: provider.Raw} }
func (f facts) Facts() provider.KeyFacts { return provider.KeyFacts(f) }

// Run implements [provider.Provider].
func (p *Provider) Run(batch []*provider.Task) {
	if batch[0].Algorithm == op.RSA {
		p.runRSA(batch)
		return
	}
	for _, t := range batch {
		info := t.Algorithm.Info()
		if run := routineFor(t.Algorithm, info); run != nil {
			t.Err = run(t, info)
		} else {
			t.Err = unsupported(t.Algorithm)
		}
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
