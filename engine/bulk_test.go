package engine_test

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

func randomBytes(r *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

// feed sends a request as a stream of random pieces, each worked on in place as the server has it.
func feed(s *engine.Session, r *rand.Rand, request op.Request) (out []byte, err error) {
	rest := request.Input
	request.Input = nil
	stream, err := s.OpenStream(0, request)
	for final := false; !final && err == nil; {
		n := r.IntN(min(len(rest), 1<<r.IntN(20)) + 1)
		piece := append(make([]byte, 0, n+32), rest[:n]...)
		rest = rest[n:]
		final = len(rest) == 0 && r.IntN(2) == 0
		var result op.Result
		result, err = s.Do(context.Background(), engine.Call{Update: true, Stream: stream, Final: final, Request: op.Request{Input: piece}, Room: piece[:0]})
		out = append(out, result.Output...)
	}
	return out, err
}

func TestCiphersAndDigestsWholeAndInPieces(t *testing.T) {
	flaky := newDevice()
	var tasks atomic.Int64
	flaky.onRun(func(t *provider.Task) error {
		if t.Stream == nil && tasks.Add(1)%7 == 0 {
			return op.ErrUnavailable
		}
		return nil
	})
	f := start(t, flaky, host())
	s, r := f.session(1), rand.New(rand.NewPCG(1, 2))
	for i := range 60 {
		key, iv, message := randomBytes(r, 16), randomBytes(r, 16), randomBytes(r, r.IntN(1<<(i%21)))
		copy(iv[r.IntN(16):15], bytes.Repeat([]byte{0xff}, 15)) // so that the counter carries
		block := must(aes.NewCipher(key))
		padding := 16 - len(message)%16
		cbc := append(bytes.Clone(message), bytes.Repeat([]byte{byte(padding)}, padding)...)
		cipher.NewCBCEncrypter(block, iv).CryptBlocks(cbc, cbc)
		ctr := make([]byte, len(message))
		cipher.NewCTR(block, iv).XORKeyStream(ctr, message)
		mac := hmac.New(sha256.New, key)
		mac.Write(message)

		for _, c := range []struct {
			request op.Request
			want    []byte
		}{
			{op.Request{Algorithm: op.AES128CBC, Verb: op.Encrypt, Padding: op.PadPKCS7, Secret: key, IV: iv, Input: message}, cbc},
			{op.Request{Algorithm: op.AES128CBC, Verb: op.Decrypt, Padding: op.PadPKCS7, Secret: key, IV: iv, Input: cbc}, message},
			{op.Request{Algorithm: op.AES128CTR, Verb: op.Encrypt, Secret: key, IV: iv, Input: message}, ctr},
			{op.Request{Algorithm: op.HMACSHA256, Verb: op.Digest, Secret: key, Input: message}, mac.Sum(nil)},
		} {
			if !bytes.Equal(must(f.do(s, 0, c.request)), c.want) || !bytes.Equal(must(feed(s, r, c.request)), c.want) {
				t.Fatalf("%s %s of %d bytes is wrong", c.request.Algorithm, c.request.Verb, len(message))
			}
		}
	}
	if f.usage().Streams != 0 || f.completed(1) == 0 {
		t.Errorf("%d streams are left, and the second provider did %d", f.usage().Streams, f.completed(1))
	}
}

func TestGCMWithEveryTagAndIVSize(t *testing.T) {
	f := start(t, host())
	s, r := f.session(1), rand.New(rand.NewPCG(3, 4))
	for tag := 12; tag <= 16; tag++ {
		for _, ivSize := range []int{1, 12, 60} {
			request := op.Request{Algorithm: op.AES256GCM, Verb: op.Encrypt, Size: tag,
				Secret: randomBytes(r, 32), IV: randomBytes(r, ivSize), Extra: randomBytes(r, 9), Input: randomBytes(r, r.IntN(300))}
			message := request.Input
			want := must(cipher.NewGCMWithNonceSize(must(aes.NewCipher(request.Secret)), ivSize)).Seal(nil, request.IV, message, request.Extra)
			sealed := must(s.Do(t.Context(), engine.Call{Request: request, Room: make([]byte, 0, r.IntN(600))}))
			if !bytes.Equal(append(bytes.Clone(sealed.Output), sealed.Tag...), want[:len(message)+tag]) {
				t.Fatalf("wrong with a tag of %d and an IV of %d", tag, ivSize)
			}
			request.Verb, request.Input, request.Tag = op.Decrypt, sealed.Output, sealed.Tag
			if !bytes.Equal(must(f.do(s, 0, request)), message) {
				t.Fatal("wrong plaintext")
			}
			request.Tag[tag-1] ^= 1
			room := bytes.Repeat([]byte{7}, len(message))
			_, err := s.Do(t.Context(), engine.Call{Request: request, Room: room[:0], Shared: true})
			if f.fails(err, op.ErrDecrypt, "tag"); bytes.Count(room, []byte{7}) != len(room) {
				t.Fatal("shared memory was written before the tag verified")
			}
		}
	}
}

func TestBadBulkRequests(t *testing.T) {
	f := start(t, host())
	s, block := f.session(1), make([]byte, 16)
	for _, c := range []struct {
		request op.Request
		code    op.Code
		words   string
	}{
		{op.Request{Algorithm: op.AES256ECB, Verb: op.Encrypt, Secret: block}, op.ErrInvalid, "key length"},
		{op.Request{Algorithm: op.AES128CBC, Verb: op.Encrypt, Secret: block}, op.ErrInvalid, "IV length"},
		{op.Request{Algorithm: op.AES128ECB, Verb: op.Encrypt, Secret: block, Input: block[:3]}, op.ErrInvalid, "whole blocks"},
		{op.Request{Algorithm: op.AES128ECB, Verb: op.Decrypt, Padding: op.PadPKCS7, Secret: block, Input: block}, op.ErrDecrypt, "padding"},
		{op.Request{Algorithm: op.AES128GCM, Verb: op.Decrypt, Secret: block, IV: block, Tag: block[:4]}, op.ErrInvalid, "tag length"},
		{op.Request{Algorithm: op.AES128GCM, Verb: op.Encrypt, Secret: block, IV: block, Input: make([]byte, op.MaxGCM+1)}, op.ErrInvalid, "at once"},
		{op.Request{Algorithm: op.SHA1, Verb: op.Sign}, op.ErrInvalid, "cannot sign"},
		{op.Request{Algorithm: op.RAND, Verb: op.Generate, Size: -1}, op.ErrInvalid, "at a time"},
		{op.Request{Algorithm: op.MD5, Verb: op.Digest}, op.ErrUnsupported, "`legacy: true`"},
		{op.Request{Algorithm: 200}, op.ErrUnsupported, "unknown"},
	} {
		_, err := f.do(s, 0, c.request)
		f.fails(err, c.code, c.words)
	}
}

func TestHalfAStreamIsNeverReplayed(t *testing.T) {
	d := newDevice()
	f := start(t, d, host())
	s := f.session(1)
	update := func(stream uint32, text string, final bool) ([]byte, error) {
		result, err := s.Do(t.Context(), engine.Call{Update: true, Stream: stream, Final: final, Request: op.Request{Input: []byte(text)}})
		return result.Output, err
	}
	stream := must(s.OpenStream(0, op.Request{Algorithm: op.SHA256, Verb: op.Digest}))
	must(update(stream, "ab", false))
	twin := must(s.CopyStream(t.Context(), stream))
	if want := sha256.Sum256([]byte("abc")); !bytes.Equal(must(update(twin, "c", true)), want[:]) {
		t.Error("the copy's digest is wrong")
	}

	d.onRun(func(*provider.Task) error { return op.ErrUnavailable.Errorf("sessions dropped") })
	_, err := update(stream, "c", false)
	f.fails(err, op.ErrUnavailable, "sessions dropped")
	_, err = update(stream, "", true)
	f.fails(err, op.ErrUnknownKey, "no stream")

	large := make([]byte, 1<<20)
	if want := sha256.Sum256(large); !bytes.Equal(must(f.do(s, 0, op.Request{Algorithm: op.SHA256, Verb: op.Digest, Input: large})), want[:]) {
		t.Error("a one-shot digest that moved is wrong")
	}
}

func TestADevicesRandomBytesAreMixed(t *testing.T) {
	stuck := newDevice()
	stuck.after.Store(new(func(t *provider.Task) { clear(t.Result.Output) }))
	f := start(t, stuck)
	got := must(f.do(f.session(1), 0, op.Request{Algorithm: op.RAND, Verb: op.Generate, Size: 300_000}))
	if len(got) != 300_000 || bytes.Contains(got, make([]byte, 16)) {
		t.Errorf("%d bytes, with a run of zeros or not", len(got))
	}
}
