package daemon

import (
	"bytes"
	"context"
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/scheme"
	"github.com/p11accel/p11accel/engine/seeded"
	"github.com/p11accel/p11accel/ipc/control"
)

var errWrongAnswer = errors.New("the result is wrong")

// storedTries is how many of a provider's stored keys a self-test tries for each algorithm.
const storedTries = 4

// A selfTest runs one operation on fresh input, and checks it with the host's own code.
type selfTest struct {
	algorithm op.Algorithm
	key       op.KeyType // zero if it takes none
	run       func(context.Context, engine.Probe) error
}

var selfTests = slices.Concat(pairTests(), []selfTest{
	{op.AES128CBC, op.KeyAES, testCipher},
	{op.SHA256, 0, testDigest},
	{op.RAND, 0, testRandom},
})

func pairTests() []selfTest {
	tests := []selfTest{
		testPair(op.RSA, op.KeyRSA, signAndCheck), testPair(op.ECDSA, op.KeyP256, signAndCheck), testPair(op.ECDH, op.KeyP256, agreeAndCheck),
	}
	for _, t := range op.KeyTypes() {
		if t.Seeded() {
			tests = append(tests, testPair(t.Algorithm(), t, signAndCheck))
		}
	}
	return tests
}

func (d *daemon) selfTest(ctx context.Context, s *engine.Session, name string) (report control.SelfTestReport, err error) {
	p, err := d.engine.Provider(name)
	if err != nil {
		return report, err
	}
	state := p.State()
	if state.Down != nil {
		return report, state.Down
	}
	probe, err := d.engine.NewProbe(name, true)
	if err != nil {
		return report, err
	}
	defer probe.Close()
	report.Keyless = true
	declined := errors.New("it offers nothing that can be tested")
	for _, test := range selfTests {
		if _, offered := state.Algorithms[test.algorithm]; !offered {
			continue
		}
		passed, err := test.algorithm.String(), test.run(ctx, probe)
		// A token may refuse every throwaway key, and still serve the keys it has.
		if errors.Is(err, op.ErrUnsupported) && test.key != 0 {
			passed, err = d.testStoredKey(ctx, probe, s.Caller(), name, test, err)
		}
		switch {
		case err == nil:
			report.Passed, report.Keyless = append(report.Passed, passed), report.Keyless && test.key == 0
		case errors.Is(err, op.ErrUnsupported):
			declined = err
			report.Untested = append(report.Untested, control.Omission{Algorithm: test.algorithm.String(), Reason: err.Error()})
		default:
			return control.SelfTestReport{}, fmt.Errorf("the %s self-test failed: %w", test.algorithm, err)
		}
	}
	if len(report.Passed) == 0 {
		return control.SelfTestReport{}, fmt.Errorf("nothing was tested: %w", declined)
	}
	return report, nil
}

// testStoredKey exercises a key of this kind that the provider stores and the caller may use, and says which.
// The engine checks every signature of a device's.
func (d *daemon) testStoredKey(ctx context.Context, probe engine.Probe, caller keyring.Principal, name string, test selfTest, refusal error) (string, error) {
	kind, agrees := test.key, test.algorithm == op.ECDH
	keys := slices.DeleteFunc(d.engine.Keys.List(caller), func(e keyring.Entry) bool {
		t := e.Info.Key.Type
		return !e.StoredOn(name) || t != kind && (t.Curve() == nil || kind.Curve() == nil) ||
			agrees && e.Info.Uses&^e.Forbidden()&op.UseDecrypt == 0
	})
	for _, e := range keys[:min(len(keys), storedTries)] {
		handle, info, err := probe.OpenKey(ctx, e.Info.Name, nil)
		passed := fmt.Sprintf("%s key %q", info.Key, e.Info.Name)
		if err == nil && agrees {
			passed, err = "ECDH with "+passed, agreeAndCheck(ctx, probe, handle, info.Key)
		} else if err == nil {
			err = exercise(ctx, probe, handle, info.Key, info.Uses&^op.UseRaw)
		}
		if err == nil {
			return passed, nil
		}
		if !errors.Is(err, op.ErrUnsupported) && !errors.Is(err, op.ErrUnknownKey) { // its URI may fit several tokens
			return "", fmt.Errorf("key %q: %w", e.Info.Name, err)
		}
	}
	return "", op.ErrUnsupported.Errorf("it stores no named key that you could test it with, and declined a throwaway one: %v", refusal)
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func testPair(a op.Algorithm, t op.KeyType, check func(context.Context, engine.Probe, uint32, op.Key) error) selfTest {
	spec := provider.KeySpec{Type: t, Bits: t.Info().DefaultBits}
	throwaway := sync.OnceValues(func() (op.Key, error) { return cpu.Generate(spec) })
	return selfTest{a, t, func(ctx context.Context, s engine.Probe) error {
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
		return check(ctx, s, handle, key)
	}}
}

func agreeAndCheck(ctx context.Context, s engine.Probe, handle uint32, key op.Key) error {
	public, err := ecdsa.ParseUncompressedPublicKey(key.Type.Curve(), key.Public[0])
	if err != nil {
		return err
	}
	theirs, err := public.ECDH()
	if err != nil {
		return err
	}
	ours, err := theirs.Curve().GenerateKey(rand.Reader)
	if err != nil {
		return err
	}
	want, err := ours.ECDH(theirs)
	if err != nil {
		return err
	}
	return expect(ctx, s, engine.Call{Key: handle, Request: op.Request{Algorithm: op.ECDH, Verb: op.Derive, Input: ours.PublicKey().Bytes()}}, want)
}

func signAndCheck(ctx context.Context, s engine.Probe, handle uint32, key op.Key) error {
	r := trialsOf(key)[0]
	result, err := s.Do(ctx, engine.Call{Key: handle, Request: r})
	if errors.Is(err, op.ErrUnsupported) && key.Type == op.KeyRSA {
		r = trialSignature(op.RSA, op.PadPSS, crypto.SHA256)
		result, err = s.Do(ctx, engine.Call{Key: handle, Request: r})
	}
	if err != nil {
		return err
	}
	if key.Type.Seeded() {
		if !seeded.Verifies(key, &r, result.Output) {
			return errWrongAnswer
		}
		return nil
	}
	public, err := key.PublicKey()
	if p, ok := public.(*rsa.PublicKey); ok && r.Padding == op.PadPSS {
		return rsa.VerifyPSS(p, r.Hash, r.Input, result.Output, nil)
	} else if ok {
		return rsa.VerifyPKCS1v15(p, r.Hash, r.Input, result.Output)
	}
	if err == nil && !scheme.Verifies(key, r.Input, result.Output) {
		return errWrongAnswer
	}
	return err
}

func expect(ctx context.Context, s engine.Probe, call engine.Call, want []byte) error {
	result, err := s.Do(ctx, call)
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
	return expect(ctx, s, engine.Call{Request: r}, want)
}

func testDigest(ctx context.Context, s engine.Probe) error {
	input := randomBytes(1024)
	want := sha256.Sum256(input)
	return expect(ctx, s, engine.Call{Request: op.Request{Algorithm: op.SHA256, Verb: op.Digest, Input: input}}, want[:])
}

func testRandom(ctx context.Context, s engine.Probe) error {
	_, err := s.Do(ctx, engine.Call{Request: op.Request{Algorithm: op.RAND, Verb: op.Generate, Size: 32}})
	return err
}
