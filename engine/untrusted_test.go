package engine_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A liar describes its keys as it is told to.
type liar struct {
	*device
	lie func(*provider.KeyFacts)
}

type describedKey struct {
	provider.Key
	facts provider.KeyFacts
}

func (k describedKey) Facts() provider.KeyFacts { return k.facts }

func (l liar) Load(ctx context.Context, source provider.KeySource) (provider.Key, error) {
	key, err := l.device.Load(ctx, source)
	if err != nil {
		return nil, err
	}
	facts := key.Facts()
	l.lie(&facts)
	return describedKey{key, facts}, nil
}

func TestAKeyThatIsDescribedWronglyIsRefused(t *testing.T) {
	for name, lie := range map[string]func(*provider.KeyFacts){
		"no public parts": func(f *provider.KeyFacts) { f.Public.Public = nil },
		"no exponent":     func(f *provider.KeyFacts) { f.Public.Public = f.Public.Public[:1] },
		"even modulus":    func(f *provider.KeyFacts) { f.Public.Public = [][]byte{bytes.Repeat([]byte{0xfe}, 128), {3}} },
		"empty modulus":   func(f *provider.KeyFacts) { f.Public.Public = [][]byte{{}, {3}} },
		"private parts":   func(f *provider.KeyFacts) { f.Public.Private = [][]byte{{1}} },
		"unknown type":    func(f *provider.KeyFacts) { f.Public.Type = 200 },
		"not on a curve":  func(f *provider.KeyFacts) { f.Public.Type = op.KeyP256 },
		"short DSA":       func(f *provider.KeyFacts) { f.Public.Type = op.KeyDSA },
		"odd secret":      func(f *provider.KeyFacts) { f.Public = op.Key{Type: op.KeyAES, Bits: -8} },
	} {
		d := newDevice()
		d.stored.Store("www", rsaKeys()[0])
		f := start(t, liar{d, lie})
		f.apply(tokenKey("www", "a"))
		s := f.session(1)
		_, _, named := s.OpenKey(t.Context(), "www", nil)
		_, transparent := s.LoadKey(t.Context(), material(rsaKeys()[0]))
		if named == nil || transparent == nil || f.Keys.List(s.Caller())[0].Problem == nil || d.keys.Load() != 0 {
			t.Errorf("%s: opening gave %v and loading %v, and %d keys stay loaded", name, named, transparent, d.keys.Load())
		}
	}
}

func TestAKeysSizeAndCertificateAreNotTakenOnTrust(t *testing.T) {
	d := newDevice()
	d.stored.Store("www", rsaKeys()[0])
	f := start(t, liar{d, func(f *provider.KeyFacts) { f.Public.Bits, f.Certificates = 1<<30, [][]byte{[]byte("junk")} }})
	f.apply(tokenKey("www", "a"))
	_, info, err := f.session(1).OpenKey(t.Context(), "www", nil)
	if f.ok(err); info.Key.Bits != 1024 || info.Certificate != nil {
		t.Errorf("got %+v", info)
	}
}

func TestAProvidersStateIsBoundedAndPrintable(t *testing.T) {
	d := newDevice()
	d.change(func(s *provider.State) {
		s.Description, s.Warnings = "\x1b[2J"+strings.Repeat("x", 1<<20), make([]string, 1000)
		s.Concurrency, s.Restarts = -5, -1
		s.Algorithms = map[op.Algorithm]provider.Capability{op.RSA: {Batch: 1 << 30}, 200: {}}
	})
	f := start(t, d)
	f.ok(f.signer(1)())
	s := f.Status()[0]
	if len(s.Description) > 5000 || strings.Contains(s.Description, "\x1b") || len(s.Warnings) > 100 || s.Restarts != 0 ||
		len(s.Algorithms) != 1 || s.Algorithms[op.RSA].Batch != provider.MaxBatch {
		t.Errorf("%.200q, %d warnings, %d restarts, %v", s.Description, len(s.Warnings), s.Restarts, s.Algorithms)
	}
}

func TestAProviderCannotAnswerWithAnotherKindOfError(t *testing.T) {
	for _, code := range []op.Code{op.ErrBadSignature, op.ErrDecrypt, op.ErrNotHardware, op.ErrVersion, 0, 99} {
		d := newDevice()
		d.onRun(func(*provider.Task) error { return &op.Error{Code: code, Message: "no\nway"} })
		f := start(t, d)
		f.fails(f.signer(1)(), op.ErrFailed, `no\nway`)
	}
}

func TestResultsOfTheWrongShapeNeverLeave(t *testing.T) {
	d := newDevice()
	f := start(t, d)
	s := f.session(1)
	seal := op.Request{Algorithm: op.AES128GCM, Verb: op.Encrypt, Secret: make([]byte, 16), IV: make([]byte, 12), Input: digest}
	d.after.Store(new(func(t *provider.Task) { t.Result.Tag = nil }))
	_, err := f.do(s, 0, seal)
	f.fails(err, op.ErrFailed, "a tag of 0 bytes")

	d.after.Store(new(func(t *provider.Task) { t.Result.Output = t.Result.Output[1:] }))
	f.fails(f.signer(1)(), op.ErrFailed, "withheld")
}

func TestNobodyMayDoNothing(t *testing.T) {
	f := start(t, host())
	f.apply(fileKey("open", rsaKeys()[0]))
	f.session(0)
	var nobody keyring.Principal
	_, _, opened := f.Keys.Open(t.Context(), nobody, "open", nil)
	_, loaded := f.Keys.Load(t.Context(), nobody, material(rsaKeys()[0]), "")
	_, connected := f.NewSession(engine.Caller{})
	held, _, err := f.Keys.Open(t.Context(), keyring.User(1), "open", nil)
	f.ok(err)
	_, granted := held.Grant(nobody)
	for i, err := range []error{opened, loaded, connected, granted} {
		if !errors.Is(err, op.ErrDenied) {
			t.Errorf("attempt %d: %v", i, err)
		}
	}
	if nobody.Admin() || len(f.Keys.List(nobody))+len(f.Usage(nobody).Callers) > 0 {
		t.Error("the zero principal sees keys or callers")
	}
}
