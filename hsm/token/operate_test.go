package token

import (
	"bytes"
	"crypto"
	"crypto/dsa" //nolint:staticcheck // under test
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"math/big"
	"slices"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

func integer(b []byte) *big.Int { return new(big.Int).SetBytes(b) }

func TestRSA(t *testing.T) {
	f, private := ready(t, 0), must(rsa.GenerateKey(rand.Reader, 1024))
	k, public, digest := f.hold(material(private)), &private.PublicKey, random(32)

	block := append([]byte{0, 0}, random(126)...)
	sealed := f.output(k, op.Request{Algorithm: op.RSA, Verb: op.Encrypt, Input: block})
	if integer(sealed).Cmp(new(big.Int).Exp(integer(block), big.NewInt(int64(public.E)), public.N)) != 0 {
		t.Error("raw encryption is wrong")
	}
	for _, verb := range []op.Verb{op.Sign, op.Decrypt} {
		if got := f.output(k, op.Request{Algorithm: op.RSA, Verb: verb, Input: sealed}); !bytes.Equal(got, block) {
			t.Errorf("raw %s is wrong", verb)
		}
	}
	ok(t, rsa.VerifyPKCS1v15(public, 0, digest, f.output(k, op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPKCS1, Input: digest})))
	pss := op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPSS, Hash: crypto.SHA256, MGFHash: crypto.SHA256, Size: 32, Input: digest}
	ok(t, rsa.VerifyPSS(public, crypto.SHA256, digest, f.output(k, pss), nil))
	pss.Hash = crypto.SHA3_256
	_, err := f.do(k, pss)
	fails(t, err, op.ErrUnsupported, "SHA-2")

	oaep := op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadOAEP, Hash: crypto.SHA1, MGFHash: crypto.SHA1,
		Input: must(rsa.EncryptOAEP(crypto.SHA1.New(), rand.Reader, public, digest, nil))}
	if !bytes.Equal(f.output(k, oaep), digest) {
		t.Error("OAEP is wrong")
	}
	oaep.Input[100] ^= 1
	_, err = f.do(k, oaep)
	fails(t, err, op.ErrDecrypt, "")
}

// signAndVerify returns r and s, once the token has accepted them and refused a forgery.
func (f fixture) signAndVerify(k provider.Key, a op.Algorithm, digest []byte) (r, s *big.Int) {
	f.t.Helper()
	signature := f.output(k, op.Request{Algorithm: a, Verb: op.Sign, Input: digest})
	check := op.Request{Algorithm: a, Verb: op.Verify, Input: digest, Tag: bytes.Clone(signature)}
	f.output(k, check)
	check.Tag[len(signature)-1] ^= 1
	_, err := f.do(k, check)
	fails(f.t, err, op.ErrBadSignature, "")
	return integer(signature[:len(signature)/2]), integer(signature[len(signature)/2:])
}

func TestECDSA(t *testing.T) {
	f, digest := ready(t, 0), random(32)
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		private := must(ecdsa.GenerateKey(curve, rand.Reader))
		if r, s := f.signAndVerify(f.hold(material(private)), op.ECDSA, digest); !ecdsa.Verify(&private.PublicKey, digest, r, s) {
			t.Errorf("wrong %s signature", curve.Params().Name)
		}
	}
}

func TestDSAAndDH(t *testing.T) {
	f, k, digest := ready(t, 0), new(dsa.PrivateKey), random(20)
	ok(t, dsa.GenerateParameters(&k.Parameters, rand.Reader, dsa.L1024N160))
	ok(t, dsa.GenerateKey(k, rand.Reader))
	if r, s := f.signAndVerify(f.hold(material(k)), op.DSA, digest); !dsa.Verify(&k.PublicKey, digest, r, s) {
		t.Error("wrong DSA signature")
	}
	dh := f.hold(op.Key{Type: op.KeyDH, Bits: 1024, Public: [][]byte{k.P.Bytes(), k.G.Bytes()}, Private: [][]byte{k.X.Bytes()}})
	got := f.output(dh, op.Request{Algorithm: op.DH, Verb: op.Derive, Input: k.Y.FillBytes(make([]byte, 128))})
	if len(got) != 128 || integer(got).Cmp(new(big.Int).Exp(k.Y, k.X, k.P)) != 0 {
		t.Error("wrong DH secret")
	}
}

