package hsm

import (
	"bytes"
	"crypto"
	"crypto/dsa" //nolint:staticcheck // under test
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"math/big"
	"strings"
	"sync"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

var dsaKey = sync.OnceValue(func() *dsa.PrivateKey {
	k := new(dsa.PrivateKey)
	must(0, dsa.GenerateParameters(&k.Parameters, rand.Reader, dsa.L1024N160))
	return must(k, dsa.GenerateKey(k, rand.Reader))
})

func TestRawRSA(t *testing.T) {
	onRealTokens(t, func(t *testing.T, p *Provider) {
		if state := p.State(); !state.Software || state.Simulated {
			t.Errorf("%s: software %v, simulated %v", state.Description, state.Software, state.Simulated)
		}
		source := material(rsaKey())
		half := source.Material.PublicOnly()
		private, public := load(t, p, source), load(t, p, provider.KeySource{Material: &half})
		if private.Facts().Forms != provider.Raw {
			t.Errorf("forms are %b", private.Facts().Forms)
		}
		ok(t, sign(p, private))
		for _, zeros := range []int{1, 2, 255, 256} {
			block := append(make([]byte, zeros), random(256-zeros)...)
			sealed := output(t, p, public, op.Request{Algorithm: op.RSA, Verb: op.Encrypt, Input: block})
			for _, verb := range []op.Verb{op.Sign, op.Decrypt} {
				if got := output(t, p, private, op.Request{Algorithm: op.RSA, Verb: verb, Input: sealed}); !bytes.Equal(got, block) {
					t.Errorf("%s with %d leading zeros: got %x", verb, zeros, got)
				}
			}
		}
	})
}

func TestECDSA(t *testing.T) {
	onRealTokens(t, func(t *testing.T, p *Provider) {
		// Half of all P-521 values have a zero first byte, so a few signatures meet every short form.
		for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
			key := load(t, p, material(ecKey(curve)))
			for range 20 {
				ok(t, sign(p, key))
			}
			verifiesOwn(t, p, key, op.Request{Algorithm: op.ECDSA, Input: random(32)})
		}
	})
}

func verifiesOwn(t *testing.T, p *Provider, key provider.Key, r op.Request) (signature []byte) {
	t.Helper()
	r.Verb = op.Sign
	signature = output(t, p, key, r)
	r.Verb, r.Tag = op.Verify, bytes.Clone(signature)
	output(t, p, key, r)
	r.Tag[len(r.Tag)-1] ^= 1
	_, err := run(p, key, r)
	fails(t, err, op.ErrBadSignature)
	return signature
}

func TestDSAAndDH(t *testing.T) {
	onRealTokens(t, func(t *testing.T, p *Provider) {
		k := dsaKey()
		for _, digest := range [][]byte{random(20), random(16)} {
			s := verifiesOwn(t, p, load(t, p, material(k)), op.Request{Algorithm: op.DSA, Input: digest})
			if !dsa.Verify(&k.PublicKey, digest, new(big.Int).SetBytes(s[:20]), new(big.Int).SetBytes(s[20:])) {
				t.Error("wrong DSA signature")
			}
		}
		// NSS insists on a safe prime: this is the 1024-bit group of RFC 2409.
		prime, _ := new(big.Int).SetString("FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74020BBEA63B139B22514A08798E3404DD"+
			"EF9519B3CD3A431B302B0A6DF25F14374FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B0BFF5CB6F406B7ED"+
			"EE386BFB5A899FA5AE9F24117C4B1FE649286651ECE65381FFFFFFFFFFFFFFFF", 16)
		dh := load(t, p, provider.KeySource{Material: &op.Key{Type: op.KeyDH, Bits: 1024,
			Public: [][]byte{prime.Bytes(), {2}}, Private: [][]byte{k.X.Bytes()}}})
		// Step through the peer's values until the secret has a leading zero.
		peer, step := big.NewInt(2), new(big.Int).Exp(big.NewInt(2), k.X, prime)
		want := new(big.Int).Set(step)
		for want.BitLen() > 1016 {
			peer.Lsh(peer, 1).Mod(peer, prime)
			want.Mul(want, step).Mod(want, prime)
		}
		got := output(t, p, dh, op.Request{Algorithm: op.DH, Verb: op.Derive, Input: peer.FillBytes(make([]byte, 128))})
		if !bytes.Equal(got, want.FillBytes(make([]byte, 128))) {
			t.Errorf("DH gave %x; want %x", got, want)
		}
	})
}

