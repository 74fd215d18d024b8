package ossl_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"sync"
	"testing"

	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/engine/scheme"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/control"
)

var cardAlgorithms = []string{"RSA", "DSA", "DH", "ECDSA", "RAND", "AES-128-CBC", "SHA256", "HMAC-SHA256"}

// everyKind checks one piece of work of each class against Go's code, and that this provider did it.
func (r *rig) everyKind(name string) {
	r.Helper()
	k := r.load(rsaKey())
	r.counts(name, "rsaprivate", 3, func() { ok(r, sign(k)); r.decrypts(k) })
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		k := r.load(must(ecdsa.GenerateKey(curve, rand.Reader)))
		r.counts(name, "ecdsasign", 1, func() { ok(r, sign(k)) })
		request := op.Request{Algorithm: op.ECDSA, Verb: op.Sign, Input: random(66)}
		request.Verb, request.Tag = op.Verify, r.do(k, request).Output
		r.counts(name, "ecdsaverify", 1, func() { r.do(k, request) })
		request.Input[0] ^= 1
		if _, err := r.c.Do(r.Context(), k, request); !errors.Is(err, op.ErrBadSignature) {
			r.Errorf("a wrong signature gave %v", err)
		}
	}
	dsa := must(audit.ProbeKey(r.Context(), provider.KeySpec{Type: op.KeyDSA, Bits: 1024}))
	r.counts(name, "dsasign", 1, func() {
		request := op.Request{Algorithm: op.DSA, Verb: op.Sign, Input: random(20)}
		if !scheme.Verifies(dsa, request.Input, r.do(must(r.c.LoadKey(r.Context(), dsa)), request).Output) {
			r.Error("the DSA signature is wrong")
		}
	})
	dh, peer := must(audit.ProbeKey(r.Context(), provider.KeySpec{Type: op.KeyDH, Bits: 2048})), random(200)
	r.counts(name, "dhderive", 1, func() {
		number := func(b []byte) *big.Int { return new(big.Int).SetBytes(b) }
		got := r.do(must(r.c.LoadKey(r.Context(), dh)), op.Request{Algorithm: op.DH, Verb: op.Derive, Input: peer}).Output
		if number(got).Cmp(new(big.Int).Exp(number(peer), number(dh.Private[0]), number(dh.Public[0]))) != 0 {
			r.Error("the shared secret is wrong")
		}
	})
	r.counts(name, "rng", 1, func() { ok(r, r.c.Random(r.Context(), make([]byte, 100))) })

	// Long enough to be cut into pieces.
	secret, iv, input := random(16), random(16), random(300<<10)
	sealed, digest, mac := make([]byte, len(input)), sha256.Sum256(input), hmac.New(sha256.New, secret)
	cipher.NewCBCEncrypter(must(aes.NewCipher(secret)), iv).CryptBlocks(sealed, input)
	mac.Write(input)
	for _, c := range []struct {
		op.Request
		want []byte
	}{
		{op.Request{Algorithm: op.AES128CBC, Verb: op.Encrypt, Secret: secret, IV: iv, Input: input}, sealed},
		{op.Request{Algorithm: op.AES128CBC, Verb: op.Decrypt, Secret: secret, IV: iv, Input: sealed}, input},
		{op.Request{Algorithm: op.SHA256, Verb: op.Digest, Input: input}, digest[:]},
		{op.Request{Algorithm: op.HMACSHA256, Verb: op.Digest, Secret: secret, Input: input}, mac.Sum(nil)},
	} {
		statistic := c.Algorithm.Stat(c.Verb)
		before := r.status(name).Operations[statistic]
		if !bytes.Equal(r.do(nil, c.Request).Output, c.want) || r.status(name).Operations[statistic] == before {
			r.Errorf("%s %s is wrong, or was done elsewhere", c.Algorithm, c.Verb)
		}
	}
}

