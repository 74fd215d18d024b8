package token

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"
	"crypto/hmac"
	_ "crypto/md5" // registers a hash that a trial compares with
	"crypto/rc4"
	_ "crypto/sha1"   // likewise
	_ "crypto/sha512" // likewise
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// An offer is what a token was found to do.
type offer struct {
	mechanisms []uint
	algorithms map[op.Algorithm]provider.Capability
	omitted    map[op.Algorithm]string
	dialects   map[op.Algorithm]dialect
}

func (o *offer) lists(mechanism uint) bool { return slices.Contains(o.mechanisms, mechanism) }

// pairMechanisms lists each public-key algorithm's mechanisms, any of which will
// do, and the size that a token must reach for its bounds to be in bits.
var pairMechanisms = map[op.Algorithm]struct {
	anyOf    []uint
	smallest uint
}{
	op.RSA:   {[]uint{pkcs11.CKM_RSA_X_509, pkcs11.CKM_RSA_PKCS, pkcs11.CKM_RSA_PKCS_PSS, pkcs11.CKM_RSA_PKCS_OAEP}, 1024},
	op.DSA:   {[]uint{pkcs11.CKM_DSA}, 1024},
	op.DH:    {[]uint{pkcs11.CKM_DH_PKCS_DERIVE}, 1024},
	op.ECDSA: {[]uint{pkcs11.CKM_ECDSA}, 256},
}

// Survey finds what the token can do, after any login and before any work.
// Ciphers, digests and HMAC are each tried against a known answer, since a
// token may list what it cannot do. Key pairs are tried as they are loaded.
func (t *Token) Survey(ctx context.Context) error {
	t.surveyOnce.Do(func() {
		if err := t.survey(ctx); err != nil {
			_ = t.pool.lose(err)
		}
	})
	_, lost := t.pool.status()
	return lost
}

func (t *Token) survey(ctx context.Context) error {
	o := &offer{algorithms: map[op.Algorithm]provider.Capability{}, omitted: map[op.Algorithm]string{}, dialects: map[op.Algorithm]dialect{}}
	err := t.with(ctx, time.Time{}, func(s *session) error {
		listed, err := s.api.GetMechanismList(t.slot.id)
		for _, m := range listed {
			o.mechanisms = append(o.mechanisms, m.Mechanism)
		}
		return check("C_GetMechanismList", err)
	})
	if err != nil {
		return err
	}
	// A few at once: a distant token takes a while to answer each.
	const atOnce = 4
	var mu sync.Mutex
	var trials sync.WaitGroup
	turns := make(chan struct{}, atOnce)
	for _, a := range op.Algorithms() {
		turns <- struct{}{}
		trials.Go(func() {
			defer func() { <-turns }()
			bounds, d, err := t.examine(ctx, o, a)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				o.omitted[a] = err.Error()
			} else {
				o.algorithms[a], o.dialects[a] = bounds, d
			}
		})
	}
	trials.Wait()
	t.offer.Store(o)
	return ctx.Err()
}

func (t *Token) examine(ctx context.Context, o *offer, a op.Algorithm) (bounds provider.Capability, d dialect, err error) {
	info := a.Info()
	unlisted := errors.New("the token does not list the mechanism")
	try := func(f func(*session) error) error { return t.with(ctx, time.Time{}, f) }
	attempt := func(s *session) error { return t.tryBulk(s, a, &d) }
	pair, isPair := pairMechanisms[a]
	bulk, notBulk := bulkCall(&op.Request{Algorithm: a, Verb: op.Encrypt})
	switch {
	case isPair:
		i := slices.IndexFunc(pair.anyOf, o.lists)
		if i < 0 {
			return bounds, d, unlisted
		}
		err = try(func(*session) error { bounds = t.sizes(pair.anyOf[i], pair.smallest); return nil })
	case a == op.RAND:
		err = try(func(s *session) error { _, err := s.random(16, nil); return err })
	case notBulk != nil:
		return bounds, d, notBulk
	case !o.lists(bulk.mechanism):
		// NSS's database token computes digests, but lists them only on its other token.
		if info.Class != op.ClassDigest || try(attempt) != nil {
			return bounds, d, unlisted
		}
	default:
		// The second try is in the other dialect, if there is one; else it forgives a glitch.
		if err = try(attempt); err != nil {
			if d.other = true; try(attempt) == nil {
				err = nil
			}
		}
	}
	if err != nil {
		err = fmt.Errorf("it failed a trial on the token: %w", err)
	}
	return bounds, d, err
}

