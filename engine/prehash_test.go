package engine_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/cpu"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

func TestPrehashIsNoProvidersWork(t *testing.T) {
	e := engine.New(engine.Options{Hasher: provider.NewInstance("hasher", cpu.New(cpu.KernelScalar), true)})
	defer e.Close()
	e.Apply(engine.Config{
		Providers: []*provider.Instance{provider.NewInstance("card", newDevice(), false)}, Timeout: time.Minute,
		Gate: gate(func(string) error { return op.ErrNotHardware.Errorf("no verdict") }),
	}, nil)
	s := must(e.NewSession(engine.Caller{Principal: keyring.User(1)}))
	defer s.Close()
	if err := s.Pin("card"); err != nil {
		t.Fatal(err)
	}
	message := bytes.Repeat([]byte("m"), 600<<10)
	want, request := sha256.Sum256(message), op.Request{Algorithm: op.SHA256, Verb: op.Prehash}

	stream := must(s.OpenStream(0, request))
	twin := must(s.CopyStream(t.Context(), stream))
	must(s.Do(t.Context(), engine.Call{Update: true, Stream: stream, Request: op.Request{Input: message[:9]}}))
	request.Input = message
	for name, call := range map[string]engine.Call{
		"whole":  {Request: request},
		"stream": {Update: true, Stream: stream, Final: true, Request: op.Request{Input: message[9:]}},
		"copy":   {Update: true, Stream: twin, Final: true, Request: op.Request{Input: message}},
	} {
		if got, err := s.Do(t.Context(), call); err != nil || !bytes.Equal(got.Output, want[:]) {
			t.Errorf("%s: %x, %v", name, got.Output, err)
		}
	}
	for _, tally := range e.Status()[0].Tallies {
		if tally.Completed > 0 {
			t.Errorf("the card was credited with %+v", tally)
		}
	}

	if _, err := s.Do(t.Context(), engine.Call{Request: op.Request{Algorithm: op.SHA256, Verb: op.Digest}}); !errors.Is(err, op.ErrNotHardware) {
		t.Errorf("an ordinary digest gave %v", err)
	}
	for _, a := range []op.Algorithm{op.HMACSHA256, op.AES128ECB, op.RAND} {
		if _, err := s.Do(t.Context(), engine.Call{Request: op.Request{Algorithm: a, Verb: op.Prehash}}); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("a prehash with %s gave %v", a, err)
		}
	}
}
