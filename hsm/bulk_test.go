package hsm

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"
	"crypto/hmac"
	"crypto/rc4"
	"errors"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
)

// expected computes an encryption, digest or HMAC with Go's crypto.
func expected(r op.Request) op.Result {
	info, out := r.Algorithm.Info(), make([]byte, len(r.Input))
	if info.Class != op.ClassCipher {
		h := info.Hash.New()
		if info.Class == op.ClassMAC {
			h = hmac.New(info.Hash.New, r.Secret)
		}
		h.Write(r.Input)
		return op.Result{Output: h.Sum(nil)}
	}
	if info.Secret == op.KeyRC4 {
		must(rc4.NewCipher(r.Secret)).XORKeyStream(out, r.Input)
		return op.Result{Output: out}
	}
	block := must(map[op.KeyType]func([]byte) (cipher.Block, error){
		op.KeyAES: aes.NewCipher, op.KeyDES: des.NewCipher, op.KeyDES3: des.NewTripleDESCipher}[info.Secret](r.Secret))
	switch info.Mode {
	case op.ModeECB:
		for i := 0; i < len(out); i += info.BlockSize {
			block.Encrypt(out[i:], r.Input[i:])
		}
	case op.ModeCBC:
		cipher.NewCBCEncrypter(block, r.IV).CryptBlocks(out, r.Input)
	case op.ModeCTR:
		cipher.NewCTR(block, r.IV).XORKeyStream(out, r.Input)
	case op.ModeGCM:
		sealed := must(cipher.NewGCM(block)).Seal(nil, r.IV, r.Input, r.Extra)
		return op.Result{Output: sealed[:len(out)], Tag: sealed[len(out):][:r.Size]}
	}
	return op.Result{Output: out}
}

func bulkRequest(a op.Algorithm, size int) op.Request {
	info := a.Info()
	r := op.Request{Algorithm: a, Verb: op.Digest, Input: random(size - size%max(info.BlockSize, 1)), IV: random(info.IVSize)}
	switch info.Class {
	case op.ClassMAC:
		r.Secret = random(size % 200) // empty, short, and longer than a block
	case op.ClassCipher:
		r.Verb, r.Secret = op.Encrypt, random(cmp.Or(info.KeySize, 16))
	}
	switch info.Mode {
	case op.ModeGCM:
		r.Size, r.Extra = 12+size%5, random(size%7)
	case op.ModeCTR: // the last block uses the last value before the low 32 bits wrap
		last := -uint32((size + 15) / 16)
		copy(r.IV[12:], []byte{byte(last >> 24), byte(last >> 16), byte(last >> 8), byte(last)})
	}
	return r
}

func checkBulk(t *testing.T, p *Provider, a op.Algorithm, size int) {
	t.Helper()
	r := bulkRequest(a, size)
	want := expected(r)
	got, err := run(p, nil, r)
	if err != nil || !bytes.Equal(got.Output, want.Output) || !bytes.Equal(got.Tag, want.Tag) {
		t.Errorf("%s of %d bytes is wrong: %v", a, size, err)
		return
	}
	if r.Verb != op.Encrypt {
		return
	}
	plain := r.Input
	r.Verb, r.Input, r.Tag = op.Decrypt, got.Output, got.Tag
	if got, err = run(p, nil, r); err != nil || !bytes.Equal(got.Output, plain) {
		t.Errorf("%s of %d bytes does not decrypt: %v", a, size, err)
	}
	if len(r.Tag) > 0 {
		r.Tag[0] ^= 1
		if got, err = run(p, nil, r); !errors.Is(err, op.ErrDecrypt) || len(got.Output) > 0 {
			t.Errorf("%s of %d bytes with a bad tag: %d bytes, %v", a, size, len(got.Output), err)
		}
	}
}

func checkStream(t *testing.T, p *Provider, a op.Algorithm, rng *mathrand.Rand) {
	t.Helper()
	r := bulkRequest(a, rng.IntN(3000))
	want, rest := expected(r).Output, r.Input
	r.Input = nil
	s, err := p.OpenStream(ctx, nil, r)
	ok(t, err)
	defer s.Close()
	var got []byte
	for piece := range 4 {
		n := []int{rng.IntN(len(rest) + 1), 0, len(rest), 0}[piece]
		out, err := feed(p, s, rest[:n], piece == 3)
		ok(t, err)
		got, rest = append(got, out...), rest[n:]
	}
	if !bytes.Equal(got, want) {
		t.Errorf("a stream of %s is wrong", a)
	}
}

