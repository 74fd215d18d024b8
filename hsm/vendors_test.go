package hsm

import (
	"bytes"
	"crypto/elliptic"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

func actingAs(t *testing.T, product hsmtest.Product) *Provider {
	c := newCard(t, nil)
	c.ActAs(product)
	return newRig(t).up(settings(c.Token))
}

func TestStoredSecretKeysWithoutSessionKeys(t *testing.T) {
	t.Parallel()
	_, _, p := onCard(t, switches{hsmtest.NoSessionKeys: 1})
	for _, a := range []op.Algorithm{op.AES256CBC, op.AES128CTR, op.AES192GCM, op.HMACSHA256} {
		r := bulkRequest(a, 64)
		if !p.State().Algorithms[a].StoredOnly {
			t.Errorf("%s is not offered for stored keys only", a)
		}
		_, err := run(p, nil, r)
		fails(t, err, op.ErrUnsupported, "stored")
		want := expected(r)
		key := load(t, p, located(must(importKey(p, a.String(), op.Key{Type: a.Info().Secret, Bits: 8 * len(r.Secret), Private: [][]byte{r.Secret}}))))
		if r.Secret = nil; !bytes.Equal(output(t, p, key, r), want.Output) {
			t.Errorf("%s is wrong", a)
		}
		if a == op.HMACSHA256 {
			stream := must(p.OpenStream(ctx, key, op.Request{Algorithm: a, Verb: op.Digest}))
			if !bytes.Equal(must(feed(p, stream, r.Input, true)), want.Output) {
				t.Error("a stream is wrong")
			}
		}
	}
}

func TestAnHMACKeyTiedToOneHash(t *testing.T) {
	t.Parallel()
	p, r := actingAs(t, hsmtest.YubiHSM), bulkRequest(op.HMACSHA256, 20)
	want := expected(r)
	key := load(t, p, located(must(importKey(p, "mac", op.Key{Type: op.KeyHMAC, Bits: 8 * len(r.Secret), Private: [][]byte{r.Secret}}))))
	if r.Secret = nil; !bytes.Equal(output(t, p, key, r), want.Output) {
		t.Error("the HMAC is wrong")
	}
}

func TestPairsUnderVendorsTemplates(t *testing.T) {
	t.Parallel()
	for name, product := range map[string]hsmtest.Product{"CloudHSM": hsmtest.CloudHSM, "YubiHSM": hsmtest.YubiHSM, "Cloud KMS": hsmtest.CloudKMS} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := actingAs(t, product)
			ok(t, sign(p, load(t, p, located(must(generateKey(p, "ec", provider.KeySpec{Type: op.KeyP256}))))))
			locator := must(p.NewLocator(ctx, "rsa", op.KeyRSA))
			ok(t, p.GenerateKey(ctx, locator, provider.KeySpec{Type: op.KeyRSA, Bits: 2048}, op.UseSign))
			if forms := load(t, p, located(locator)).Facts().Forms; !forms.ServesTLS13() || forms&provider.OAEP != 0 {
				t.Errorf("forms are %b", forms)
			}
			ok(t, p.DeleteKey(ctx, locator))
			if product != hsmtest.CloudKMS {
				ok(t, sign(p, load(t, p, located(must(importKey(p, "imported", *material(ecKey(elliptic.P384())).Material))))))
			}
		})
	}
}

func TestTokenWhosePINIsNotSet(t *testing.T) {
	t.Parallel()
	c := newCard(t, switches{hsmtest.PINUnset: 1})
	for _, pinFile := range []string{"", c.PINFile} {
		s := settings(c.Token)
		s.PINFile = pinFile
		p := newRig(t).up(s)
		ok(t, sign(p, load(t, p, material(rsaKey()))))
		if ok(t, p.Refresh(ctx)); !strings.Contains(warnings(p), "pktool setpin") || p.State().Restarts != 0 {
			t.Errorf("%d restarts, and the warnings %q", p.State().Restarts, warnings(p))
		}
	}
}
