package ossl

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"math/big"
	"slices"
	"time"

	"filippo.io/bigmod"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
	"github.com/p11accel/p11accel/engine/scheme"
	"github.com/p11accel/p11accel/engine/seeded"
)

// paddedForms are tried only for an RSA key that does not do raw operations.
var paddedForms = []form{{op.Sign, op.PadPKCS1, 0}, {op.Sign, op.PadPSS, 0}, {op.Decrypt, op.PadPKCS1, 0},
	{op.Decrypt, op.PadOAEP, crypto.SHA1}, {op.Decrypt, op.PadOAEP, crypto.SHA256}, {op.Decrypt, op.PadOAEP, crypto.SHA384}, {op.Decrypt, op.PadOAEP, crypto.SHA512}}

// tryForms sets k.abilities. It fails if the key cannot do what it is for, and
// at the first sign of a wrong PIN, since each further form could cost a try.
func (k *key) tryForms(material *op.Key) error {
	private, public := []form{{verb: op.Sign}}, []form{{verb: op.Verify}}
	switch t := k.facts.Public.Type; {
	case t.Curve() != nil:
		private = append(private, form{verb: op.Derive})
	case t == op.KeyRSA:
		private, public = slices.Concat([]form{{verb: op.Sign}, {verb: op.Decrypt}}, paddedForms), []form{{verb: op.Encrypt}}
	case t == op.KeyDH:
		private, public = []form{{verb: op.Derive}}, nil
	}
	if !k.private {
		private = nil
	}
	var refusal error
	for _, f := range slices.Concat(private, public) {
		if f.padding != op.PadNone && slices.ContainsFunc(k.abilities, func(g form) bool { return g.padding == op.PadNone }) {
			continue
		}
		// An ENGINE that leaves a caller's ECDSA to OpenSSL would leave its ECDH too, and that cannot be watched.
		if k.abilities == nil && (f.verb.Public() && k.private || f.verb == op.Derive && refusal != nil && !k.held) {
			break
		}
		asked, err := k.try(f, material)
		if errors.Is(err, errWrongAnswer) { // one glitch must not cost a form for good
			asked, err = k.try(f, material)
		}
		switch k.facts.AsksPIN = k.facts.AsksPIN || asked; {
		case err == nil:
			k.abilities = append(k.abilities, f)
		case errors.Is(err, op.ErrDenied), errors.Is(err, op.ErrUnavailable), asked && k.pin == nil:
			return err
		case refusal == nil || errors.Is(refusal, errAbsent):
			refusal = err
		}
	}
	if k.abilities == nil {
		return cmp.Or(refusal, errAbsent)
	}
	return nil
}

// tryAgain repeats a trial that the key has passed.
func (k *key) tryAgain() error {
	_, err := k.try(k.abilities[0], nil)
	return err
}

// try checks one form against arithmetic that is not the module's.
func (k *key) try(f form, material *op.Key) (asked bool, err error) {
	public := k.facts.Public
	run := func(in, signature []byte) (out []byte) {
		var once bool
		out, once, err = k.compute(f, in, signature, time.Time{})
		asked = asked || once
		return out
	}
	right := false
	switch {
	case public.Type == op.KeyRSA:
		right, err = tryRSA(public, &f, func(in []byte) ([]byte, error) {
			out := run(in, nil)
			return out, err
		})
	case public.Type == op.KeyDH:
		p, g := number(public.Public[0]), number(public.Public[1])
		peer := g.Exp(g, big.NewInt(0x7319), p).FillBytes(make([]byte, public.Size()))
		got := run(peer, nil)
		// Without the private value, only a failure shows.
		right = material == nil || bytes.Equal(got, sharedSecret(peer, material))
	case public.Type.Seeded():
		return k.tryMessage(f.verb)
	case f.verb == op.Derive:
		var peer, want []byte
		if peer, want, err = trialPeer(public); err == nil {
			right = bytes.Equal(run(peer, nil), want)
		}
	case f.verb == op.Sign:
		digest := sample(min(32, orderSize(public)))
		right = scheme.Verifies(public, digest, run(digest, nil))
	default:
		digest, signature := zeroSignature(public)
		if run(digest, signature); err != nil {
			return asked, err
		}
		digest[0] ^= 1
		if run(digest, signature); errors.Is(err, op.ErrBadSignature) {
			right, err = true, nil
		}
	}
	if err == nil && !right {
		err = errWrongAnswer
	}
	return asked, err
}

