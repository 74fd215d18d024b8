package token

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"os/user"
	"slices"
	"testing"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/hsm/uri"
)

func (f fixture) wantFlags(o object, want map[uint]bool) {
	f.t.Helper()
	ok(f.t, f.with(ctx, time.Time{}, func(s *session) error {
		for attribute, value := range want {
			if (&reader{s: s, handle: o.handle}).flag(attribute, !value) != value {
				f.t.Errorf("attribute 0x%X is not %v", attribute, value)
			}
		}
		return nil
	}))
}

func TestUsesReachTheToken(t *testing.T) {
	f, pair := ready(t, 0), material(must(rsa.GenerateKey(rand.Reader, 1024)))
	for _, uses := range []op.Uses{op.UseSign, op.UseDecrypt, op.DefaultUses, op.UseRaw} {
		n := NewKey{Label: "www", ID: random(16), Uses: uses}
		for _, add := range []func() error{
			func() error { return f.Generate(ctx, n, provider.KeySpec{Type: op.KeyRSA, Bits: 1024}) },
			func() error { return f.Import(ctx, n, pair) },
		} {
			ok(t, add())
			k := must(f.find("pkcs11:object=www")).(*key)
			f.wantFlags(k.private, map[uint]bool{pkcs11.CKA_SIGN: uses != op.UseDecrypt, pkcs11.CKA_DECRYPT: uses != op.UseSign,
				pkcs11.CKA_UNWRAP: false, pkcs11.CKA_SENSITIVE: true, pkcs11.CKA_EXTRACTABLE: false, pkcs11.CKA_PRIVATE: true})
			if k.facts.Forms.ServesTLS13() != (uses != op.UseDecrypt) {
				t.Errorf("with %s, the forms are %b", uses, k.facts.Forms)
			}
			ok(t, f.Delete(ctx, "pkcs11:object=www"))
		}
	}
}

func TestARefusedFlagIsSetAfterwardsOrTheKeyGoes(t *testing.T) {
	f, value := ready(t, 0), must(privateValue(secretKey(op.KeyAES, random(16))))
	add := func(refused uint, forced ...*pkcs11.Attribute) (made object, err error) {
		err = f.with(ctx, time.Time{}, func(s *session) (err error) {
			made, err = f.makePrivate(s, op.KeyAES, named("aes").place(), func(policy template) (pkcs11.ObjectHandle, error) {
				if len(without(policy, refused)) < len(policy) {
					return 0, callError{"C_CreateObject", pkcs11.CKR_ATTRIBUTE_TYPE_INVALID}
				}
				return s.create(slices.Concat(policy, value, forced))
			})
			return err
		})
		return made, err
	}
	for _, refused := range []uint{pkcs11.CKA_WRAP, pkcs11.CKA_PRIVATE, pkcs11.CKA_SENSITIVE} {
		f.wantFlags(must(add(refused)), map[uint]bool{pkcs11.CKA_SENSITIVE: true, pkcs11.CKA_PRIVATE: true, pkcs11.CKA_WRAP: false, pkcs11.CKA_EXTRACTABLE: false})
		ok(t, f.Delete(ctx, "pkcs11:object=aes"))
	}
	_, err := add(pkcs11.CKA_SENSITIVE, flag(pkcs11.CKA_MODIFIABLE, false))
	fails(t, err, op.ErrUnsupported, "not sensitive")
	_, err = add(pkcs11.CKA_EXTRACTABLE)
	fails(t, err, op.ErrUnsupported, "C_CreateObject: CKR_ATTRIBUTE_TYPE_INVALID (0x12) as user "+must(user.Current()).Username)
	f.wantObjects(0)
}

func TestACurvesKeyNeedsNoPublicObject(t *testing.T) {
	f := ready(t, 0)
	for _, kind := range []op.KeyType{op.KeyP256, op.KeyP384, op.KeyP521} {
		pair := material(must(ecdsa.GenerateKey(kind.Curve(), rand.Reader)))
		f.plant(append(f.privatePolicy(kind, named("alone").place()).template(0), must(privateValue(pair))...))
		for range 4 { // either candidate may be the right one
			if !must(f.find("pkcs11:object=alone")).Facts().Public.SamePublic(pair) {
				t.Errorf("wrong %s key", kind)
			}
		}
		ok(t, f.Delete(ctx, "pkcs11:object=alone"))
	}
}

func TestASecretKeyOfHiddenSize(t *testing.T) {
	f, secret := ready(t, 0), random(32)
	ok(t, f.with(ctx, time.Time{}, func(s *session) error { // SoftHSM gives an unwrapped key no length
		_, err := f.unwrap(s, secretKey(op.KeyAES, secret), named("moved").place())
		return err
	}))
	k := must(f.find("pkcs11:object=moved"))
	if got := k.Facts().Public; got.String() != "AES" && got.Bits != 256 || !op.AES256CBC.Fits(got) {
		t.Errorf("the key is %s", got)
	}
	r := op.Request{Algorithm: op.AES256CBC, Verb: op.Encrypt, Secret: secret, IV: random(16), Input: random(32)}
	if want := must(reference(&r)); !bytes.Equal(f.output(k, r), want) {
		t.Error("the ciphertext is wrong")
	}
}

func TestSoftwareTokensAreKnown(t *testing.T) {
	for _, c := range []struct {
		maker, model, slot string
		software           bool
	}{
		{"SoftHSM project", "SoftHSM v2", "", true}, {"Mozilla Foundation", "NSS 3", "", true},
		{"IBM", "Soft", "", true}, {"IBM Corp.", "IBM SoftTok", "", true}, {"IBM", "SW   TPM", "", true},
		{"Sun Microsystems, Inc.", "1.0", "Sun Crypto Softtoken", true}, {"Sun Microsystems, Inc.", "1.0", "Sun Metaslot", false},
		{"IBM", "EP11", "", false}, {"IBM", "ICA", "", false}, {"Infineon", "SLB9670", "", false},
	} {
		s := slot{info: pkcs11.TokenInfo{ManufacturerID: c.maker, Model: c.model}, uri: uri.URI{uri.SlotDescription: c.slot}}
		if s.software() != c.software {
			t.Errorf("%+v is taken for the opposite", c)
		}
	}
}