func TestEngineDoesWhatItImplements(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "card", "ncp")
	counters := fmt.Sprintf("profile: ncp, counters: {path: %q}", card.CounterPath("ncp"))
	r := start(t, "legacy: true\nproviders:\n"+cardEntry(t, "card", card, counters, "NEEDS_JOB=")+cpuEntry)
	r.offers("card", cardAlgorithms...) // and not the two for which it returns OpenSSL's own code
	if s := r.status("card"); s.Software || !s.Simulated || s.Type != "openssl" {
		t.Errorf("%+v", s)
	}
	r.everyKind("card")
	mentions(t, r.d.MustRun(t, "engine", "-c", "-t", "card"), "simulated card", "[RSA, DSA, DH, ECDSA", "[ available ]")
	mentions(t, r.d.MustRun(t, "speed", "-seconds", "0.05", "--provider", "card", "rsa2048"), "rsa 2048")
	mentions(t, r.d.MustRun(t, "verify", "--provider", "card", "rsa2048"), "hardware")

	// The ENGINE now hands the key back to OpenSSL, and that work must not count as the card's.
	k := r.load(rsaKey())
	ok(t, sign(k))
	card.Set(hsmtest.MaxRSABits, 1024)
	r.counts("cpu", "rsaprivate", 2, func() { ok(t, sign(k)) })
	card.Set(hsmtest.MaxRSABits, 0)

	// It now computes in a way that only the counters show.
	card.Set(hsmtest.AllSoftware, 1)
	if result := r.d.Run("verify", "--provider", "card", "rsa2048"); result.Code == 0 {
		t.Errorf("verify passed: %s", result.Stdout)
	} else {
		mentions(t, result.Stdout, "software")
	}
}

func TestRequestsOverlapUpToSessions(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "card")
	r := start(t, "timeout: 2m\nproviders:\n"+cardEntry(t, "card", card, "hang_timeout: 2m", "NEEDS_JOB=true"))
	k := r.load(ecKey())
	ok(t, sign(k))
	card.Set(hsmtest.LatencyMicros, 5000)
	card.Set(hsmtest.Hang, 1)
	var callers sync.WaitGroup
	for range 80 {
		callers.Go(func() {
			if err := sign(k); err != nil {
				t.Error(err)
			}
		})
	}
	r.await(func() bool { return card.Get(hsmtest.PeakSessions) >= 64 })
	card.Set(hsmtest.Hang, 0)
	callers.Wait()
	if peak := card.Get(hsmtest.PeakSessions); peak != 64 {
		t.Errorf("%d requests were in flight", peak)
	}
}

func TestFaultsCostNoRequest(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "card")
	r := start(t, "timeout: 2m\noutage_wait: 1m\nproviders:\n"+cardEntry(t, "card", card, "hang_timeout: 3s")+cpuEntry)
	k := r.load(rsaKey())
	ok(t, sign(k))
	recovers := func(restarts int) {
		t.Helper()
		r.await(func() bool { s := r.status("card"); return s.State == control.Up && s.Restarts >= restarts })
		r.await(func() bool {
			before := card.Get(hsmtest.Operations)
			ok(t, sign(k))
			return card.Get(hsmtest.Operations) > before
		})
	}
	card.Set(hsmtest.WrongNext, 1)
	ok(t, sign(k))
	for i, fault := range []hsmtest.Switch{hsmtest.CrashNext, hsmtest.HangNext} {
		card.Set(fault, 1)
		ok(t, sign(k))
		recovers(i + 1)
	}
	card.Set(hsmtest.Removed, 1)
	ok(t, sign(k))
	r.await(func() bool { return r.status("card").State == control.Down })
	mentions(t, r.d.Log(), "the card has been removed")
	card.Set(hsmtest.Removed, 0)
	recovers(3)
	r.offers("card", "RSA", "DH", "ECDSA", "RAND", "AES-128-CBC", "SHA256", "HMAC-SHA256")
}

func TestABadTrialCostsOneAlgorithm(t *testing.T) {
	t.Parallel()
	card := hsmtest.Simulated(t, "card")
	r := start(t, "legacy: true\nproviders:\n"+cardEntry(t, "card", card, "hang_timeout: 3s", "CRASH_ON=ecdsasign", "HANG_ON=sha256", "WRONG_ON=aes"))
	r.await(func() bool { return r.status("card").State == control.Up })
	r.offers("card", slices.DeleteFunc(slices.Clone(cardAlgorithms), func(a string) bool { return a == "ECDSA" || a == "SHA256" || a == "AES-128-CBC" })...)
	mentions(t, r.says("card"), "a trial of ECDSA crashed the module", "a trial of SHA256 stayed in the module", "the result was wrong")
	ok(t, sign(r.load(rsaKey())))
}

func TestEngineThatPassesWorkOnIsCalledSoftware(t *testing.T) {
	t.Parallel()
	r := start(t, "providers:\n"+cardEntry(t, "card", hsmtest.Simulated(t, "card"), "workers: 2", "PASS_ON="))
	if !r.status("card").Software {
		t.Error("it is not called software")
	}
	mentions(t, r.says("card"), "OpenSSL's own code compute RSA, ECDSA,")
	ok(t, errors.Join(sign(r.load(rsaKey())), sign(r.load(ecKey()))))
}