// tryMessage uses a context if the algorithm has one, since a module may ignore what it does not know.
func (k *key) tryMessage(verb op.Verb) (asked bool, err error) {
	public := k.facts.Public
	info := public.Type.Algorithm().Info()
	r := op.Request{Verb: op.Sign, Input: []byte("p11accel is trying this key. This message means nothing else."), Extra: sample(min(8, info.MaxContext))}
	if r.Tag = sample(info.SignatureSize); k.private {
		if r.Tag, asked, err = k.computeMessage(&r, time.Time{}); err != nil || verb == op.Sign {
			return asked, judge(seeded.Verifies(public, &r, r.Tag), err)
		}
		r.Verb = op.Verify
		if _, _, err = k.computeMessage(&r, time.Time{}); err != nil {
			return asked, err
		}
	}
	r.Verb, r.Input = op.Verify, r.Input[1:]
	if _, _, err = k.computeMessage(&r, time.Time{}); errors.Is(err, op.ErrBadSignature) {
		return asked, nil
	}
	return asked, judge(false, err)
}

// trialPeer returns a new point, and the secret that k must derive from it.
func trialPeer(k op.Key) (point, secret []byte, err error) {
	parsed, err := k.PublicKey()
	if err != nil {
		return nil, nil, err
	}
	theirs, err := parsed.(*ecdsa.PublicKey).ECDH()
	if err != nil {
		return nil, nil, err
	}
	ours, err := theirs.Curve().GenerateKey(rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	secret, err = ours.ECDH(theirs)
	return ours.PublicKey().Bytes(), secret, err
}

func tryRSA(k op.Key, f *form, run func([]byte) ([]byte, error)) (right bool, err error) {
	parsed, err := k.PublicKey()
	if err != nil {
		return false, err
	}
	public, message := parsed.(*rsa.PublicKey), sample(32)
	raise := func(block []byte) []byte {
		return new(big.Int).Exp(number(block), big.NewInt(int64(public.E)), public.N).FillBytes(make([]byte, k.Size()))
	}
	var in, out []byte
	switch {
	case f.padding == op.PadNone:
		in = append([]byte{0}, sample(k.Size()-1)...)
		if out, err = run(in); f.verb == op.Encrypt {
			in, out = out, in
		}
		return bytes.Equal(raise(out), in), err
	case f.padding == op.PadPSS:
		rule, _ := k.PSS()
		f.hash = rule.Request().Hash
		message = sample(f.hash.Size())
		out, err = run(message)
		return pad.PSS{Hash: f.hash, MGFHash: f.hash, Salt: len(message)}.Verify(raise(out), k.Bits, message), err
	case f.verb == op.Sign:
		in, _ = pad.DigestInfo(crypto.SHA256, message) // it has that length
		out, err = run(in)
		content, ok := pad.ParseSignature(raise(out))
		return ok && bytes.Equal(content, in), err
	case f.padding == op.PadOAEP:
		in = make([]byte, k.Size())
		err = pad.OAEP{Hash: f.hash, MGFHash: f.hash}.Encode(in, message)
	default:
		in = make([]byte, k.Size())
		err = pad.EncodeEncryption(in, message)
	}
	if err == nil {
		out, err = run(raise(in))
	}
	return bytes.Equal(out, message), err
}

// zeroSignature returns a valid signature of the digest zero. That one needs no
// private key: for any b, r comes from b times the public value, and s is r/b.
func zeroSignature(k op.Key) (digest, signature []byte) {
	var order, r *big.Int
	b, width := big.NewInt(0x7319), orderSize(k)
	if k.Type == op.KeyDSA {
		order, r = number(k.Public[1]), new(big.Int).Exp(number(k.Public[3]), b, number(k.Public[0]))
	} else {
		curve, point := k.Type.Curve(), k.Public[0][1:]
		order = curve.Params().N
		r, _ = curve.ScalarMult(number(point[:width]), number(point[width:]), b.Bytes()) //nolint:staticcheck // nothing else multiplies a point
	}
	r.Mod(r, order)
	s := new(big.Int).Exp(b, new(big.Int).Sub(order, big.NewInt(2)), order)
	s.Mod(s.Mul(s, r), order)
	return make([]byte, min(32, width)), slices.Concat(r.FillBytes(make([]byte, width)), s.FillBytes(make([]byte, width)))
}

// sharedSecret takes the same time for every private value, which may be a caller's.
func sharedSecret(peer []byte, k *op.Key) []byte {
	p, err := bigmod.NewModulus(k.Public[0])
	if err != nil {
		return nil
	}
	base, err := bigmod.NewNat().SetBytes(peer, p)
	if err != nil {
		return nil
	}
	return bigmod.NewNat().Exp(base, k.Private[0], p).Bytes(p)
}

func number(b []byte) *big.Int { return new(big.Int).SetBytes(b) }
