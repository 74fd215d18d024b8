package keytypes

import (
	"bytes"
	"crypto"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha512"
	"fmt"
	"slices"
	"strings"
	"testing"

	"filippo.io/mldsa"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/seeded"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/client"
)

func TestKeyTypes(t *testing.T) {
	s := newSite(t, "")
	for kind, providers := range map[op.KeyType][]string{op.KeyEd25519: {"cpu", "soft", "ossl"}, op.KeyMLDSA44: {"cpu", "card"}} {
		key := s.writeZeroLed(kind.String()+".key", kind)
		for _, provider := range providers {
			s.part(kind.String()+" on "+provider, func(s site) { s.signsMessages(key, provider) })
		}
	}
	s.part("generation", site.generates)
	s.part("mu", site.takesMu)
	s.part("wrong requests", site.refusesWrongMessages)
	s.part("wrong results", site.withholdsWrongSignatures)
	for _, provider := range []string{"cpu", "soft", "ossl"} {
		s.part("ECDH on "+provider, func(s site) { s.agrees(provider) })
	}
	s.part("ECDH and uses", site.agreesOnlyUnderDecrypt)
	s.part("PSS", site.keepsToPSS)
	s.part("self-test", site.testsItself)
}

func (s site) signsMessages(key op.Key, provider string) {
	a := key.Type.Algorithm()
	k := s.place(fmt.Sprint(a, "-", provider), key.Type.String()+".key", provider)
	if !k.Info().Key.SamePublic(key) {
		s.Fatal("the daemon has another public key")
	}
	sizes := []int{0, 1, op.MaxMessage}
	s.counts(provider, a.Stat(op.Sign), uint64(len(sizes)), func() {
		for _, size := range sizes {
			r := op.Request{Algorithm: a, Verb: op.Verify, Input: random(size), Extra: random(min(size, a.Info().MaxContext))}
			var err error
			r.Tag, err = k.Sign(nil, r.Input, client.MessageOptions{Context: string(r.Extra)})
			if s.ok(err); !seeded.Verifies(key, &r, r.Tag) {
				s.Errorf("the signature of %d bytes is wrong", size)
			}
			if size <= 1 {
				s.do(k, r)
				r.Input = append(r.Input, 0)
				s.refused(s.try(k, r), op.ErrBadSignature, "")
			}
		}
	})
	r := op.Request{Algorithm: a, Verb: op.Sign, Input: []byte("twice"), Size: op.Deterministic}
	if !bytes.Equal(s.do(k, r), s.do(k, r)) {
		s.Error("two deterministic signatures differ")
	}
	if r.Size = 0; a != op.Ed25519 && bytes.Equal(s.do(k, r), s.do(k, r)) {
		s.Error("the usual signature has no randomness")
	}
}

func (s site) generates() {
	for kind, provider := range map[string]string{"ed25519": "soft", "mldsa65": "cpu", "ML-DSA-87": "card"} {
		s.run("key generate made-%s --type %[1]s --provider %s", kind, provider)
		k := s.open("made-" + kind)
		signature, err := k.Sign(nil, []byte("message"), crypto.Hash(0))
		if s.ok(err); !seeded.Verifies(k.Info().Key, &op.Request{Input: []byte("message")}, signature) {
			s.Errorf("%s does not sign", kind)
		}
		if !strings.Contains(s.run("key ref made-%s", kind), keyfile.ReferenceLabel) {
			s.Errorf("%s has no reference", kind)
		}
	}
	s.write("ed.csr", []byte(s.run("key csr made-ed25519 --dns ed.example")))
	s.mentions(s.openssl("req -in ed.csr -verify -noout -text"), "verify OK", "ED25519", "DNS:ed.example")

	before, err := s.card.StoredObjects()
	s.ok(err)
	s.run("key delete made-ML-DSA-87")
	if after, _ := s.card.StoredObjects(); after != before-2 {
		s.Errorf("deleting a pair left %d of %d objects", after, before)
	}
	s.fails("pass --provider cpu or --provider card", "key generate none --type mldsa44 --provider soft")
	s.fails("pass --provider cpu or --provider card", "key generate none --type mldsa44 --provider ossl")
	s.fails("pass --provider cpu or --provider card", "key import made-mldsa65 ML-DSA-44.key --replace --provider ossl")
	s.fails("could do nothing", "key generate none --type ed25519 --uses decrypt")
	s.fails("disagree", "key generate none --type ed25519 --bits 448")
	_, err = s.dial("soft").LoadKey(s.Context(), s.open("made-mldsa65").Info().Key)
	s.refused(err, op.ErrUnsupported, "`type: cpu` does ML-DSA-65")
}

