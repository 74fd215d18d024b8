package client_test

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/hsmtest"
	"github.com/p11accel/p11accel/ipc/client"
)

func withTokens(t *testing.T) *daemontest.Daemon {
	soft, nss := hsmtest.SoftHSM(t, "web"), hsmtest.NSS(t)
	return daemontest.New(t, daemontest.Options{Env: []string{soft.Env()}, Config: fmt.Sprintf(`
legacy: true
providers:
  - {name: cpu, type: cpu}
  - {name: softhsm, type: pkcs11, module: %q, token: web, pin_file: %q}
  - {name: nss, type: pkcs11, module: %q, token: %q, pin_file: %q, init_string: %q}
`, soft.Module, soft.PINFile, nss.Module, nss.Label, nss.PINFile, nss.InitString)})
}

type dice struct{ *rand.Rand }

func newDice() dice { return dice{rand.New(rand.NewPCG(11, 5))} }

func (d dice) bytes(n int) []byte {
	var seed [32]byte
	seed[0], seed[1] = byte(d.Int()), byte(d.Int())
	p := make([]byte, n)
	must(rand.NewChaCha8(seed).Read(p))
	return p
}

func openssl(t *testing.T, input []byte, args ...string) []byte {
	cmd := exec.CommandContext(t.Context(), "openssl", slices.Insert(args, 1, "-provider", "legacy", "-provider", "default")...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), t.Output()
	return must(cmd.Output())
}

// A sample is a request and the right answer.
type sample struct {
	op.Request
	want op.Result
}

// samples returns a's on a length that travels in a frame and one that does not.
func samples(t *testing.T, d dice, a op.Algorithm) (all []sample) {
	info := a.Info()
	for round, size := range []int{d.IntN(100), 5000 + d.IntN(70000)} {
		r := op.Request{Algorithm: a, Verb: op.Digest, Input: d.bytes(size)}
		var want op.Result
		switch info.Class {
		case op.ClassDigest:
			want.Output = openssl(t, r.Input, "dgst", "-binary", "-"+info.Name)
		case op.ClassMAC:
			r.Secret = d.bytes(64 + d.IntN(100))
			want.Output = openssl(t, r.Input, "mac", "-binary", "-digest", info.Name[len("HMAC-"):], "-macopt", fmt.Sprintf("hexkey:%x", r.Secret), "HMAC")
		default:
			r.Verb, r.Secret, r.IV = op.Encrypt, d.bytes(cmp.Or(info.KeySize, 16)), d.bytes(info.IVSize)
			want = encrypt(t, &r, round)
			back := r
			back.Verb, back.Input, back.Tag = op.Decrypt, want.Output, want.Tag
			all = append(all, sample{back, op.Result{Output: r.Input}})
		}
		all = append(all, sample{r, want})
	}
	return all
}

// encrypt makes r suit its mode, and answers it.
func encrypt(t *testing.T, r *op.Request, round int) op.Result {
	info := r.Algorithm.Info()
	if info.Mode == op.ModeGCM { // `openssl enc` has no GCM
		r.Extra = []byte("header")
		sealed := must(cipher.NewGCM(must(aes.NewCipher(r.Secret)))).Seal(nil, r.IV, r.Input, r.Extra)
		return op.Result{Output: sealed[:len(r.Input)], Tag: sealed[len(r.Input):]}
	}
	if info.Mode == op.ModeCTR { // carry out of 32, 64 or all 128 bits
		for i := range []int{4, 8, 16}[(int(r.Algorithm)+round)%3] {
			r.IV[15-i] = 0xff
		}
	}
	args := []string{"enc", "-" + info.Name, "-K", fmt.Sprintf("%x", r.Secret)}
	if len(r.IV) > 0 {
		args = append(args, "-iv", fmt.Sprintf("%x", r.IV))
	}
	if info.BlockSize > 1 && (int(r.Algorithm)+round)%2 == 0 {
		r.Padding = op.PadPKCS7
	} else {
		r.Input, args = r.Input[:len(r.Input)/info.BlockSize*info.BlockSize], append(args, "-nopad")
	}
	return op.Result{Output: openssl(t, r.Input, args...)}
}

func inParts(t *testing.T, c *client.Client, d dice, r op.Request) (op.Result, error) {
	var out bytes.Buffer
	input := r.Input
	r.Input = nil
	stream, err := c.NewStream(t.Context(), &out, nil, r)
	if err != nil {
		return op.Result{}, err
	}
	for len(input) > 0 && err == nil {
		n := min(len(input), d.IntN([]int{20, 20000}[d.IntN(2)]))
		_, err = stream.Write(input[:n])
		input = input[n:]
	}
	err = stream.Close()
	return op.Result{Output: out.Bytes()}, err
}

func (s sample) check(t *testing.T, how string, got op.Result, err error) {
	t.Helper()
	if err != nil || !bytes.Equal(got.Output, s.want.Output) || !bytes.Equal(got.Tag, s.want.Tag) {
		t.Errorf("%s: %s %s of %d bytes, %s: wrong result; error %v", how, s.Algorithm, s.Verb, len(s.Input), s.Padding, err)
	}
}