func TestCiphersDigestsAndHMAC(t *testing.T) {
	f := ready(t, 0)
	for _, a := range op.Algorithms() {
		info := a.Info()
		why, omitted := f.State().Omitted[a]
		if omitted && !info.Legacy && !info.TakesMu { // SoftHSM has no ML-DSA
			t.Errorf("%s is left out: %s", a, why)
		}
		if omitted || info.Class == op.ClassPublicKey || info.Class == op.ClassRandom {
			continue
		}
		r := op.Request{Algorithm: a, Verb: op.Digest, Input: random(160), IV: sample(info.IVSize), Extra: random(5)}
		if info.Secret != 0 {
			r.Secret = random(max(info.KeySize, 8))
		}
		if info.Class == op.ClassCipher {
			r.Verb = op.Encrypt
		}
		want, got := must(reference(&r)), must(f.do(nil, r))
		if !bytes.Equal(slices.Concat(got.Output, got.Tag), want) {
			t.Errorf("%s is wrong", a)
		}
		if streams(info) && !bytes.Equal(f.streamed(r), want) {
			t.Errorf("a stream of %s is wrong", a)
		}
		back := op.Request{Algorithm: a, Verb: op.Decrypt, Input: got.Output, Tag: got.Tag, IV: r.IV, Extra: r.Extra, Secret: r.Secret}
		if info.Class == op.ClassCipher && !bytes.Equal(f.output(nil, back), r.Input) {
			t.Errorf("%s does not decrypt", a)
		}
		if info.Mode == op.ModeGCM {
			back.Tag[0] ^= 1
			_, err := f.do(nil, back)
			fails(t, err, op.ErrDecrypt, "")
		}
	}
	if noise := f.output(nil, op.Request{Algorithm: op.RAND, Verb: op.Generate, Size: 3000}); len(noise) != 3000 || bytes.Contains(noise, make([]byte, 16)) {
		t.Errorf("RAND gave %x", noise)
	}
}

func (f fixture) streamed(r op.Request) (out []byte) {
	f.t.Helper()
	s := must(f.OpenStream(ctx, nil, r))
	defer s.Close()
	for i, piece := range [][]byte{r.Input[:7], r.Input[7:]} {
		task := &provider.Task{Request: op.Request{Input: piece}, Stream: s, Final: i == 1}
		f.Run([]*provider.Task{task})
		ok(f.t, task.Err)
		out = append(out, task.Result.Output...)
	}
	return out
}

func TestUnhandledRowsAreUnsupported(t *testing.T) {
	f := ready(t, 0)
	const algorithm, kind = op.Algorithm(200), op.KeyType(200)
	second := func(_ op.Result, err error) error { return err }
	fails(t, second(f.do(nil, op.Request{Algorithm: algorithm, Verb: op.Encrypt})), op.ErrUnsupported, "no PKCS#11 mechanism")
	fails(t, second(f.do(f.hold(newP256()), op.Request{Algorithm: op.ECDSA, Verb: op.Decrypt})), op.ErrUnsupported, "decrypt")
	fails(t, second(f.do(nil, op.Request{Algorithm: op.AES128ECB, Verb: op.Sign, Secret: random(16)})), op.ErrUnsupported, "sign")
	fails(t, f.Generate(ctx, named("new"), provider.KeySpec{Type: kind}), op.ErrUnsupported, "no PKCS#11 form")
	fails(t, f.Import(ctx, named("new"), secretKey(kind, random(16))), op.ErrUnsupported, "no PKCS#11 form")
	_, err := privateValue(secretKey(kind, random(16)))
	fails(t, err, op.ErrUnsupported, "no PKCS#11 form")
	_, err = pairParameters(provider.KeySpec{Type: kind, Bits: 1024})
	fails(t, err, op.ErrUnsupported, "no PKCS#11 form")
	_, err = reference(&op.Request{Algorithm: algorithm})
	fails(t, err, op.ErrUnsupported, "no known answer")

	// A row of op's table that lacks one here is left out, with the reason.
	saved := hashes[crypto.SHA384]
	delete(hashes, crypto.SHA384)
	defer func() { hashes[crypto.SHA384] = saved }()
	for _, a := range []op.Algorithm{op.SHA384, op.HMACSHA384, algorithm} {
		_, _, err = f.examine(ctx, f.offer.Load(), a)
		fails(t, err, op.ErrUnsupported, "no PKCS#11 mechanism")
	}
}
