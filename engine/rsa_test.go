package engine_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"math/big"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
	"github.com/p11accel/p11accel/engine/provider"
)

func withoutRaw() *device {
	d := newDevice()
	d.forms = provider.PKCS1 | provider.PSS
	return d
}

func TestSignaturesOnEveryKindOfProvider(t *testing.T) {
	for _, p := range []provider.Provider{host(), newDevice(), withoutRaw()} {
		f := start(t, p)
		s := f.session(1)
		for _, key := range rsaKeys() {
			handle := must(s.LoadKey(t.Context(), material(key)))
			f.ok(f.sign(s, handle, key))

			r := signRequest()
			r.Padding, r.Size = op.PadPSS, op.SaltAuto
			r.Tag = must(f.do(s, handle, r))
			f.ok(rsa.VerifyPSS(&key.PublicKey, crypto.SHA256, digest, r.Tag, nil))

			r.Verb = op.Verify
			must(f.do(s, handle, r))
			r.Tag[len(r.Tag)-1] ^= 1
			_, err := f.do(s, handle, r)
			f.fails(err, op.ErrBadSignature, "does not verify")
		}
		if got := f.completed(0); got != 4*uint64(len(rsaKeys())) {
			t.Errorf("counted %d operations", got)
		}
	}
}

func TestOAEPKeepsItsLabel(t *testing.T) {
	f, key := start(t, withoutRaw(), host()), rsaKeys()[0]
	s := f.session(1)
	handle := must(s.LoadKey(t.Context(), material(key)))
	r := op.Request{Algorithm: op.RSA, Verb: op.Encrypt, Padding: op.PadOAEP, Hash: crypto.SHA256, Extra: []byte("label"), Input: []byte("hello")}
	r.Input = must(f.do(s, handle, r))
	if got := must(rsa.DecryptOAEP(sha256.New(), nil, key, r.Input, r.Extra)); string(got) != "hello" {
		t.Errorf("encrypted %q", got)
	}
	r.Verb = op.Decrypt
	if got := must(f.do(s, handle, r)); string(got) != "hello" || f.completed(1) != 1 {
		t.Errorf("decrypted %q, and the provider with raw RSA did %d", got, f.completed(1))
	}
	r.Extra = nil
	_, err := f.do(s, handle, r)
	f.fails(err, op.ErrDecrypt, "")
}

func TestImplicitRejectionIsTheSameEverywhere(t *testing.T) {
	key := rsaKeys()[0]
	premaster := append([]byte{3, 3}, make([]byte, 46)...)
	good := must(rsa.EncryptPKCS1v15(rand.Reader, &key.PublicKey, premaster)) //nolint:staticcheck // the scheme under test
	bad := new(big.Int).Exp(big.NewInt(77), big.NewInt(int64(key.E)), key.N).FillBytes(make([]byte, key.Size()))
	onToken := newDevice()
	onToken.stored.Store("token:www", key)

	substitutes := map[string]bool{}
	for _, p := range []provider.Provider{host(), host(), newDevice(), withoutRaw(), onToken} {
		f, def := start(t, p), fileKey("www", key)
		if p == provider.Provider(onToken) {
			def.Material, def.Locator, def.Holders = nil, "token:www", []string{"a"}
		}
		f.apply(def)
		s := f.session(1)
		handle := f.open(s, "www")
		r := op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadTLS, Extra: []byte{3, 3}, Input: good}
		if got := must(f.do(s, handle, r)); !bytes.Equal(got, premaster) {
			t.Errorf("decrypted %x", got)
		}
		r.Input = bad
		tls := must(f.do(s, handle, r))
		r.Padding, r.Extra = op.PadPKCS1, nil
		substitutes[string(tls)+string(must(f.do(s, handle, r)))] = true
		if len(tls) != 48 || f.completed(0) != 3 {
			t.Errorf("the substitute has %d bytes, and %d operations were counted", len(tls), f.completed(0))
		}
	}
	if len(substitutes) != 1 {
		t.Errorf("got %d different substitutes", len(substitutes))
	}
}

