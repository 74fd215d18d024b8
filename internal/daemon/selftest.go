package daemon

import (
	"bytes"
	"context"
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/scheme"
	"github.com/p11accel/p11accel/ipc/control"
)

var errWrongAnswer = errors.New("the result is wrong")

// selfTests each run one operation on fresh input, and check it with Go's own code.
var selfTests = []struct {
	algorithm op.Algorithm
	run       func(context.Context, engine.Probe) error
}{
	{op.RSA, testSignature(provider.KeySpec{Type: op.KeyRSA, Bits: 2048})},
	{op.ECDSA, testSignature(provider.KeySpec{Type: op.KeyP256, Bits: 256})},
	{op.AES128CBC, testCipher},
	{op.SHA256, testDigest},
	{op.RAND, testRandom},
}

func (d *daemon) selfTest(ctx context.Context, _ *engine.Session, name string) (none control.None, err error) {
	p, err := d.engine.Provider(name)
	if err != nil {
		return none, err
	}
	state := p.State()
	if state.Down != nil {
		return none, state.Down
	}
	probe, err := d.engine.NewProbe(name, true)
	if err != nil {
		return none, err
	}
	defer probe.Close()
	passed, declined := false, errors.New("it offers nothing that can be tested")
	for _, test := range selfTests {
		if _, offered := state.Algorithms[test.algorithm]; !offered {
			continue
		}
		// A token may refuse every throwaway key, and still serve the keys it has.
		switch err := test.run(ctx, probe); {
		case err == nil:
			passed = true
		case errors.Is(err, op.ErrUnsupported):
			declined = err
		default:
			return none, fmt.Errorf("the %s self-test failed: %w", test.algorithm, err)
		}
	}
	if !passed {
		return none, d.testHeldKey(ctx, probe, name, declined)
	}
	return none, nil
}

// testHeldKey is for a provider that takes no throwaway key. It returns declined if it holds none that signs.
func (d *daemon) testHeldKey(ctx context.Context, s engine.Probe, name string, declined error) error {
	for _, p := range d.config().Providers {
		for i := 0; p.Name == name && i < len(p.Held); i++ {
			handle, key, err := s.Key(ctx, provider.KeySource{Locator: p.Held[i]})
			if err != nil {
				declined = err
			} else if err = signAndCheck(ctx, s, handle, key); !errors.Is(err, op.ErrUnsupported) {
				return err
			}
		}
	}
	return declined
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func testSignature(spec provider.KeySpec) func(context.Context, engine.Probe) error {
	throwaway := sync.OnceValues(func() (op.Key, error) { return cpu.Generate(spec) })
	return func(ctx context.Context, s engine.Probe) error {
		key, err := throwaway()
		if err != nil {
			return err
		}
		handle, err := s.LoadKey(ctx, key)
		if err != nil {
			if handle, key, err = s.Key(ctx, provider.KeySource{Generate: &spec}); err != nil {
				return err
			}
		}
		return signAndCheck(ctx, s, handle, key)
	}
}

func signAndCheck(ctx context.Context, s engine.Probe, handle uint32, key op.Key) error {
	r := op.Request{Algorithm: key.Type.Algorithm(), Verb: op.Sign, Hash: crypto.SHA256, Input: randomBytes(sha256.Size)}
	if key.Type == op.KeyRSA {
		r.Padding = op.PadPKCS1
	}
	result, err := s.Do(ctx, engine.Call{Key: handle, Request: r})
	if err != nil {
		return err
	}
	public, err := key.PublicKey()
	if p, ok := public.(*rsa.PublicKey); ok {
		return rsa.VerifyPKCS1v15(p, crypto.SHA256, r.Input, result.Output)
	}
	if err == nil && !scheme.Verifies(key, r.Input, result.Output) {
		return errWrongAnswer
	}
	return err
}

func expect(ctx context.Context, s engine.Probe, request op.Request, want []byte) error {
	result, err := s.Do(ctx, engine.Call{Request: request})
	if err == nil && !bytes.Equal(result.Output, want) {
		return errWrongAnswer
	}
	return err
}

func testCipher(ctx context.Context, s engine.Probe) error {
	r := op.Request{Algorithm: op.AES128CBC, Verb: op.Encrypt, Secret: randomBytes(16), IV: randomBytes(16), Input: randomBytes(1024)}
	block, err := aes.NewCipher(r.Secret)
	if err != nil {
		return err
	}
	want := make([]byte, len(r.Input))
	cipher.NewCBCEncrypter(block, r.IV).CryptBlocks(want, r.Input)
	return expect(ctx, s, r, want)
}

func testDigest(ctx context.Context, s engine.Probe) error {
	input := randomBytes(1024)
	want := sha256.Sum256(input)
	return expect(ctx, s, op.Request{Algorithm: op.SHA256, Verb: op.Digest, Input: input}, want[:])
}

func testRandom(ctx context.Context, s engine.Probe) error {
	_, err := s.Do(ctx, engine.Call{Request: op.Request{Algorithm: op.RAND, Verb: op.Generate, Size: 32}})
	return err
}
