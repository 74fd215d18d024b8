package engine_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"math/big"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A script is arbitrary bytes, read as choices. It gives zeros once it has run out.
type script []byte

func (s *script) choose(n int) int {
	if len(*s) == 0 {
		return 0
	}
	first := (*s)[0]
	*s = (*s)[1:]
	return int(first) % n
}

func oneOf[T any](s *script, choices ...T) T { return choices[s.choose(len(choices))] }

// mostly keeps most of a request sound, so that its odd parts get past the first check.
func mostly[T any](s *script, sound, odd T) T {
	if s.choose(12) == 11 {
		return odd
	}
	return sound
}

func (s *script) fill(n int) []byte {
	if n == 0 {
		return nil
	}
	return bytes.Repeat([]byte{oneOf[byte](s, 1, 0, 0xff, byte(s.choose(256)))}, n)
}

func (s *script) bytes() []byte {
	return s.fill(oneOf(s, 0, 1, 2, 8, 12, 15, 16, 17, 20, 32, 64, 127, 128, 129, 4097, 8200, s.choose(256)))
}

func mersenne(bits uint) *big.Int {
	return new(big.Int).Sub(new(big.Int).Lsh(big.NewInt(1), bits), big.NewInt(1))
}

// rsaFrom builds a key on any factors, prime or not.
func rsaFrom(e int64, factors ...*big.Int) op.Key {
	n, order := big.NewInt(1), big.NewInt(1)
	k := op.Key{Type: op.KeyRSA, Private: [][]byte{nil}}
	for _, p := range factors {
		n.Mul(n, p)
		order.Mul(order, new(big.Int).Sub(p, big.NewInt(1)))
		k.Private = append(k.Private, p.Bytes())
	}
	if d := new(big.Int).ModInverse(big.NewInt(e), order); d != nil {
		k.Private[0] = d.Bytes()
	}
	k.Public = [][]byte{n.Bytes(), big.NewInt(e).Bytes()}
	return k
}

var scriptKeys = sync.OnceValue(func() []op.Key {
	mersenne := func(bits uint) *big.Int {
		return new(big.Int).Sub(new(big.Int).Lsh(big.NewInt(1), bits), big.NewInt(1))
	}
	p, q, three := mersenne(521), mersenne(607), big.NewInt(3)
	keys := []op.Key{
		rsaFrom(65537, p, q), rsaFrom(65537, q, p), rsaFrom(1<<61-1, p, q), rsaFrom(65537, p, p),
		rsaFrom(65537, three, q), rsaFrom(65537, q, three), rsaFrom(65537, p, mersenne(127), three),
		rsaFrom(65537, mersenne(511), mersenne(513)), rsaFrom(65537, p, q).PublicOnly(),
		{Type: op.KeyDH, Public: [][]byte{q.Bytes(), {2}}, Private: [][]byte{{5}}},
		{Type: op.KeyDSA, Public: [][]byte{q.Bytes(), {7}, {2}, nil}, Private: [][]byte{{5}}},
	}
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P521()} {
		keys = append(keys, material(must(ecdsa.ParseRawPrivateKey(curve, bytes.Repeat([]byte{1}, (curve.Params().BitSize+7)/8)))))
	}
	for kind, size := range []int{16, 8, 24, 5, 0} {
		keys = append(keys, op.Key{Type: op.KeyAES + op.KeyType(kind), Private: [][]byte{make([]byte, size)}})
	}
	return keys
})

func (s *script) key() op.Key {
	k := oneOf(s, scriptKeys()...)
	k.Type, k.Public, k.Private = mostly(s, k.Type, op.KeyType(s.choose(13))), slices.Clone(k.Public), slices.Clone(k.Private)
	for _, parts := range []*[][]byte{&k.Public, &k.Private} {
		switch i := s.choose(len(*parts) + 1); s.choose(12) {
		case 8:
			*parts = (*parts)[:i]
		case 9:
			*parts = slices.Insert(*parts, i, s.bytes())
		case 10, 11:
			if i < len(*parts) {
				(*parts)[i] = oneOf(s, s.bytes(), nil, []byte{1}, append([]byte{0}, (*parts)[i]...))
			}
		}
	}
	return k
}