func (s site) testsItself() {
	s.mentions(s.run("engine -t -v cpu"), "passed: RSA, ECDSA, ECDH, Ed25519, ML-DSA-44, ML-DSA-65, ML-DSA-87, AES")
	s.mentions(s.run("engine -t -v soft"), "passed: RSA, ECDSA, ECDH, Ed25519, AES")
}

func (s site) mentions(text string, words ...string) {
	s.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			s.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func (s site) takesMu() {
	private, err := mldsa.GenerateKey(mldsa.MLDSA87())
	s.ok(err)
	k, err := s.c.LoadPrivateKey(s.Context(), private)
	if s.ok(err); !k.Public().(op.MLDSAPublicKey).Equal(private.Public()) {
		s.Error("the public key differs from the library's")
	}
	long, options := random(op.MaxMessage+1), &mldsa.Options{Context: "the library's own options"}
	signature, err := k.Sign(nil, long, options)
	s.ok(err)
	s.ok(mldsa.Verify(private.PublicKey(), long, signature, options))

	// The daemon works mu out, for a caller that has no SHAKE.
	var mu bytes.Buffer
	r := op.Request{Algorithm: op.MLDSA87, Verb: op.Prehash, Extra: []byte(options.Context)}
	stream, err := s.c.NewStream(s.Context(), &mu, k, r)
	s.ok(err)
	for piece := range slices.Chunk(long[:3000], 1000) {
		_, err = stream.Write(piece)
		s.ok(err)
	}
	s.ok(stream.Close())
	if r.Input = long[:3000]; !bytes.Equal(mu.Bytes(), s.do(k, r)) {
		s.Error("mu differs when it comes in pieces")
	}
	signature, err = k.Sign(nil, mu.Bytes(), op.Mu)
	s.ok(err)
	s.ok(mldsa.Verify(private.PublicKey(), long[:3000], signature, options))

	_, err = s.open("ML-DSA-44-card").Sign(nil, long, nil)
	s.refused(err, op.ErrUnsupported, "needs a key on a `cpu` provider")
	if strings.Contains(err.Error(), "does not offer") {
		s.Errorf("providers that never had the key are blamed: %v", err)
	}
	elsewhere, err := s.dial("soft").OpenKey(s.Context(), "ML-DSA-44-card")
	s.ok(err)
	_, err = elsewhere.Sign(nil, nil, nil)
	s.refused(err, op.ErrUnsupported, "soft: the key is held by")
}

func (s site) refusesWrongMessages() {
	ed, ml := s.open("Ed25519-cpu"), s.open("ML-DSA-44-cpu")
	for words, err := range map[string]error{
		"no context":       s.try(ed, op.Request{Algorithm: op.Ed25519, Verb: op.Sign, Extra: []byte("x")}),
		"not a digest":     s.try(ed, op.Request{Algorithm: op.Ed25519, Verb: op.Sign, Hash: op.Mu, Input: random(op.MuSize)}),
		"cannot decrypt":   s.try(ed, op.Request{Algorithm: op.Ed25519, Verb: op.Decrypt}),
		"at most 255":      s.try(ml, op.Request{Algorithm: op.MLDSA44, Verb: op.Sign, Extra: random(256)}),
		"mu has 64":        s.try(ml, op.Request{Algorithm: op.MLDSA44, Verb: op.Sign, Hash: op.Mu, Input: random(32)}),
		"key for ML-DSA-6": s.try(ml, op.Request{Algorithm: op.MLDSA65, Verb: op.Sign}),
		"1048576":          s.try(ed, op.Request{Algorithm: op.Ed25519, Verb: op.Sign, Input: make([]byte, op.MaxMessage+1)}),
	} {
		s.refused(err, op.ErrInvalid, words)
	}
	_, err := ed.Sign(nil, []byte("message"), &ed25519.Options{Context: "is never dropped"})
	s.refused(err, op.ErrInvalid, "no context")

	mixed, err := seeded.Generate(op.KeyMLDSA44)
	s.ok(err)
	mixed.Public = ml.Info().Key.Public
	_, err = s.c.LoadKey(s.Context(), mixed)
	s.refused(err, op.ErrInvalid, "do not match")
}

func (s site) withholdsWrongSignatures() {
	for _, k := range []*client.Key{s.open("ML-DSA-44-card"), s.place("Ed25519-card", "Ed25519.key", "card")} {
		_, err := k.Sign(nil, nil, nil)
		s.ok(err)
		s.card.Set(hsmtest.WrongNext, 100)
		_, err = k.Sign(nil, nil, nil)
		s.card.Set(hsmtest.WrongNext, 0)
		s.refused(err, op.ErrFailed, "withheld")
	}
}

func (s site) agrees(provider string) {
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		name := curve.Params().Name + "-" + provider
		s.openssl("genpkey -algorithm EC -pkeyopt group:%s -out %s", curve.Params().Name, name)
		k := s.place(name, name, provider)
		exchanger, err := k.KeyExchanger()
		s.ok(err)

		// Every other secret of P-521's begins with a zero, which a provider might drop.
		var peer *ecdh.PrivateKey
		var want []byte
		for want == nil || want[0] != 0 && curve == elliptic.P521() {
			peer, err = exchanger.Curve().GenerateKey(rand.Reader)
			s.ok(err)
			want, err = peer.ECDH(exchanger.PublicKey())
			s.ok(err)
		}
		point := peer.PublicKey().Bytes()
		compressed := append([]byte{2 + point[len(point)-1]&1}, point[1:1+len(want)]...)
		s.counts(provider, "ecdhderive", 2, func() {
			got, err := exchanger.ECDH(peer.PublicKey())
			if s.ok(err); !bytes.Equal(got, want) || !bytes.Equal(s.do(k, op.Request{Algorithm: op.ECDH, Verb: op.Derive, Input: compressed}), want) {
				s.Errorf("%s derives a wrong secret", name)
			}
			offCurve := slices.Clone(point)
			offCurve[len(point)-1] ^= 1
			for _, bad := range [][]byte{nil, {0}, offCurve, point[1:], compressed[:len(want)]} {
				s.refused(s.try(k, op.Request{Algorithm: op.ECDH, Verb: op.Derive, Input: bad}), op.ErrInvalid, "not a point")
			}
		})
	}
}