func TestTokenWithoutRawRSA(t *testing.T) {
	t.Parallel()
	_, c, p := onCard(t, switches{hsmtest.NoRawRSA: 1})
	public, digest := &rsaKey().PublicKey, random(32)
	key := load(t, p, material(rsaKey()))
	if forms := key.Facts().Forms; forms != provider.PKCS1|provider.PSS|provider.OAEP {
		t.Errorf("forms are %b", forms)
	}
	if state := p.State(); !state.Simulated || !strings.Contains(strings.Join(state.Warnings, ""), "may leak") {
		t.Errorf("simulated %v, warnings %q", state.Simulated, state.Warnings)
	}
	r := op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPSS, Hash: crypto.SHA256, MGFHash: crypto.SHA256, Size: 32, Input: digest}
	ok(t, rsa.VerifyPSS(public, crypto.SHA256, digest, output(t, p, key, r), nil))
	r = op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPKCS1, Input: digest}
	ok(t, rsa.VerifyPKCS1v15(public, 0, digest, output(t, p, key, r)))

	oaep := func(h crypto.Hash, label string) op.Request {
		return op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadOAEP, Hash: h, MGFHash: h, Extra: []byte(label),
			Input: must(rsa.EncryptOAEP(h.New(), rand.Reader, public, digest, nil))}
	}
	if got := output(t, p, key, oaep(crypto.SHA1, "")); !bytes.Equal(got, digest) {
		t.Errorf("OAEP gave %x", got)
	}
	_, err := run(p, key, oaep(crypto.SHA1, "a label that SoftHSM would ignore"))
	fails(t, err, op.ErrUnsupported, "label")
	_, err = run(p, key, oaep(crypto.SHA256, ""))
	fails(t, err, op.ErrUnsupported)

	// SoftHSM reports both of these as CKR_GENERAL_ERROR.
	badPadding := oaep(crypto.SHA1, "")
	badPadding.Input[100] ^= 1
	badTag := op.Request{Algorithm: op.AES128GCM, Verb: op.Decrypt, Secret: random(16), IV: random(12), Input: random(32), Tag: random(16)}
	for i := range 1000 {
		if _, err = run(p, nil, badTag); i%50 == 0 {
			_, err = run(p, key, badPadding)
		}
		fails(t, err, op.ErrDecrypt)
	}
	wantRecord(t, c, hsmtest.Logins, 1)
	if restarts := p.State().Restarts; restarts != 0 {
		t.Errorf("bad input caused %d restarts", restarts)
	}
}

func TestListedMechanismThatIsRefused(t *testing.T) {
	t.Parallel()
	_, c, p := onCard(t, nil)
	c.Set(hsmtest.NoRawRSA, 1)
	c.Set(hsmtest.NoPSS, 1)
	if forms := load(t, p, material(rsaKey())).Facts().Forms; forms != provider.PKCS1|provider.OAEP {
		t.Errorf("forms are %b", forms)
	}
}

func TestImportByUnwrapping(t *testing.T) {
	t.Parallel()
	_, c, p := onCard(t, switches{hsmtest.NoPlainImport: 1})
	ok(t, sign(p, load(t, p, material(rsaKey()))))
	locator := must(importKey(p, "ec", *material(ecKey(elliptic.P256())).Material))
	ok(t, sign(p, load(t, p, located(locator))))
	checkBulk(t, p, op.AES256CBC, 64)
	checkBulk(t, p, op.HMACSHA256, 64)
	ok(t, p.DeleteKey(ctx, locator))
	if n := must(c.StoredObjects()); n != 0 {
		t.Errorf("%d objects were left on the token", n)
	}
}

func TestThrowawayKeysWhereImportIsRefused(t *testing.T) {
	t.Parallel()
	_, c, p := onCard(t, switches{hsmtest.NoImport: 1})
	_, err := p.Load(ctx, material(rsaKey()))
	fails(t, err, op.ErrUnsupported, "in the clear", "wrapped", "CKR_")
	for _, spec := range []provider.KeySpec{{Type: op.KeyRSA, Bits: 1024}, {Type: op.KeyP384}, {Type: op.KeyAES, Bits: 128},
		{Type: op.KeyDSA, Bits: 1024}, {Type: op.KeyDH, Bits: 1024}} {
		key := load(t, p, provider.KeySource{Generate: &spec})
		switch spec.Type {
		case op.KeyAES:
			output(t, p, key, op.Request{Algorithm: op.AES128ECB, Verb: op.Encrypt, Input: random(16)})
		case op.KeyDSA:
			verifiesOwn(t, p, key, op.Request{Algorithm: op.DSA, Input: random(20)})
		case op.KeyDH:
			peer := new(big.Int).SetBytes(key.Facts().Public.Public[1]).FillBytes(make([]byte, 128))
			output(t, p, key, op.Request{Algorithm: op.DH, Verb: op.Derive, Input: peer})
		default:
			ok(t, sign(p, key))
		}
		key.Close()
	}
	await(t, "the keys to go", func() bool { return c.Get(hsmtest.SessionObjects) == 0 })
	if n := must(c.StoredObjects()); n != 0 {
		t.Errorf("%d objects were left on the token", n)
	}
}