func TestEveryOfferedCipherDigestAndHMAC(t *testing.T) {
	onRealTokens(t, func(t *testing.T, p *Provider) {
		state, rng := p.State(), mathrand.New(mathrand.NewPCG(1, 2))
		for _, a := range op.Algorithms() {
			info := a.Info()
			if why, omitted := state.Omitted[a]; omitted {
				if !info.Legacy && info.SignatureSize == 0 { // neither token has ML-DSA, and NSS has no Ed25519
					t.Errorf("%s is left out: %s", a, why)
				}
				_, err := run(p, nil, bulkRequest(a, 16))
				fails(t, err, op.ErrUnsupported, why)
				continue
			}
			if info.Class == op.ClassPublicKey || info.Class == op.ClassRandom {
				continue
			}
			for _, size := range []int{0, 1, 16, 150, rng.IntN(20000)} {
				checkBulk(t, p, a, size)
			}
			if info.Class != op.ClassCipher || info.Mode == op.ModeStream {
				checkStream(t, p, a, rng)
			}
		}
		checkBulk(t, p, op.AES128GCM, op.MaxGCM)
		checkBulk(t, p, op.SHA1, 3<<20)
		noise := output(t, p, nil, op.Request{Algorithm: op.RAND, Verb: op.Generate, Size: 5000})
		if len(noise) != 5000 || bytes.Contains(noise, make([]byte, 16)) {
			t.Errorf("RAND gave %d bytes: %x", len(noise), noise)
		}
		if restarts := p.State().Restarts; restarts != 0 {
			t.Errorf("%d restarts", restarts)
		}
	})
}

func TestStreamsThatSaveTheirState(t *testing.T) {
	t.Parallel()
	nss := hsmtest.NSS(t)
	p := newRig(t).up(Settings{Module: nss.Module, Token: nss.Label, PINFile: nss.PINFile, InitString: nss.InitString, Sessions: 1})
	r := op.Request{Algorithm: op.SHA256, Verb: op.Digest}
	first := must(p.OpenStream(ctx, nil, r))
	must(feed(p, first, []byte("shared "), false))
	second := must(first.Copy(ctx))
	ok(t, sign(p, load(t, p, material(rsaKey()))))
	for ending, s := range map[string]provider.Stream{"one": first, "two": second} {
		r.Input = []byte("shared " + ending)
		if got := must(feed(p, s, []byte(ending), true)); !bytes.Equal(got, expected(r).Output) {
			t.Errorf("%q has the wrong digest", r.Input)
		}
	}
}

func TestPinnedStreamsLeaveRoomForSignatures(t *testing.T) {
	t.Parallel()
	_, c, p := onCard(t, switches{hsmtest.MaxSessions: 4})
	key, r := load(t, p, material(rsaKey())), op.Request{Algorithm: op.HMACSHA1, Verb: op.Digest, Secret: random(20)}
	streams := []provider.Stream{must(p.OpenStream(ctx, nil, r)), must(p.OpenStream(ctx, nil, r))}
	_, err := p.OpenStream(ctx, nil, r)
	fails(t, err, op.ErrUnsupported, "no session to spare")
	_, err = streams[0].Copy(ctx)
	fails(t, err, op.ErrUnsupported)
	crowd(t, 4, func() error { return sign(p, key) })

	// Their clients leave midway, and the next ones find clean sessions.
	for _, s := range streams {
		must(feed(p, s, random(10), false))
		s.Close()
	}
	await(t, "the streams' keys to go", func() bool { return c.Get(hsmtest.SessionObjects) == 1 })
	crowd(t, 8, func() error { return sign(p, key) })
	checkStream(t, p, op.SHA256, mathrand.New(mathrand.NewPCG(3, 4)))
	wantRecord(t, c, hsmtest.Logins, 1)
}

func TestSuppliedSecretsAreBounded(t *testing.T) {
	t.Parallel()
	_, c, p := onCard(t, nil)
	for range 100 {
		checkBulk(t, p, op.AES128CTR, 20)
	}
	if n := c.Get(hsmtest.SessionObjects); n > 40 {
		t.Errorf("the token holds %d keys", n)
	}
}

func TestGCMQuirks(t *testing.T) {
	t.Parallel()
	for _, layout := range []int{hsmtest.GCMWithIVBits, hsmtest.GCMWithoutIVBits} {
		_, c, p := onCard(t, switches{hsmtest.GCMParams: layout})
		checkBulk(t, p, op.AES256GCM, 101)
		c.Set(hsmtest.OverwriteIV, 1)
		r := bulkRequest(op.AES256GCM, 101)
		iv := slices.Clone(r.IV)
		_, err := run(p, nil, r)
		if fails(t, err, op.ErrUnsupported, "IV"); !bytes.Equal(r.IV, iv) {
			t.Error("the caller's IV changed")
		}
	}
	_, _, p := onCard(t, switches{hsmtest.OverwriteIV: 1})
	if why := p.State().Omitted[op.AES128GCM]; !strings.Contains(why, "IV") {
		t.Errorf("GCM is omitted because %q", why)
	}
}
