package keyfile

import (
	"crypto"
	"crypto/sha3"
	"errors"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/seeded"
)

// internal/keytypes reads what OpenSSL writes. These are the files that it would not write.

func TestASeedMustBelongToItsExpandedKey(t *testing.T) {
	k, err := seeded.Generate(op.KeyMLDSA44)
	if err != nil {
		t.Fatal(err)
	}
	seed, expanded := k.Private[0], slices.Concat(make([]byte, 64), sha3.SumSHAKE256(k.Public[0], 64), make([]byte, 2432))
	both := func(seed, expanded []byte) []byte { return encode(struct{ Seed, Expanded []byte }{seed, expanded}) }
	if got, err := fromSeeded(k.Type, both(seed, expanded)); err != nil || !got.SamePublic(k) {
		t.Errorf("both forms gave %s, %v", got, err)
	}
	if _, err := fromSeeded(k.Type, encode(expanded)); !errors.Is(err, op.ErrUnsupported) {
		t.Errorf("the expanded form gave %v", err)
	}
	for i, der := range [][]byte{nil, seed[1:], both(make([]byte, 32), expanded), both(seed[1:], expanded), both(seed, expanded[:100]), both(seed, nil)} {
		if _, err := fromSeeded(k.Type, der); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("damaged key %d gave %v", i, err)
		}
	}
}

func TestPSSRulesAreWrittenAndRead(t *testing.T) {
	plain := op.Key{Type: op.KeyRSA, Bits: 1024, Public: [][]byte{slices.Repeat([]byte{0xc5}, 128), {3}}}
	for _, rule := range []op.PSSRule{
		{}, {Hash: crypto.SHA1, MGFHash: crypto.SHA1, MinSalt: 20}, {Hash: crypto.SHA256, MGFHash: crypto.SHA1}, {Hash: crypto.SHA3_512, MGFHash: crypto.SHA384, MinSalt: 62},
	} {
		spki, err := SPKI(plain.Restricted(rule))
		if back, ok := ParsePublic(spki); err != nil || !ok || !back.SamePublic(plain.Restricted(rule)) || back.SamePublic(plain) {
			t.Errorf("%s came back as %v: %v", rule, back.Rule(), err)
		}
	}
	md5 := algorithm([]int{1, 2, 840, 113549, 2, 5}, nil)
	for what, parameters := range map[string]pssParameters{
		"an unknown hash":        {Hash: md5, Salt: 20, Trailer: 1},
		"an unknown mask's hash": {Mask: algorithm(oidMGF1, encode(md5)), Salt: 20, Trailer: 1},
		"an unknown mask":        {Mask: algorithm(oidRSA, encode(algorithm(pssHashes[crypto.SHA256], nil))), Salt: 20, Trailer: 1},
		"a negative salt":        {Salt: -1, Trailer: 1},
		"a salt that wraps":      {Salt: 1<<16 + 20, Trailer: 1},
		"a salt with no room":    {Salt: 107, Trailer: 1},
		"another trailer":        {Salt: 20, Trailer: 2},
	} {
		if k, err := restrict(plain, encode(parameters)); err == nil {
			t.Errorf("%s was read as %v", what, k.Rule())
		}
	}
}
