package token

import (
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

// A survey runs one trial at a time, so that a crash has one cause. On a token
// so slow that this takes longer than slowSurvey, the rest run trialsAtOnce.
const (
	slowSurvey   = time.Second
	trialsAtOnce = 4
)

// An offer is what a token was found to do.
type offer struct {
	mechanisms []uint
	algorithms map[op.Algorithm]provider.Capability
	omitted    map[op.Algorithm]string
	dialects   map[op.Algorithm]dialect
	refused    sync.Map // each provider.KeySpec of which the survey could make no session key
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
	op.ECDH:  {[]uint{pkcs11.CKM_ECDH1_DERIVE}, 256},

	op.Ed25519: {anyOf: []uint{ckmEdDSA}},
	op.MLDSA44: {anyOf: []uint{ckmMLDSA}},
	op.MLDSA65: {anyOf: []uint{ckmMLDSA}},
	op.MLDSA87: {anyOf: []uint{ckmMLDSA}},
}

// Survey finds what the token can do, after any login and before any work.
// Ciphers, digests and HMAC are each tried against a known answer, since a
// token may list what it cannot do. Key pairs are tried as they are loaded,
// and so are stored secret keys if the token has no session keys.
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
			if t.withheld(Trial{What: mechanismName(m.Mechanism)}) == nil {
				o.mechanisms = append(o.mechanisms, m.Mechanism)
			}
		}
		return check("C_GetMechanismList", err)
	})
	if err != nil {
		return err
	}
	t.mu.Lock()
	singly := t.precautions.Singly
	t.mu.Unlock()
	defer t.hurried.Store(false)
	var mu sync.Mutex
	var trials sync.WaitGroup
	turns, began := make(chan struct{}, trialsAtOnce), time.Now()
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
		if !t.hurried.Load() {
			trials.Wait()
			t.hurried.Store(!singly && time.Since(began) > slowSurvey)
		}
	}
	trials.Wait()
	t.offer.Store(o)
	return ctx.Err()
}

var errUnlisted = op.ErrUnsupported.Errorf("the token does not list the mechanism")

// unlisted says why none of these mechanisms is in the offer.
func (t *Token) unlisted(mechanisms ...uint) error {
	for _, m := range mechanisms {
		if err := t.withheld(Trial{What: mechanismName(m)}); err != nil {
			return err
		}
	}
	return errUnlisted
}

func (t *Token) examine(ctx context.Context, o *offer, a op.Algorithm) (bounds provider.Capability, d dialect, err error) {
	withSession := func(f func(*session) error) error { return t.with(ctx, time.Time{}, f) }
	var keyless bool // the last attempt could make no key
	attempt := func(d *dialect) error {
		return withSession(func(s *session) error {
			b := t.newBulkTrial(s, a, t.blankKey())
			err := b.makeKey()
			if keyless = err != nil && b.key.facts.Public.Type != 0; err != nil {
				return err
			}
			defer s.discard(b.key.private)
			return b.run(d)
		})
	}
	pair, isPair := pairMechanisms[a]
	bulk, notBulk := bulkCall(&op.Request{Algorithm: a, Verb: op.Encrypt})
	switch {
	case isPair:
		i := slices.IndexFunc(pair.anyOf, o.lists)
		if i < 0 {
			return bounds, d, t.unlisted(pair.anyOf...)
		}
		if a.Info().SignatureSize > 0 {
			return bounds, d, withSession(func(*session) error { return t.takesParameterSet(a) })
		}
		err = withSession(func(*session) error { bounds = t.sizes(pair.anyOf[i], pair.smallest); return nil })
	case a == op.RAND:
		err = withSession(func(s *session) error {
			return t.try(Trial{What: "C_GenerateRandom"}, func() error { _, err := s.random(32, nil); return err })
		})
	case notBulk != nil:
		return bounds, d, notBulk
	case !o.lists(bulk.mechanism):
		// NSS's database token computes digests, but lists them only on its other token.
		if a.Info().Class != op.ClassDigest || attempt(&d) != nil {
			return bounds, d, t.unlisted(bulk.mechanism)
		}
	default:
		spec := provider.KeySpec{Type: a.Info().Secret, Bits: 8 * a.Info().KeySize}
		if _, keyless = o.refused.Load(spec); !keyless {
			d, err = findDialect(attempt)
		}
		if keyless && !errors.Is(err, op.ErrUnavailable) {
			o.refused.Store(spec, true)
			return provider.Capability{StoredOnly: true}, dialect{}, nil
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