// sizes reads a mechanism's bounds, and leaves them open if they make no sense in bits.
func (t *Token) sizes(kind, smallest uint) provider.Capability {
	info, err := t.module.api.GetMechanismInfo(t.slot.id, mechanism(kind, nil))
	if err != nil || info.MaxKeySize < smallest || info.MinKeySize > info.MaxKeySize {
		return provider.Capability{}
	}
	const huge = 1 << 16
	return provider.Capability{MinBits: int(min(info.MinKeySize, huge)), MaxBits: int(min(info.MaxKeySize, huge))}
}

// sample returns bytes for a trial, which need not be secret.
func sample(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(37*i + 11)
	}
	return b
}

// tryBulk tries a cipher, digest or HMAC in a dialect, and sets d.saves.
func (t *Token) tryBulk(s *session, a op.Algorithm, d *dialect) error {
	info := a.Info()
	// No additional data: a token that expects the other GCM parameter must find no length in it to follow.
	r := op.Request{Algorithm: a, Verb: op.Encrypt, Input: sample(48), IV: sample(info.IVSize), Secret: sample(32)}
	if info.KeySize != 0 {
		r.Secret = sample(info.KeySize)
	}
	want, err := reference(&r)
	if err != nil {
		return err
	}
	var key object
	if info.Secret != 0 {
		if key, err = t.createPrivate(s, secretKey(info.Secret, r.Secret), place{}); refusesPlaintext(err) {
			// Its own keys may still work, though the answer is then unknown.
			want = nil
			key, _, err = t.generate(s, provider.KeySpec{Type: info.Secret, Bits: 8 * max(len(r.Secret), 2*hashSize(info))}, place{})
		}
		if err != nil {
			return err
		}
		defer s.discard(key)
	}
	got, err := s.runBulk(key.handle, *d, &r, nil)
	if err != nil {
		return err
	}
	wrong := errors.New("the result was wrong")
	if want != nil && !bytes.Equal(slices.Concat(got.Output, got.Tag), want) {
		return wrong
	}
	if info.Class == op.ClassCipher {
		back := op.Request{Algorithm: a, Verb: op.Decrypt, Input: got.Output, IV: r.IV, Tag: got.Tag}
		plain, err := s.runBulk(key.handle, *d, &back, nil)
		if err != nil {
			return err
		}
		if !bytes.Equal(plain.Output, r.Input) {
			return wrong
		}
	}
	if streams(info) {
		c, _ := bulkCall(&r) // runBulk has taken it
		var out []byte
		parts := multipart{s, c}
		state, err := parts.resume(key.handle, nil, r.Input[:7], &out, false)
		if err == nil {
			_, err = parts.resume(key.handle, state, r.Input[7:], &out, true)
		}
		d.saves = err == nil && bytes.Equal(out, got.Output)
	}
	return nil
}

func hashSize(info op.Info) int {
	if info.Hash == 0 {
		return 0
	}
	return info.Hash.Size()
}

// reference computes a trial's answer on the host.
func reference(r *op.Request) (_ []byte, err error) {
	info, out := r.Algorithm.Info(), make([]byte, len(r.Input))
	var block cipher.Block
	switch {
	case info.Class == op.ClassDigest, info.Class == op.ClassMAC:
		h := info.Hash.New()
		if info.Class == op.ClassMAC {
			h = hmac.New(info.Hash.New, r.Secret)
		}
		h.Write(r.Input)
		return h.Sum(nil), nil
	case info.Secret == op.KeyRC4:
		stream, err := rc4.NewCipher(r.Secret)
		if err == nil {
			stream.XORKeyStream(out, r.Input)
		}
		return out, err
	case info.Secret == op.KeyDES:
		block, err = des.NewCipher(r.Secret)
	case info.Secret == op.KeyDES3:
		block, err = des.NewTripleDESCipher(r.Secret)
	case info.Secret == op.KeyAES:
		block, err = aes.NewCipher(r.Secret)
	default:
		err = noReference(r.Algorithm)
	}
	if err != nil {
		return nil, err
	}
	switch info.Mode {
	case op.ModeGCM:
		gcm, err := cipher.NewGCM(block)
		if err != nil {
			return nil, err
		}
		return gcm.Seal(nil, r.IV, r.Input, r.Extra), nil
	case op.ModeCBC:
		cipher.NewCBCEncrypter(block, r.IV).CryptBlocks(out, r.Input)
	case op.ModeCTR:
		cipher.NewCTR(block, r.IV).XORKeyStream(out, r.Input)
	case op.ModeECB:
		for at := 0; at < len(out); at += block.BlockSize() {
			block.Encrypt(out[at:], r.Input[at:])
		}
	default:
		return nil, noReference(r.Algorithm)
	}
	return out, nil
}

func noReference(a op.Algorithm) error {
	return op.ErrUnsupported.Errorf("p11accel has no known answer for %s", a)
}
