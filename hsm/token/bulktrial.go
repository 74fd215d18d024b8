package token

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

var errWrongAnswer = errors.New("the result was wrong")

// A bulkTrial is a cipher, digest or HMAC, tried with one key.
type bulkTrial struct {
	token   *Token
	session *session
	request op.Request
	key     *key   // with no handle for a digest
	want    []byte // nil if the key's value is not known
}

func (t *Token) newBulkTrial(s *session, a op.Algorithm, k *key) *bulkTrial {
	// No additional data: a token that expects the other GCM parameter must find no length in it to follow.
	r := op.Request{Algorithm: a, Verb: op.Encrypt, Input: sample(48), IV: make([]byte, a.Info().IVSize)}
	rand.Read(r.IV)
	if a.Info().Mode == op.ModeCTR {
		r.IV[len(r.IV)-1] = 1 // the counter must not wrap
	}
	return &bulkTrial{token: t, session: s, request: r, key: k}
}

// sessionKeys names the making of a type of session key.
func sessionKeys(kind op.KeyType) Trial {
	return Trial{What: fmt.Sprintf("making %s session keys", kind)}
}

// makeKey gives the trial a session key, which the caller discards, and its known answer.
func (b *bulkTrial) makeKey() (err error) {
	t, s, r, info := b.token, b.session, &b.request, b.request.Algorithm.Info()
	if r.Secret = sample(32); info.KeySize != 0 {
		r.Secret = sample(info.KeySize)
	}
	if b.want, err = reference(r); err != nil || info.Secret == 0 {
		return err
	}
	b.key.facts.Public = op.Key{Type: info.Secret, Bits: 8 * len(r.Secret)}
	return t.try(sessionKeys(info.Secret), func() (err error) {
		if b.key.private, err = t.createPrivate(s, secretKey(info.Secret, r.Secret), place{}); refusesPlaintext(err) {
			b.want = nil // its own keys may still work, though the answer is then unknown
			b.key.private, _, err = t.generate(s, provider.KeySpec{Type: info.Secret, Bits: 8 * max(len(r.Secret), 2*hashSize(info))}, place{})
		}
		return err
	})
}

func hashSize(info op.Info) int {
	if info.Hash == 0 {
		return 0
	}
	return info.Hash.Size()
}

// run tries the algorithm in a dialect, and adds what it learns of streams.
func (b *bulkTrial) run(d *dialect) error {
	c, err := bulkCall(&b.request)
	if err != nil {
		return err
	}
	info, trial := b.request.Algorithm.Info(), Trial{What: mechanismName(c.mechanism)}
	if info.Secret != 0 {
		trial = b.key.trial(c.mechanism)
	}
	var whole op.Result
	if err := b.token.try(trial, func() (err error) { whole, err = b.oneShot(*d); return err }); err != nil || !streams(info) {
		return err
	}
	parts, key, input := multipart{b.session, c}, b.key.private.handle, b.request.Input
	inParts := func(trial Trial, f func(out *[]byte) error) error {
		return b.token.try(trial, func() error {
			var out []byte
			err := f(&out)
			if err == nil && !bytes.Equal(out, whole.Output) {
				return errWrongAnswer
			}
			return err
		})
	}
	d.noStreams = inParts(Trial{trial.What + " in parts", trial.With}, func(out *[]byte) error {
		_, err := parts.resume(key, nil, input, out, true)
		return err
	})
	d.saves = d.noStreams == nil && inParts(Trial{"saving the state of " + c.verb.String(), trial.What}, func(out *[]byte) error {
		state, err := parts.resume(key, nil, input[:7], out, false)
		if err == nil {
			_, err = parts.resume(key, state, input[7:], out, true)
		}
		return err
	}) == nil
	return nil
}

// oneShot goes there and back, so far as the key may.
func (b *bulkTrial) oneShot(d dialect) (op.Result, error) {
	s, r, k, info := b.session, b.request, b.key, b.request.Algorithm.Info()
	if info.Class == op.ClassCipher && !k.mayEncrypt {
		r.Verb, r.Tag = op.Decrypt, make([]byte, gcmTagSize)
		got, err := s.runBulk(k.private.handle, d, &r, nil)
		if errors.Is(err, op.ErrDecrypt) { // no tag can be right
			err = nil
		}
		return got, err
	}
	got, err := s.runBulk(k.private.handle, d, &r, nil)
	switch {
	case err != nil:
		return got, err
	case b.want != nil && !bytes.Equal(slices.Concat(got.Output, got.Tag), b.want):
		return got, errWrongAnswer
	case info.Class != op.ClassCipher || !k.mayDecrypt:
		return got, nil
	}
	plain, err := s.runBulk(k.private.handle, d, &op.Request{Algorithm: r.Algorithm, Verb: op.Decrypt, Input: got.Output, IV: r.IV, Tag: got.Tag}, nil)
	if err == nil && !bytes.Equal(plain.Output, r.Input) {
		err = errWrongAnswer
	}
	return got, err
}

// findDialect tries twice: in the other dialect if there is one, and else to forgive a glitch.
func findDialect(try func(*dialect) error) (d dialect, err error) {
	if err = try(&d); err != nil {
		if d.other = true; try(&d) == nil {
			err = nil
		}
	}
	return d, err
}

// An ownTrial is how an algorithm went with one stored key.
type ownTrial struct {
	dialect
	err error
}

// tryAsItself tries a stored secret key with the algorithms for which the
// survey had no key. It fails only if the key could do nothing.
func (t *Token) tryAsItself(s *session, k *key) (refusal error) {
	offer, works := t.offer.Load(), false
	k.own = map[op.Algorithm]ownTrial{}
	byMechanism := map[uint]ownTrial{} // a key of unknown size fits several algorithms of each
	for _, a := range op.Algorithms() {
		capability, offered := offer.algorithms[a]
		if !offered || !a.Fits(k.facts.Public) {
			continue
		}
		if !capability.StoredOnly {
			works = true
			continue
		}
		b := t.newBulkTrial(s, a, k)
		c, _ := bulkCall(&b.request) // it is offered
		own, tried := byMechanism[c.mechanism]
		switch {
		case tried:
		case !k.allows(c.mechanism):
			own.err = op.ErrUnsupported.Errorf("the key's CKA_ALLOWED_MECHANISMS leaves out %s", mechanismName(c.mechanism))
		default:
			own.dialect, own.err = findDialect(b.run)
		}
		if own.err != nil && s.broken(own.err) {
			return own.err
		}
		byMechanism[c.mechanism], k.own[a] = own, own
		if works = works || own.err == nil; refusal == nil {
			refusal = own.err
		}
	}
	if works || refusal == nil {
		return nil
	}
	return op.CodeOf(refusal).Errorf("token %q does nothing with the %s key: %w", t.slot.info.Label, k.facts.Public, refusal)
}

// dialectFor returns how to ask for an algorithm with k, which is nil if the request has no key or brings its own.
func (t *Token) dialectFor(a op.Algorithm, k *key) (dialect, error) {
	offer := t.offer.Load()
	if !offer.algorithms[a].StoredOnly {
		return offer.dialects[a], nil
	}
	if k != nil {
		if own, tried := k.own[a]; tried && own.err != nil {
			return dialect{}, op.ErrUnsupported.Errorf("%s failed a trial with this key: %v", a, own.err)
		} else if tried {
			return own.dialect, nil
		}
	}
	return dialect{}, op.ErrUnsupported.Errorf("token %q does %s only with keys that are stored on it", t.slot.info.Label, a)
}