func TestMatchesOpenSSL(t *testing.T) {
	daemon, d := withTokens(t), newDice()
	// What the tokens have no mechanism for.
	lacks := map[string][]op.Algorithm{"softhsm": {op.RC4, op.DESCBC, op.DESECB}, "nss": {op.RC4}}
	var all []sample
	for _, a := range op.Algorithms() {
		if class := a.Info().Class; class != op.ClassPublicKey && class != op.ClassRandom {
			all = append(all, samples(t, d, a)...)
		}
	}
	for _, provider := range []string{"cpu", "softhsm", "nss"} {
		c := dial(t, daemon, client.Options{Provider: provider})
		for _, s := range all {
			got, err := c.Do(t.Context(), nil, s.Request)
			if slices.Contains(lacks[provider], s.Algorithm) && op.CodeOf(err) == op.ErrUnsupported {
				continue
			}
			s.check(t, provider, got, err)
			if s.Algorithm.Info().Mode != op.ModeGCM {
				got, err = inParts(t, c, d, s.Request)
				s.check(t, provider+" in parts", got, err)
			}
		}
		refusesBadRequests(t, c)
		if daemon.MustTally(t, provider, "aes") == 0 || daemon.MustTally(t, provider, "sha512hmac") == 0 {
			t.Errorf("%s's tallies did not rise", provider)
		}
	}
}

func refusesBadRequests(t *testing.T, c *client.Client) {
	zeros := make([]byte, 8192)
	key, iv := zeros[:16], zeros[:16]
	ends0 := must(c.Do(t.Context(), nil, op.Request{Algorithm: op.AES128CBC, Verb: op.Encrypt, Secret: key, IV: iv, Input: zeros})).Output
	for want, requests := range map[op.Code][]op.Request{
		op.ErrInvalid: {
			{Algorithm: op.AES256CBC, Verb: op.Encrypt, Secret: key, IV: iv},
			{Algorithm: op.AES128CBC, Verb: op.Encrypt, Secret: key, IV: iv[:15]},
			{Algorithm: op.AES128CBC, Verb: op.Encrypt, Secret: key, IV: iv, Input: zeros[:17]},
			{Algorithm: op.AES128GCM, Verb: op.Encrypt, Secret: key, IV: iv, Size: 4},
			{Algorithm: op.AES128GCM, Verb: op.Decrypt, Secret: key, IV: iv, Tag: zeros[:4]},
			{Algorithm: op.AES128GCM, Verb: op.Encrypt, Secret: key},
		},
		op.ErrDecrypt: {
			{Algorithm: op.AES128CBC, Verb: op.Decrypt, Secret: key, IV: iv, Input: ends0, Padding: op.PadPKCS7},
			{Algorithm: op.AES128GCM, Verb: op.Decrypt, Secret: key, IV: iv[:12], Input: zeros, Tag: zeros[:16]},
		},
	} {
		for _, r := range requests {
			wantError(t, second(c.Do(t.Context(), nil, r)), want)
			if r.Algorithm != op.AES128GCM {
				wantError(t, second(inParts(t, c, newDice(), r)), want)
			}
		}
	}
	hashes(t, c, zeros)
}

func ctrSample(d dice, size int) sample {
	r := op.Request{Algorithm: op.AES128CTR, Verb: op.Encrypt, Secret: d.bytes(16), IV: d.bytes(16), Input: d.bytes(size)}
	want := make([]byte, size)
	cipher.NewCTR(must(aes.NewCipher(r.Secret)), r.IV).XORKeyStream(want, r.Input)
	return sample{r, op.Result{Output: want}}
}

func TestEveryPlacement(t *testing.T) {
	_, c := start(t)
	for _, size := range []int{100, 1<<20 + 1} {
		s, buffer, heap := ctrSample(newDice(), size), must(c.NewBuffer(2*size+3)), make([]byte, 2*size)
		places := [][]byte{buffer.Bytes()[3:][:size], buffer.Bytes()[3+size:], heap[:size], heap[size:]}
		for i, input := range places {
			for j, dst := range places {
				r := s.Request
				r.Input = input
				copy(input, s.Input)
				got, err := c.DoInto(t.Context(), dst, nil, r)
				if s.check(t, fmt.Sprint("from ", i, " to ", j), got, err); !bytes.Equal(dst, s.want.Output) {
					t.Errorf("from %d to %d: the output is not in dst", i, j)
				}
			}
		}
		wantError(t, second(c.DoInto(t.Context(), heap[:size-1], nil, s.Request)), op.ErrInvalid)
		s.Input = heap[1:][:size]
		wantError(t, second(c.DoInto(t.Context(), heap, nil, s.Request)), op.ErrInvalid)
		buffer.Free()
	}
}

