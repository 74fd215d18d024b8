package speed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/ipc/client"
)

// A caller is one connection, with the test's key open on it.
type caller struct {
	*client.Client
	key *client.Key // nil if the test has none
}

// A workload is a test's callers on one provider.
type workload struct {
	test    test
	callers []caller
}

func (r *runner) openWorkload(ctx context.Context, t test, p target, connections int) (*workload, error) {
	material, err := throwawayKey(ctx, t)
	if err != nil {
		return nil, err
	}
	w := &workload{test: t}
	for range connections {
		c, err := r.dial(ctx, p.name)
		if err != nil {
			w.close()
			return nil, err
		}
		var key *client.Key
		switch {
		case r.Key != "" && material.Type != 0:
			key, err = c.OpenKey(ctx, r.Key)
		case material.Type != 0:
			key, err = c.LoadKey(ctx, material)
			if errors.Is(err, op.ErrUnsupported) && p.offers(t) {
				err = fmt.Errorf("%w; to measure with a key that it holds, use -key NAME", err)
			}
		}
		w.callers = append(w.callers, caller{c, key})
		if err != nil {
			w.close()
			return nil, err
		}
	}
	return w, nil
}

func (w *workload) close() {
	for _, c := range w.callers {
		c.Close()
	}
}

// throwawayKey returns the zero Key for a test that needs none.
func throwawayKey(ctx context.Context, t test) (op.Key, error) {
	spec := audit.Kind{Algorithm: t.algorithm, Bits: t.key.Bits}.KeySpec()
	if spec.Type == 0 {
		return op.Key{}, nil
	}
	return audit.ProbeKey(ctx, spec)
}

// fits reports whether t can run on a named key.
func (t test) fits(key op.Key) bool {
	info := t.algorithm.Info()
	if t.isBulk() {
		return info.Secret == key.Type && (info.KeySize == 0 || info.KeySize == key.Size())
	}
	return t.key.Type == key.Type && t.key.Bits == key.Bits
}

func randomBytes(size int) []byte {
	b := make([]byte, size)
	rand.Read(b)
	return b
}

// calls returns jobs calls for each connection. It makes one call on each
// first, so that no timing includes loading a key or sharing memory.
func (w *workload) calls(ctx context.Context, verb op.Verb, size, jobs int) ([]meter.Call, error) {
	request, err := w.request(ctx, verb, size)
	if err != nil {
		return nil, err
	}
	var calls []meter.Call
	for _, c := range w.callers {
		for range jobs {
			calls = append(calls, c.call(request))
		}
		if err := calls[len(calls)-1](ctx); err != nil {
			return nil, err
		}
	}
	return calls, nil
}

// call uses ordinary memory, so that the copies which a library makes are timed too.
func (c caller) call(request op.Request) meter.Call {
	switch request.Algorithm.Info().Class {
	case op.ClassRandom:
		out := make([]byte, request.Size)
		return func(ctx context.Context) error { return c.Random(ctx, out) }
	case op.ClassCipher:
		out := make([]byte, len(request.Input))
		return func(ctx context.Context) error {
			_, err := c.DoInto(ctx, out, c.key, request)
			return err
		}
	}
	return func(ctx context.Context) error {
		_, err := c.Do(ctx, c.key, request)
		return err
	}
}

// request builds the operation to time. What is verified or decrypted is first
// made by the same provider.
func (w *workload) request(ctx context.Context, verb op.Verb, size int) (op.Request, error) {
	first, info := w.callers[0], w.test.algorithm.Info()
	r := op.Request{Algorithm: w.test.algorithm, Verb: verb, IV: randomBytes(info.IVSize)}
	switch r.Algorithm {
	case op.RSA:
		r.Padding, r.Input = op.PadPKCS1, randomBytes(36) // as long as OpenSSL's
		if rule, restricted := first.key.Info().Key.PSS(); restricted {
			r = rule.Request()
			r.Verb, r.Input = verb, randomBytes(r.Hash.Size())
		}
	case op.ECDH:
		r.Input = first.key.Info().Key.Public[0] // the key's own point costs as much as any other
	case op.DSA, op.ECDSA:
		r.Input = randomBytes(20)
	case op.DH:
		r.Input = first.key.Info().Key.Public[1] // the generator is a valid peer's value
	case op.RAND:
		r.Size = size
	default:
		if info.SignatureSize > 0 {
			size = 20 // as long as OpenSSL's
		} else if info.Class == op.ClassPublicKey {
			return r, op.ErrUnsupported.Errorf("there is no test of %s", r.Algorithm)
		}
		if info.BlockSize > 1 && size%info.BlockSize != 0 {
			return r, op.ErrUnsupported.Errorf("%d bytes are not whole blocks", size)
		}
		r.Input = randomBytes(size)
	}

	forward := r
	switch verb {
	case op.Verify:
		forward.Verb = op.Sign
	case op.Decrypt:
		forward.Verb = op.Encrypt
	default:
		return r, nil
	}
	made, err := first.Do(ctx, first.key, forward)
	if err != nil {
		return r, fmt.Errorf("making something to %s: %w", verb, err)
	}
	if verb == op.Verify {
		r.Tag = made.Output
	} else {
		r.Input, r.Tag = made.Output, made.Tag
	}
	return r, nil
}