func (s site) agreesOnlyUnderDecrypt() {
	for _, provider := range []string{"cpu", "soft"} {
		s.run("key generate signs-%s --type p256 --uses sign --provider %[1]s", provider)
		s.run("key generate derives-%s --type p256 --uses decrypt --provider %[1]s", provider)
		signs, derives := s.open("signs-"+provider), s.open("derives-"+provider)
		r := op.Request{Algorithm: op.ECDH, Verb: op.Derive, Input: signs.Info().Key.Public[0]}
		s.do(derives, r)
		s.refused(s.try(signs, r), op.ErrDenied, "decrypt")
		_, err := derives.Sign(nil, random(32), crypto.SHA256)
		s.refused(err, op.ErrDenied, "sign")
	}
	s.fails("CKA_DERIVE", "key set signs-soft --uses sign,decrypt")

	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	s.ok(err)
	s.c = s.dial("card")
	transparent, err := s.c.LoadPrivateKey(s.Context(), private)
	s.ok(err)
	s.do(transparent, op.Request{Algorithm: op.ECDH, Verb: op.Derive, Input: transparent.Info().Key.Public[0]})
}

func (s site) keepsToPSS() {
	s.openssl("req -x509 -newkey rsa-pss -pkeyopt bits:2048 -pkeyopt rsa_pss_keygen_md:sha384 -pkeyopt rsa_pss_keygen_mgf1_md:sha256 " +
		"-pkeyopt rsa_pss_keygen_saltlen:40 -noenc -keyout pss.key -out pss.crt -subj /CN=pss")
	s.openssl("pkey -in pss.key -pubout -outform DER -out pss.spki")
	for _, provider := range []string{"cpu", "soft"} {
		s.run("key import pss-%s pss.key --certificate pss.crt --uses sign,decrypt,raw --provider %[1]s", provider)
	}
	// A key that is on a token already has only its certificate to say so.
	material, err := keyfile.Parse(s.read("pss.key"), keyfile.Options{})
	s.ok(err)
	private, err := material.PrivateKey()
	s.ok(err)
	s.ok(s.soft.Import("found", private))
	s.ok(s.d.Configure(s.config + fmt.Sprintf("keys:\n  - {name: pss-file, file: pss.key, providers: [ossl]}\n  - {name: pss-uri, uri: %q, certificate: pss.crt}\n", s.soft.URI("found"))))
	s.ok(s.d.Restart(s.Context()))
	s.settle()

	digest := sha512.Sum384([]byte("message"))
	s.write("message", []byte("message"))
	for _, name := range []string{"pss-cpu", "pss-soft", "pss-file", "pss-uri"} {
		k := s.open(name)
		if !bytes.Equal(k.Info().SPKI, s.read("pss.spki")) || k.Info().Certificate == nil && name != "pss-file" {
			s.Errorf("%s has lost its certificate, or OpenSSL's public key: %x", name, k.Info().SPKI)
		}
		signature, err := k.Sign(nil, digest[:], &rsa.PSSOptions{Hash: crypto.SHA384, SaltLength: 40})
		s.ok(err)
		s.write("signature", signature)
		s.openssl("dgst -sha384 -prverify pss.key -signature signature message")

		for _, r := range []op.Request{
			{Verb: op.Sign, Padding: op.PadPKCS1, Hash: crypto.SHA384, Input: digest[:]},
			{Verb: op.Sign, Padding: op.PadPSS, Hash: crypto.SHA256, MGFHash: crypto.SHA256, Size: 40, Input: digest[:32]},
			{Verb: op.Sign, Padding: op.PadPSS, Hash: crypto.SHA384, Size: 40, Input: digest[:]},
			{Verb: op.Sign, Padding: op.PadPSS, Hash: crypto.SHA384, MGFHash: crypto.SHA256, Size: 39, Input: digest[:]},
			{Verb: op.Sign, Input: signature},
			{Verb: op.Decrypt, Input: signature},
			{Verb: op.Decrypt, Padding: op.PadPKCS1, Input: signature},
			{Verb: op.Encrypt, Padding: op.PadPKCS1, Input: digest[:]},
		} {
			r.Algorithm = op.RSA
			s.refused(s.try(k, r), op.ErrDenied, "restricted to PSS signatures with SHA-384")
		}
	}
	s.run("key generate any-pss --type rsa-pss2048 --provider soft")
	for _, name := range []string{"pss-cpu", "any-pss"} {
		s.write("pss.csr", []byte(s.run("key csr %s", name)))
		s.mentions(s.openssl("req -in pss.csr -verify -noout -text"), "verify OK", "Public Key Algorithm: rsassaPss")
	}
	s.mentions(s.run("key list"), "RSA-PSS-2048")
	s.mentions(s.run("key show pss-uri"), "with SHA-384, MGF1 with SHA-256 and a salt of at least 40 bytes")
	s.fails("could do nothing", "key import none pss.key --uses decrypt")

	// A version that has been replaced keeps its own rule.
	old := s.open("pss-soft")
	s.openssl("genpkey -algorithm EC -pkeyopt group:P-256 -out next.key")
	s.run("key import pss-soft next.key --replace")
	s.ok(s.d.Restart(s.Context()))
	s.settle()
	_, err = old.Sign(nil, digest[:], &rsa.PSSOptions{Hash: crypto.SHA384, SaltLength: 40})
	s.ok(err)
	_, err = old.Sign(nil, digest[:], crypto.SHA384)
	s.refused(err, op.ErrDenied, "restricted")
}