func TestUses(t *testing.T) {
	f, key := start(t, host()), rsaKeys()[0]
	signOnly, decryptOnly, raw := fileKey("sign", key), fileKey("decrypt", key), fileKey("raw", key)
	signOnly.Uses, decryptOnly.Uses, raw.Uses = op.UseSign, op.UseDecrypt, op.UseRaw
	f.apply(signOnly, decryptOnly, raw)
	s := f.session(1)

	ciphertext := must(rsa.EncryptOAEP(sha256.New(), rand.Reader, &key.PublicKey, []byte("secret"), nil))
	v15, pss := make([]byte, key.Size()), make([]byte, key.Size())
	f.ok(pad.EncodeSignature(v15, must(pad.DigestInfo(crypto.SHA256, digest))))
	f.ok(pad.PSS{Hash: crypto.SHA256, MGFHash: crypto.SHA256, Salt: 32}.Encode(pss, 1024, digest))
	for _, c := range []struct {
		request op.Request
		allowed string
	}{
		{signRequest(), "sign"},
		{op.Request{Verb: op.Sign, Input: v15}, "sign raw"},
		{op.Request{Verb: op.Sign, Input: pss}, "sign raw"},
		{op.Request{Verb: op.Sign, Input: ciphertext}, "raw"},
		{op.Request{Verb: op.Decrypt, Input: ciphertext}, "raw"},
		{op.Request{Verb: op.Decrypt, Padding: op.PadOAEP, Hash: crypto.SHA256, Input: ciphertext}, "decrypt"},
		{op.Request{Verb: op.Encrypt, Input: v15}, "sign decrypt raw"},
	} {
		c.request.Algorithm = op.RSA
		for _, name := range []string{"sign", "decrypt", "raw"} {
			if _, err := f.do(s, f.open(s, name), c.request); bytes.Contains([]byte(c.allowed), []byte(name)) {
				f.ok(err)
			} else {
				f.fails(err, op.ErrDenied, "`uses`")
			}
		}
	}
}

func TestSignOnlyKeySignsOnlySignatures(t *testing.T) {
	f, key := start(t, host()), rsaKeys()[0]
	signOnly, withDecrypt, withRaw := fileKey("sign", key), fileKey("decrypt", key), fileKey("raw", key)
	signOnly.Uses, withRaw.Uses = op.UseSign, op.UseSign|op.UseRaw
	f.apply(signOnly, withDecrypt, withRaw)
	s := f.session(1)

	info := must(pad.DigestInfo(crypto.SHA256, digest))
	forms := map[*op.Request]bool{{Padding: op.PadPSS, Hash: crypto.SHA256, Size: op.SaltAuto, Input: digest}: true}
	for content, allowed := range map[string]bool{
		string(info): true, string(make([]byte, 36)): true, string(must(pad.DigestInfo(crypto.SHA3_512, make([]byte, 64)))): true,
		"": false, string(digest): false, string(make([]byte, 37)): false, string(make([]byte, key.Size()-11)): false,
		string(info) + "x": false, string(info[:len(info)-1]): false, "x" + string(info[1:]): false,
	} {
		block := make([]byte, key.Size())
		f.ok(pad.EncodeSignature(block, []byte(content)))
		forms[&op.Request{Input: block}], forms[&op.Request{Padding: op.PadPKCS1, Input: []byte(content)}] = allowed, allowed
	}
	for salt, allowed := range map[int]bool{0: true, 32: true, 33: false, 80: false} {
		block := make([]byte, key.Size())
		f.ok(pad.PSS{Hash: crypto.SHA256, MGFHash: crypto.SHA512, Salt: salt}.Encode(block, 1024, digest))
		forms[&op.Request{Input: block}] = allowed
	}
	for r, allowed := range forms {
		r.Algorithm, r.Verb = op.RSA, op.Sign
		if _, err := f.do(s, f.open(s, "sign"), *r); allowed {
			f.ok(err)
		} else {
			f.fails(err, op.ErrDenied, "add `decrypt` or `raw` to its `uses`")
		}
		must(f.do(s, f.open(s, "decrypt"), *r))
		must(f.do(s, f.open(s, "raw"), *r))
	}
}

