package op_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

func TestEveryAlgorithmRowIsWhole(t *testing.T) {
	for _, a := range op.Algorithms() {
		info := a.Info()
		if parsed, ok := op.ParseAlgorithm(strings.ToLower(info.Name)); !ok || parsed != a || info.Stat == "" {
			t.Errorf("%s has no name of its own, or no statistic", a)
		}
		var whole bool
		switch info.Class {
		case op.ClassPublicKey:
			_, whole = a.KeyType(256)
			whole = whole && info.Private != 0
		case op.ClassRandom:
			whole = info.Secret == 0
		case op.ClassCipher:
			whole = info.Secret.Secret() && info.Mode != 0 && info.BlockSize > 0 &&
				(info.KeySize == 0 || info.Secret.Takes(8*info.KeySize)) && info.Legacy == info.Secret.Info().Legacy
		case op.ClassDigest:
			whole = info.Hash != 0 && info.Secret == 0
		case op.ClassMAC:
			whole = info.Hash != 0 && info.Secret.Secret()
		}
		if !whole {
			t.Errorf("%s: %+v", a, info)
		}
	}
}

func TestEveryKeyTypeRowIsWhole(t *testing.T) {
	for _, kind := range op.KeyTypes() {
		info := kind.Info()
		if parsed, ok := op.ParseKeyType(strings.ToLower(strings.ReplaceAll(info.Name, "-", ""))); !ok || parsed != kind {
			t.Errorf("%s has no name of its own", kind)
		}
		if !kind.Takes(info.DefaultBits) || !kind.Takes(info.MinBits) || !kind.Takes(info.MaxBits) || kind.Takes(info.MinBits-1) || kind.Takes(info.MaxBits+1) {
			t.Errorf("%s has the wrong sizes: %+v", kind, info)
		}
		if found, _ := info.Algorithm.KeyType(info.DefaultBits); kind.Secret() != (info.PublicParts == 0) || !kind.Secret() && found != kind {
			t.Errorf("%s: %+v", kind, info)
		}
	}
}

func TestRowsThatDoNotExistAreNothing(t *testing.T) {
	for _, n := range []uint8{0, 200, 255} {
		a, kind := op.Algorithm(n), op.KeyType(n)
		_, hasKeys := a.KeyType(256)
		if a.Info() != (op.Info{}) || kind.Info() != (op.KeyTypeInfo{}) || hasKeys || kind.Secret() || kind.Takes(0) {
			t.Errorf("number %d has a row", n)
		}
		if got, want := fmt.Sprint(a, ", ", kind), fmt.Sprintf("algorithm %d, key type %[1]d", n); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if _, ok := op.ECDSA.KeyType(300); ok {
		t.Error("there is a curve of 300 bits")
	}
}

func TestSecretSizes(t *testing.T) {
	for kind, want := range map[op.KeyType]string{op.KeyAES: "16, 24 or 32", op.KeyDES3: "24", op.KeyRC4: "1 to 256", op.KeyHMAC: "at most 4096"} {
		if got := kind.SecretSizes(); got != want {
			t.Errorf("%s takes %s, not %s", kind, want, got)
		}
	}
	if op.KeyAES.Takes(160) || op.KeyHMAC.Takes(9) {
		t.Error("a size between two steps is taken")
	}
}

func TestKeysConvertBothWaysAndCompareByValue(t *testing.T) {
	var seen []op.Key
	for _, kind := range []op.KeyType{op.KeyRSA, op.KeyRSA, op.KeyP256, op.KeyP256, op.KeyP384, op.KeyP521} {
		var private interface{ Equal(crypto.PrivateKey) bool }
		var err error
		if kind == op.KeyRSA {
			private, err = rsa.GenerateKey(rand.Reader, 1024)
		} else {
			private, err = ecdsa.GenerateKey(kind.Curve(), rand.Reader)
		}
		if err != nil {
			t.Fatal(err)
		}
		k, err := op.FromPrivate(private)
		if info := kind.Info(); err != nil || k.Type != kind || len(k.Public) != info.PublicParts || len(k.Private) != info.PrivateParts {
			t.Fatalf("%s became %s: %v", kind, k, err)
		}
		if back, err := k.PrivateKey(); err != nil || !private.Equal(back) {
			t.Errorf("%s did not come back: %v", kind, err)
		}
		padded := k.PublicOnly()
		padded.Public = append([][]byte{append([]byte{0}, k.Public[0]...)}, k.Public[1:]...)
		if !k.SamePublic(padded) {
			t.Errorf("a leading zero changes %s", k)
		}
		if _, err := padded.PrivateKey(); !errors.Is(err, op.ErrInvalid) {
			t.Errorf("a public key has a private half: %v", err)
		}
		for _, other := range seen {
			if k.SamePublic(other) {
				t.Errorf("%s is the same as another %s", k, other)
			}
		}
		seen = append(seen, k)
	}
}

func TestKeysNeverPrint(t *testing.T) {
	key := op.Key{Type: op.KeyAES, Bits: 8, Private: [][]byte{{0xab}}}
	if got := fmt.Sprintf("%v %+v %#v %x", key, &key, key, key); got != "AES-8 AES-8 AES-8 AES-8" {
		t.Error(got)
	}
	if key.Wipe(); key.Private[0][0] != 0 {
		t.Error("the key was not wiped")
	}
}

func TestUsesRoundTrip(t *testing.T) {
	for uses := range op.AllUses + 1 {
		if back, err := op.ParseUses(uses.Names()); err != nil || back != uses {
			t.Errorf("%s became %s: %v", uses, back, err)
		}
	}
	if _, err := op.ParseUses([]string{"sign", "sing"}); !errors.Is(err, op.ErrInvalid) || !strings.Contains(err.Error(), "sign, decrypt, raw") {
		t.Error(err)
	}
}

func TestCodeOf(t *testing.T) {
	errs := []error{nil, fmt.Errorf("wrapped: %w", op.ErrDenied.Errorf("no: %w", op.ErrInvalid)), op.ErrExists, context.DeadlineExceeded, errors.New("other")}
	var got []op.Code
	for _, err := range errs {
		got = append(got, op.CodeOf(err))
	}
	if want := []op.Code{0, op.ErrDenied, op.ErrExists, op.ErrDeadline, op.ErrFailed}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
