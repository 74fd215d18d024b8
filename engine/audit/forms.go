package audit

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"math/big"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
)

// probeLabel starts everything that a probe signs, encrypts or decrypts.
const probeLabel = "p11accel probe "

// message returns n bytes that say what they are, and differ each time so that
// no module can answer from memory. A signature takes one in place of its
// digest, so it signs no document: nobody can find one with that hash.
func message(n int) []byte {
	b := make([]byte, n)
	for rest := b[copy(b, probeLabel):]; len(rest) > 0; {
		rest = rest[copy(rest, rand.Text()):]
	}
	return b
}

// A form makes a probe's next request.
type form func() (op.Request, error)

// with repeats r, with a new message of this length.
func with(r op.Request, length int) form {
	return func() (op.Request, error) {
		next := r
		next.Input, next.IV = message(length), randomBytes(len(r.IV))
		if r.Algorithm.Info().Mode == op.ModeCTR {
			clear(next.IV[len(next.IV)-4:]) // a counter that wraps would make two jobs
		}
		return next, nil
	}
}

func always(r op.Request) form { return func() (op.Request, error) { return r, nil } }

// formsFor returns ways for a key to do some work, starting with those that the
// oldest cards have. It calls do if a form needs a result to start from.
func formsFor(kind Kind, key engine.ProbeKey, bytes int, do func(op.Request) (op.Result, error)) ([]form, error) {
	r := op.Request{Algorithm: kind.Algorithm}
	rule, restricted := key.Public.PSS()
	switch info := r.Algorithm.Info(); {
	case info.Class == op.ClassRandom:
		r.Verb, r.Size = op.Generate, bytes
		return []form{always(r)}, nil
	case info.Class == op.ClassCipher:
		bytes += (info.BlockSize - bytes%info.BlockSize) % info.BlockSize
		r.Verb, r.IV = op.Encrypt, make([]byte, info.IVSize)
		if info.Mode == op.ModeGCM {
			r.Size = 16
			return []form{with(r, bytes)}, nil
		}
		decrypt := r
		decrypt.Verb = op.Decrypt
		return []form{with(r, bytes), with(decrypt, bytes)}, nil
	case info.Class == op.ClassDigest, info.Class == op.ClassMAC:
		r.Verb = op.Digest
		return []form{with(r, bytes)}, nil
	case r.Algorithm == op.DH:
		modulus, generator := new(big.Int).SetBytes(key.Public.Public[0]), new(big.Int).SetBytes(key.Public.Public[1])
		peer := generator.Exp(generator, derive("peer", 160), modulus)
		r.Verb, r.Input = op.Derive, peer.FillBytes(make([]byte, key.Public.Size()))
		return []form{always(r)}, nil
	case r.Algorithm == op.ECDH:
		peer, err := ProbeKey(context.Background(), kind.KeySpec())
		if err != nil {
			return nil, err
		}
		r.Verb, r.Input = op.Derive, peer.Public[0]
		return []form{always(r)}, nil
	case restricted:
		r = rule.Request()
		return signing(kind, r, r.Hash.Size(), do)
	case info.SignatureSize > 0:
		return signing(kind, r, 64, do)
	case r.Algorithm == op.RSA && kind.Public:
		r.Verb, r.Padding = op.Encrypt, op.PadPKCS1
		return []form{with(r, 48)}, nil
	case r.Algorithm == op.RSA:
		return rsaForms(key), nil
	case r.Algorithm == op.ECDSA, r.Algorithm == op.DSA:
		// Some tokens sign only with the hash that goes with the curve.
		length := 32
		if r.Algorithm == op.ECDSA {
			length = min((kind.Bits+7)/8, crypto.SHA512.Size())
		}
		return signing(kind, r, length, do)
	}
	return nil, op.ErrUnsupported.Errorf("there is no probe for %s", r.Algorithm)
}

// signing has r sign input of this length, or for public work verify a signature that it makes first.
func signing(kind Kind, r op.Request, length int, do func(op.Request) (op.Result, error)) ([]form, error) {
	if r.Verb = op.Sign; !kind.Public {
		return []form{with(r, length)}, nil
	}
	r.Input = message(length)
	signed, err := do(r)
	r.Verb, r.Tag = op.Verify, signed.Output
	return []form{always(r)}, err
}

// rsaForms signs only with a key that may. Another decrypts what the probe has itself just encrypted.
func rsaForms(key engine.ProbeKey) (forms []form) {
	if key.Uses&op.UseSign != 0 {
		for _, hash := range []crypto.Hash{crypto.SHA256, crypto.SHA384, crypto.SHA512} {
			forms = append(forms,
				with(op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPKCS1, Hash: hash}, hash.Size()),
				with(op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPSS, Hash: hash, Size: hash.Size()}, hash.Size()))
		}
	}
	decrypt := func(padding op.Padding, hash crypto.Hash) form {
		return func() (op.Request, error) {
			ciphertext, err := encrypt(key.Public, hash)
			return op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: padding, Hash: hash, Input: ciphertext}, err
		}
	}
	if key.Uses&op.UseDecrypt != 0 {
		forms = append(forms, decrypt(op.PadPKCS1, 0), decrypt(op.PadOAEP, crypto.SHA256), decrypt(op.PadOAEP, crypto.SHA1))
	}
	if key.Uses&op.UseRaw != 0 || len(forms) == 0 {
		forms = append(forms, decrypt(op.PadNone, 0))
	}
	return forms
}

// encrypt pads a message with OAEP, or without a hash as v1.5 does. Nothing here is secret.
func encrypt(key op.Key, hash crypto.Hash) ([]byte, error) {
	parsed, err := key.PublicKey()
	public, ok := parsed.(*rsa.PublicKey)
	if !ok {
		return nil, op.ErrInvalid.Errorf("the probe cannot encrypt to this %s key: %w", key, err)
	}
	block := make([]byte, key.Size())
	if hash == 0 {
		err = pad.EncodeEncryption(block, message(32))
	} else {
		err = pad.OAEP{Hash: hash}.Encode(block, message(32))
	}
	m := new(big.Int).SetBytes(block)
	return m.Exp(m, big.NewInt(int64(public.E)), public.N).FillBytes(block), err
}

func randomBytes(n int) []byte {
	if n == 0 {
		return nil
	}
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}
