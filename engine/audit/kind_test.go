package audit

import (
	"bytes"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

func TestParseKinds(t *testing.T) {
	for name, want := range map[string]string{
		"rsa2048": "[rsa2048]", "RSA2560": "[rsa2560]", "rsa2048-public": "[rsa2048-public]",
		"rsa": "[rsa1024 rsa2048 rsa3072 rsa4096]", "ecdsa": "[ecdsap256 ecdsap384 ecdsap521]", "dh": "[ffdh2048]",
		"AES-128-CBC": "[aes-128-cbc]", "des3": "[des-ede3-cbc des-ede3]", "sha1": "[sha1]", "hmac-sha1": "[hmac-sha1]",
	} {
		if got, err := parseKinds(name); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s = %v, %v; want %s", name, got, err, want)
		}
	}
	for _, name := range []string{"", "rsa0", "rsa-2048", "rsa+2048", "rsa99999", "ecdsap255", "ffdh2048-public", "blowfish"} {
		if _, err := parseKinds(name); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("%q gave %v", name, err)
		}
	}
	all, _ := parseKinds("all")
	for _, a := range op.Algorithms() {
		if !slices.ContainsFunc(all, func(k Kind) bool { return k.Algorithm == a }) {
			t.Errorf("all lacks %s", a)
		}
	}
	for _, kind := range all {
		if got, err := parseKinds(kind.String()); err != nil || !slices.Equal(got, []Kind{kind}) {
			t.Errorf("%s = %v, %v", kind, got, err)
		}
	}
}

func TestProbeKeys(t *testing.T) {
	for _, spec := range []provider.KeySpec{
		{Type: op.KeyRSA, Bits: 1031}, {Type: op.KeyRSA, Bits: 2048}, {Type: op.KeyRSA, Bits: 4096},
		{Type: op.KeyDSA, Bits: 1024}, {Type: op.KeyDH, Bits: 2048}, {Type: op.KeyP384, Bits: 384},
	} {
		key, err := ProbeKey(t.Context(), spec)
		if err != nil {
			t.Fatal(err)
		}
		if checked, err := provider.CheckKey(key, true); err != nil || checked.Bits != spec.Bits {
			t.Errorf("%v: %d bits, %v", spec, checked.Bits, err)
		}
		if private, _ := key.PrivateKey(); spec.Type == op.KeyRSA && private.(*rsa.PrivateKey).Validate() != nil {
			t.Errorf("%v is not a valid key", spec)
		}
	}
}

// A search that had to take even one step would notice the cancelled context.
func TestHintsEndTheSearch(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, bits := range []int{1024, 2048, 3072, 4096, 6144, 8192} {
		if _, err := rsaKey(ctx, bits); err != nil {
			t.Errorf("RSA-%d: %v", bits, err)
		}
	}
	for _, bits := range []int{1024, 2048, 3072, 4096} {
		if _, err := groupKey(ctx, provider.KeySpec{Type: op.KeyDH, Bits: bits}); err != nil {
			t.Errorf("DH-%d: %v", bits, err)
		}
	}
	if _, err := findPrime(ctx, "unhinted", 2048, big.NewInt(2), one); err == nil {
		t.Error("a search went on after it was cancelled")
	}
}

func TestEveryRowHasAProbeAndNothingElseDoes(t *testing.T) {
	all, _ := parseKinds("all")
	for _, key := range op.KeyTypes() {
		if !slices.ContainsFunc(all, func(k Kind) bool { return k.KeySpec().Type == key }) {
			t.Errorf("no work uses a key of %s", key)
		}
	}
	for _, kind := range append(all, Kind{Algorithm: 200}) {
		held := engine.ProbeKey{Uses: op.AllUses}
		if spec := kind.KeySpec(); spec.Type != 0 {
			key, err := ProbeKey(t.Context(), spec)
			if err != nil {
				t.Fatalf("%s: %v", kind, err)
			}
			held.Public = key.PublicOnly()
		}
		forms, err := formsFor(kind, held, bulkSize, func(op.Request) (op.Result, error) { return op.Result{}, nil })
		if errors.Is(err, op.ErrUnsupported) == kind.valid() || kind.valid() && len(forms) == 0 {
			t.Errorf("%s: %d forms, %v", kind, len(forms), err)
		}
		for _, next := range forms {
			r, err := next()
			chosen := r.Verb == op.Sign || r.Verb == op.Digest || r.Verb == op.Encrypt
			if err != nil || r.Verb == 0 || chosen && !bytes.HasPrefix(r.Input, []byte("p11accel probe ")) {
				t.Errorf("%s: %+v, %v", kind, r, err)
			}
		}
	}
	if _, err := ProbeKey(t.Context(), provider.KeySpec{Type: 200, Bits: 256}); !errors.Is(err, op.ErrUnsupported) {
		t.Errorf("an unknown key type gave %v", err)
	}
}