// request suits k, which is zero for none, except where the script says otherwise.
func (s *script) request(k op.Key) op.Request {
	r := op.Request{Algorithm: k.Type.Algorithm()}
	if r.Algorithm == 0 {
		r.Algorithm = oneOf(s, slices.DeleteFunc(op.Algorithms(), func(a op.Algorithm) bool { return k.Type != 0 && a.Info().Secret != k.Type })...)
	}
	switch info := r.Algorithm.Info(); info.Class {
	case op.ClassPublicKey:
		r.Verb, r.Hash, r.Size = op.Verb(1+s.choose(5)), oneOf(s, crypto.SHA256, crypto.SHA512, 0), oneOf(s, 0, -1, 32, 100)
		r.Input, r.Tag = s.fill(oneOf(s, 32, 64, k.Size())), s.fill(oneOf(s, 1, 2)*k.Size())
		if r.Algorithm == op.RSA {
			r.Padding = op.Padding(s.choose(5))
		}
	case op.ClassRandom:
		r.Verb, r.Size = op.Generate, s.choose(256)
	default:
		r.Verb, r.Input, r.IV = op.Digest, s.bytes(), s.fill(info.IVSize)
		if info.Class == op.ClassCipher {
			r.Verb = oneOf(s, op.Encrypt, op.Decrypt)
		}
		if info.BlockSize > 1 {
			r.Padding = oneOf(s, op.PadNone, op.PadPKCS7)
		}
		if info.Mode == op.ModeGCM {
			r.Tag = s.fill(oneOf(s, 16, 12))
		}
		if k.Type == 0 && info.Secret != 0 {
			r.Secret = s.fill(max(info.KeySize, 1))
		}
	}
	return op.Request{
		Algorithm: mostly(s, r.Algorithm, op.Algorithm(s.choose(37))), Verb: mostly(s, r.Verb, op.Verb(s.choose(9))),
		Padding: mostly(s, r.Padding, op.Padding(s.choose(7))), Hash: mostly(s, r.Hash, crypto.Hash(s.choose(24))),
		MGFHash: mostly(s, 0, crypto.Hash(s.choose(24))), Size: mostly(s, r.Size, oneOf(s, -1<<31, -2, 13, 1<<31-1)),
		Input: mostly(s, r.Input, s.bytes()), Extra: mostly(s, nil, s.bytes()), IV: mostly(s, r.IV, s.bytes()),
		Secret: mostly(s, r.Secret, s.bytes()), Tag: mostly(s, r.Tag, s.bytes()),
	}
}

// place gives a cipher's or digest's call room as the server would: none, apart, or over its input.
func (s *script) place(call engine.Call) engine.Call {
	n := len(call.Request.Input)
	buffer := append(make([]byte, 0, n+32), call.Request.Input...)
	room := oneOf(s, n+32, n+16, n, n/2)
	call.Request.Input, call.Room = buffer, oneOf(s, buffer[:0:room], make([]byte, 0, room), nil)
	call.Shared = s.choose(3) == 2
	return call
}

// play checks that nothing panics, hangs or leaks, and returns how many calls succeeded.
func play(t *testing.T, s script) (succeeded int) {
	d := newDevice()
	f := start(t, oneOf[provider.Provider](&s, host(), d))
	f.config.Legacy = true
	f.apply()
	session := f.session(1)
	do := func(call engine.Call) {
		if call.Request.Algorithm.Info().Class != op.ClassPublicKey {
			call = s.place(call)
		}
		_, err := session.Do(t.Context(), call)
		switch op.CodeOf(err) {
		case 0:
			succeeded++
		case op.ErrDeadline, op.ErrUnavailable:
			t.Errorf("%s %s: %v", call.Request.Algorithm, call.Request.Verb, err)
		}
	}
	var key op.Key
	var handle, stream uint32
	for len(s) > 0 {
		switch s.choose(12) {
		case 0, 1:
			given := s.key()
			handle, _ = session.LoadKey(t.Context(), given)
			key, _ = provider.CheckKey(given, true)
		case 2:
			_ = session.Release(oneOf(&s, handle, stream))
			handle, key = 0, op.Key{}
		case 3:
			r := s.request(key)
			r.Input = nil
			stream, _ = session.OpenStream(handle, r)
		case 4:
			stream, _ = session.CopyStream(t.Context(), stream)
		case 5, 6, 7:
			do(engine.Call{Update: true, Stream: stream, Final: s.choose(4) == 3, Request: op.Request{Input: s.bytes()}})
		default:
			do(engine.Call{Key: handle, Request: s.request(key)})
		}
	}
	session.Close()
	f.eventually("everything is freed", func() bool {
		u := f.usage()
		return u.TransparentKeys == 0 && u.Streams == 0 && u.Queued == 0 && d.keys.Load() == 0
	})
	return succeeded
}

func seededScript(seed byte, size int) script {
	s := make(script, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(s)
	return s
}

func TestArbitraryKeysAndRequests(t *testing.T) {
	succeeded := 0
	for seed := range byte(8) {
		succeeded += play(t, seededScript(seed, 20_000))
	}
	if succeeded < 200 {
		t.Errorf("only %d calls succeeded: the scripts no longer reach the providers", succeeded)
	}
}

func FuzzSession(f *testing.F) {
	for seed := range byte(4) {
		f.Add([]byte(seededScript(seed, 500)))
	}
	f.Fuzz(func(t *testing.T, s []byte) { play(t, s) })
}