func TestLargeRequests(t *testing.T) {
	_, c := start(t)
	s := ctrSample(newDice(), op.MaxGCM+5)
	got, err := c.Do(t.Context(), nil, s.Request)
	s.check(t, "whole", got, err)

	var out bytes.Buffer
	input := s.Input
	s.Input = nil
	stream := must(c.NewStream(t.Context(), &out, nil, s.Request))
	must(io.Copy(stream, io.LimitReader(bytes.NewReader(input), int64(len(input)))))
	err = stream.Close()
	s.check(t, "copied", op.Result{Output: out.Bytes()}, err)

	gcm := op.Request{Algorithm: op.AES128GCM, Verb: op.Encrypt, Secret: s.Secret, IV: s.IV[:12], Input: input}
	wantError(t, second(c.Do(t.Context(), nil, gcm)), op.ErrInvalid)

	// With room for one at a time, they take turns. With none, they are refused.
	gcm.Input = input[:op.MaxGCM]
	want := must(cipher.NewGCM(must(aes.NewCipher(gcm.Secret)))).Seal(nil, gcm.IV, gcm.Input, nil)
	defer must(c.NewBuffer(40<<20 - 16)).Free()
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() {
			got, err := c.Do(t.Context(), nil, gcm)
			sample{gcm, op.Result{Output: want[:op.MaxGCM], Tag: want[op.MaxGCM:]}}.check(t, "in turn", got, err)
		})
	}
	callers.Wait()
	defer must(c.NewBuffer(24<<20 - 16)).Free()
	wantError(t, second(c.Do(t.Context(), nil, gcm)), op.ErrOverloaded)
	wantError(t, second(c.NewBuffer(1)), op.ErrOverloaded)
	hashes(t, c, input[:1<<20])
}

func TestRewrittenBufferHarmsNoOther(t *testing.T) {
	d, c := start(t)
	bystander, s := dial(t, d, client.Options{}), ctrSample(newDice(), 1<<16)
	buffer := must(c.NewBuffer(1 << 20))
	defer buffer.Free()
	var scribbler sync.WaitGroup
	defer scribbler.Wait()
	scribbler.Go(func() {
		for range 30 {
			must(unix.Getrandom(buffer.Bytes(), 0))
		}
	})
	for range 10 {
		r := op.Request{Algorithm: op.AES128GCM, Verb: op.Decrypt, Secret: s.Secret, IV: s.IV[:12], Tag: s.IV, Input: buffer.Bytes()}
		wantError(t, second(c.DoInto(t.Context(), buffer.Bytes(), nil, r)), op.ErrDecrypt)
		r.Verb, r.Tag = op.Encrypt, nil
		must(c.DoInto(t.Context(), buffer.Bytes(), nil, r))
		got, err := bystander.Do(t.Context(), nil, s.Request)
		s.check(t, "beside a rewritten buffer", got, err)
	}
}

func TestRandom(t *testing.T) {
	d, c := start(t)
	p := make([]byte, op.MaxRandom+32)
	check(t, c.Random(t.Context(), p))
	if bytes.Contains(p, make([]byte, 16)) {
		t.Error("part of the buffer was not filled")
	}
	wantTally(t, d, "cpu", "rng", 2)
}

func processorTime() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // cannot fail
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func TestSpareRoomSparesNeighbours(t *testing.T) {
	_, c := start(t)
	const size = 8192
	buffer := must(c.NewBuffer(2 * size))
	defer buffer.Free()
	r := op.Request{Algorithm: op.AES128GCM, Verb: op.Encrypt, Secret: digest[:16], IV: digest[:12]}
	want := must(cipher.NewGCM(must(aes.NewCipher(r.Secret)))).Seal(nil, r.IV, make([]byte, size), nil)
	for half := range slices.Chunk(buffer.Bytes(), size) {
		r.Input = half
		got, err := c.DoInto(t.Context(), half, nil, r)
		sample{r, op.Result{Output: want[:size], Tag: want[size:]}}.check(t, "in place", got, err)
	}
}

func BenchmarkGCM(b *testing.B) {
	_, c := start(b)
	for _, size := range []int{2 << 10, 16 << 10, 1 << 20} {
		for _, where := range []string{"heap", "buffer"} {
			b.Run(fmt.Sprint(size, "/", where), func(b *testing.B) {
				b.SetBytes(int64(size))
				b.ReportAllocs()
				b.SetParallelism(8)
				before := processorTime()
				defer func() { b.ReportMetric(float64(processorTime()-before)/float64(b.N), "caller-ns/op") }()
				b.RunParallel(func(pb *testing.PB) {
					data := make([]byte, size)
					if where == "buffer" {
						buffer := must(c.NewBuffer(len(data)))
						defer buffer.Free()
						data = buffer.Bytes()
					}
					r := op.Request{Algorithm: op.AES128GCM, Verb: op.Encrypt, Secret: digest[:16], IV: digest[:12], Input: data}
					for pb.Next() {
						must(c.DoInto(b.Context(), data, nil, r))
					}
				})
			})
		}
	}
}
