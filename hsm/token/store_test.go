package token

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

func named(label string) NewKey { return NewKey{Label: label, ID: random(16)} }

func TestGenerateImportAndDelete(t *testing.T) {
	f := ready(t, 0)
	for _, spec := range []provider.KeySpec{{Type: op.KeyRSA, Bits: 1024}, {Type: op.KeyP384, Bits: 384},
		{Type: op.KeyAES, Bits: 192}, {Type: op.KeyDES3, Bits: 192}, {Type: op.KeyHMAC, Bits: 512}} {
		n := named("made")
		locator := n.Locator("web", spec.Type)
		ok(t, f.Generate(ctx, n, spec))
		if got := must(f.find(locator)).Facts().Public; got.Type != spec.Type || got.Bits != spec.Bits {
			t.Errorf("asked for %v, and found %s", spec, got)
		}
		fails(t, f.CheckFree(ctx, "made"), op.ErrExists, `"made"`)
		fails(t, f.Import(ctx, named("made"), newP256()), op.ErrExists, `"made"`)
		ok(t, f.Delete(ctx, locator))
		f.wantObjects(0)
	}
	n, private := named("imported"), newP256()
	fails(t, f.Import(ctx, n, private.PublicOnly()), op.ErrInvalid, "no private half")
	ok(t, f.Import(ctx, n, private))
	k := must(f.find(n.Locator("web", private.Type)))
	if got := k.Facts().Public; !got.SamePublic(private) || got.Private != nil {
		t.Error("the key found is not the public half of the one imported")
	}
	ok(t, f.Delete(ctx, n.Locator("web", private.Type)))
	_, err := f.do(k, op.Request{Algorithm: op.ECDSA, Verb: op.Sign, Input: random(32)})
	fails(t, err, op.ErrUnknownKey, "deleted")
	f.wantObjects(0)
}

func TestLookUp(t *testing.T) {
	f, pair := ready(t, 0), newP256()
	// A public half left by an earlier key has the same label and id.
	f.plant(append(f.publicPolicies(op.KeyP256, place{label: "www", id: []byte{1}})[0], publicValue(newP256())...))
	ok(t, f.Import(ctx, NewKey{Label: "www", ID: []byte{1}}, pair))
	ok(t, f.Import(ctx, NewKey{Label: "aes", ID: []byte{2}}, secretKey(op.KeyAES, random(16))))
	for _, locator := range []string{"pkcs11:object=www", "pkcs11:id=%01", "pkcs11:token=web;type=private", "pkcs11:object=www;type=public"} {
		if !must(f.find(locator)).Facts().Public.SamePublic(pair) {
			t.Errorf("%s found the wrong key", locator)
		}
	}
	for locator, code := range map[string]op.Code{"pkcs11:token=web": op.ErrInvalid, "www": op.ErrInvalid, "pkcs11:object=ww": op.ErrUnknownKey,
		"pkcs11:object=www;id=%02": op.ErrUnknownKey, "pkcs11:object=www;type=secret-key": op.ErrUnknownKey, "pkcs11:token=other;object=www": op.ErrUnknownKey} {
		_, err := f.find(locator)
		fails(t, err, code, "")
	}
}

func TestDeleteRemovesOnlyItsOwnLeftovers(t *testing.T) {
	f := ready(t, 0)
	plantHalf := func(label string, id byte) {
		f.plant(append(f.publicPolicies(op.KeyP256, place{label: label, id: []byte{id}})[0], publicValue(newP256())...))
	}
	plantHalf("www", 1)
	plantHalf("www", 2)
	plantHalf("other", 1)
	ok(t, f.Import(ctx, NewKey{Label: "whole", ID: []byte{3}}, newP256()))
	for _, locator := range []string{"pkcs11:object=www", "pkcs11:id=%01", "pkcs11:token=other;object=www;id=%01", "pkcs11:object=whole;id=%03;type=secret-key"} {
		fails(t, f.Delete(ctx, locator), op.ErrUnknownKey, "")
		f.wantObjects(5)
	}
	fails(t, f.Delete(ctx, "pkcs11:token=web;object=www;id=%01;type=private"), op.ErrUnknownKey, "no key matches")
	f.wantObjects(4)

	// A key whose halves disagree does not load, and goes with its half all the same.
	f.plant(append(f.privatePolicy(op.KeyP256, place{label: "www", id: []byte{2}}).template(0), must(privateValue(newP256()))...))
	ok(t, f.Delete(ctx, "pkcs11:object=www;id=%02"))
	f.wantObjects(3)
}

func TestMarkTellsSecretKeysApart(t *testing.T) {
	f := ready(t, 0)
	noCheckValue := blob(pkcs11.CKA_CHECK_VALUE, []byte{})
	for _, kind := range []op.KeyType{op.KeyAES, op.KeyHMAC} {
		for _, id := range []string{"id", ""} {
			for name, extra := range map[string]template{"check value": nil, "no check value": {noCheckValue}} {
				markOf := func(value []byte) []byte {
					f.plant(append(append(f.privatePolicy(kind, place{label: "secret", id: []byte(id)}).template(0), must(privateValue(secretKey(kind, value)))...), extra...))
					k := must(f.find("pkcs11:object=secret")).(*key)
					ok(t, f.with(ctx, time.Time{}, func(s *session) error {
						if has := len((&reader{s: s, handle: k.private.handle}).bytes(pkcs11.CKA_CHECK_VALUE)) > 0; has != (extra == nil) {
							return fmt.Errorf("%s key with %s: SoftHSM did otherwise", kind, name)
						}
						return nil
					}))
					ok(t, f.Delete(ctx, "pkcs11:object=secret"))
					return k.Facts().Mark
				}
				first, second := sample(32), sample(33)[1:]
				if mark := markOf(first); !bytes.Equal(mark, markOf(first)) || bytes.Equal(mark, markOf(second)) {
					t.Errorf("%s, id %q, %s: the mark does not follow the key", kind, id, name)
				}
			}
		}
	}
}

func TestMarkFollowsAKeyThatAnotherProgramReplaces(t *testing.T) {
	f := ready(t, 0)
	var facts []provider.KeyFacts
	for _, value := range [][]byte{sample(16), sample(17)[1:]} {
		ok(t, f.files.ImportAES("aes", value))
		facts = append(facts, must(f.find(f.files.URI("aes"))).Facts())
		ok(t, f.Delete(ctx, f.files.URI("aes")))
	}
	if facts[0].Same(facts[1]) {
		t.Error("two keys look the same")
	}
}
