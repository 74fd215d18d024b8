package libcrypto

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"math/big"
	"testing"
)

func TestGoAcceptsItsSignatures(t *testing.T) {
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		private, err := ecdsa.GenerateKey(curve, rand.Reader)
		if err != nil {
			t.Fatal(err)
		}
		scalar, _ := private.Bytes()
		key, err := NewECDSA(curve.Params().Name, scalar)
		if err != nil {
			t.Fatal(err)
		}
		out := make([]byte, 2*len(scalar))
		for _, length := range []int{1, 20, 48, 64, 66, 100} {
			digest := bytes.Repeat([]byte{0xc3}, length)
			err := key.Sign(out, digest)
			if r, s := new(big.Int).SetBytes(out[:len(scalar)]), new(big.Int).SetBytes(out[len(scalar):]); err != nil || !ecdsa.Verify(&private.PublicKey, digest, r, s) {
				t.Errorf("%s, %d bytes: got %x, %v", curve.Params().Name, length, out, err)
			}
		}
		if key.Wipe(); key.Sign(out, out) == nil {
			t.Error("a wiped key signed")
		}
	}
}

func TestVersionsThatLeakTheNonceAreNotUsed(t *testing.T) {
	for version, want := range map[[3]int]bool{{3, 0, 15}: false, {3, 0, 16}: true, {3, 2, 3}: false, {3, 4, 0}: false, {3, 4, 1}: true, {3, 5, 0}: true, {4, 0, 0}: true} {
		if steadyECDSA(version[0], version[1], version[2]) != want {
			t.Errorf("%v: want %v", version, want)
		}
	}
}