func TestBadRSARequests(t *testing.T) {
	f, key := start(t, host()), rsaKeys()[0]
	s := f.session(1)
	handle := must(s.LoadKey(t.Context(), material(key)))
	for words, r := range map[string]op.Request{
		"not below":      {Verb: op.Decrypt, Input: key.N.Bytes()},
		"exactly 128":    {Verb: op.Sign, Input: []byte{1}},
		"cannot derive":  {Verb: op.Derive},
		"OAEP padding":   {Verb: op.Sign, Padding: op.PadOAEP},
		"one or two ver": {Verb: op.Decrypt, Padding: op.PadTLS, Extra: []byte{3}},
	} {
		r.Algorithm = op.RSA
		_, err := f.do(s, handle, r)
		f.fails(err, op.ErrInvalid, words)
	}
	f.fails(f.sign(s, 0, key), op.ErrInvalid, "needs the handle")
	f.fails(f.sign(s, must(s.LoadKey(t.Context(), material(key).PublicOnly())), key), op.ErrInvalid, "with a public key")

	below := new(big.Int).Sub(key.N, big.NewInt(1)).Bytes()
	if got := must(f.do(s, handle, op.Request{Algorithm: op.RSA, Verb: op.Sign, Input: below})); !bytes.Equal(got, below) {
		t.Errorf("(n-1)^d is %x", got)
	}
	if f.completed(0) != 1 {
		t.Errorf("%d operations were counted", f.completed(0))
	}
}

func TestWrongResultsNeverLeave(t *testing.T) {
	curve := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	pss := signRequest()
	pss.Padding = op.PadPSS
	for _, c := range []struct {
		device  *device
		key     crypto.PrivateKey
		request op.Request
	}{
		{newDevice(), rsaKeys()[0], signRequest()},
		{withoutRaw(), rsaKeys()[0], signRequest()},
		{withoutRaw(), rsaKeys()[0], pss},
		{newDevice(), rsaKeys()[0], op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Input: bytes.Repeat([]byte{1}, 128)}},
		{newDevice(), curve, op.Request{Algorithm: op.ECDSA, Verb: op.Sign, Input: digest}},
	} {
		c.device.after.Store(new(func(t *provider.Task) { t.Result.Output[20] ^= 1 }))
		f := start(t, c.device, host())
		s := f.session(1)
		handle := must(s.LoadKey(t.Context(), material(c.key)))
		must(f.do(s, handle, c.request))
		if f.completed(0) != 0 || f.completed(1) != 1 || f.Status()[0].Errors != 1 {
			t.Errorf("the faulty provider: %+v", f.Status()[0])
		}
		f.ok(s.Pin("a"))
		_, err := f.do(s, handle, c.request)
		f.fails(err, op.ErrFailed, "withheld")
	}
}

func TestECDSAIsFixedWidth(t *testing.T) {
	f := start(t, newDevice())
	s := f.session(1)
	key := must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader))
	handle := must(s.LoadKey(t.Context(), material(key)))
	for size := 1; size < 100; size += 9 {
		r := op.Request{Algorithm: op.ECDSA, Verb: op.Sign, Input: bytes.Repeat([]byte{0xa5}, size)}
		r.Tag = must(f.do(s, handle, r))
		if len(r.Tag) != 132 || !ecdsa.Verify(&key.PublicKey, r.Input, new(big.Int).SetBytes(r.Tag[:66]), new(big.Int).SetBytes(r.Tag[66:])) {
			t.Fatalf("bad signature of %d bytes", size)
		}
		r.Verb = op.Verify
		must(f.do(s, handle, r))
	}
}
