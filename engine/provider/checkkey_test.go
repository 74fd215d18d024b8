package provider

import (
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

func TestEveryKeyTypeHasItsChecks(t *testing.T) {
	for _, kind := range op.KeyTypes() {
		if _, ok := pairCheckFor(kind); ok == kind.Secret() {
			t.Errorf("%s: checks for a pair: %v", kind, ok)
		}
	}
}

// FuzzFacts gives a description of a key, as a worker might. What passes must be safe to compute with.
func FuzzFacts(f *testing.F) {
	odd := make([]byte, 128)
	odd[0], odd[127] = 0x80, 1
	for _, kind := range op.KeyTypes() {
		f.Add(uint8(kind), 128, uint8(kind.Info().PublicParts), odd, []byte{3}, odd)
	}
	f.Fuzz(func(t *testing.T, kind uint8, bits int, parts uint8, first, other, certificate []byte) {
		given := KeyFacts{Public: op.Key{Type: op.KeyType(kind), Bits: bits}, Certificates: [][]byte{certificate}}
		given.Public.Public = [][]byte{first, other, other, other, other}[:parts%6]
		facts, err := checkFacts(KeySource{Locator: "key"}, given)
		if err != nil {
			return
		}
		if k := facts.Public; len(k.Public) != k.Type.Info().PublicParts || !k.Type.Takes(k.Bits) && (k.Bits != 0 || !k.Type.Secret()) {
			t.Errorf("%s with %d public parts passed", k, len(k.Public))
		}
	})
}
