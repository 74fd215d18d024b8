package client

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/subtle"
	"encoding/asn1"
	"io"
	"math/big"

	"github.com/p11accel/p11accel/engine/op"
)

const premasterSize = 48

// Sign implements [crypto.Signer]. The daemon has its own randomness.
func (k *Key) Sign(_ io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	return k.SignContext(context.Background(), digest, opts)
}

// SignContext signs digest as the standard library would: RSA with PSS if opts
// is an *rsa.PSSOptions and otherwise with PKCS #1 v1.5, and ECDSA and DSA as
// an ASN.1 sequence.
//
// For Ed25519 and ML-DSA, digest is the message itself, and opts names no hash.
// ML-DSA's context string goes in a [MessageOptions], or in an ML-DSA library's own options.
// With the hash [op.Mu], digest is mu. A message of over [op.MaxMessage] bytes is sent as mu.
func (k *Key) SignContext(ctx context.Context, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	r := op.Request{Algorithm: k.info.Key.Type.Algorithm(), Verb: op.Sign, Input: digest}
	if k.info.Key.Type.Seeded() {
		return k.signMessage(ctx, r, opts)
	}
	switch r.Algorithm {
	case op.RSA:
		r.Padding = op.PadPKCS1
		if opts != nil {
			r.Hash = opts.HashFunc()
		}
		if pss, ok := opts.(*rsa.PSSOptions); ok {
			rule, _ := k.info.Key.PSS() // the options have no say in the mask's hash
			r.Padding, r.MGFHash, r.Size = op.PadPSS, rule.MGFHash, pss.SaltLength
			switch pss.SaltLength {
			case rsa.PSSSaltLengthAuto:
				r.Size = op.SaltAuto
			case rsa.PSSSaltLengthEqualsHash:
				r.Size = len(digest)
			}
		}
		result, err := k.client.Do(ctx, k, r)
		return result.Output, err
	case op.ECDSA, op.DSA:
		result, err := k.client.Do(ctx, k, r)
		if err != nil {
			return nil, err
		}
		half := len(result.Output) / 2
		return asn1.Marshal(struct{ R, S *big.Int }{
			new(big.Int).SetBytes(result.Output[:half]), new(big.Int).SetBytes(result.Output[half:]),
		})
	}
	return nil, op.ErrInvalid.Errorf("%s keys cannot sign: use Client.Do", k.info.Key.Type)
}

// Decrypter returns an RSA key as a [crypto.Decrypter] that is still a
// [crypto.Signer], which crypto/tls needs for RSA key exchange. A Key is not
// one itself, because crypto/tls refuses an ECDSA key that has a Decrypt method.
func (k *Key) Decrypter() crypto.Decrypter { return decrypter{k} }

type decrypter struct{ *Key }

func (d decrypter) Decrypt(_ io.Reader, ciphertext []byte, opts crypto.DecrypterOpts) ([]byte, error) {
	return d.DecryptContext(context.Background(), ciphertext, opts)
}

// DecryptContext decrypts with OAEP if opts is an *rsa.OAEPOptions, and with
// PKCS #1 v1.5 if it is nil or an *rsa.PKCS1v15DecryptOptions.
//
// Unlike crypto/rsa, v1.5 never reports bad padding, since that would be an
// oracle. It returns a substitute message that the sender cannot predict,
// which has SessionKeyLen bytes if that is set.
func (k *Key) DecryptContext(ctx context.Context, ciphertext []byte, opts crypto.DecrypterOpts) ([]byte, error) {
	if k.info.Key.Type != op.KeyRSA {
		return nil, op.ErrInvalid.Errorf("%s keys are not a crypto.Decrypter: only RSA keys are", k.info.Key.Type)
	}
	r := op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Padding: op.PadPKCS1, Input: ciphertext}
	sessionKeyLen := 0
	switch o := opts.(type) {
	case nil:
	case *rsa.OAEPOptions:
		r.Padding, r.Hash, r.MGFHash, r.Extra = op.PadOAEP, o.Hash, o.MGFHash, o.Label
	case *rsa.PKCS1v15DecryptOptions: //nolint:staticcheck // crypto/tls still passes it
		sessionKeyLen = o.SessionKeyLen
	default:
		return nil, op.ErrInvalid.Errorf("options of type %T are not for RSA: use *rsa.OAEPOptions", opts)
	}
	if sessionKeyLen > k.info.Key.Size()-11 {
		return nil, op.ErrInvalid.Errorf("a session key of %d bytes does not fit in %s", sessionKeyLen, k.info.Key)
	}
	if sessionKeyLen == premasterSize {
		r.Padding = op.PadTLS
	}
	result, err := k.client.Do(ctx, k, r)
	if err != nil || sessionKeyLen <= 0 || r.Padding == op.PadTLS {
		return result.Output, err
	}
	return sessionKey(result.Output, sessionKeyLen), nil
}

// sessionKey returns message if it is size bytes long, and otherwise noise.
// It wipes message.
func sessionKey(message []byte, size int) []byte {
	key, padded := make([]byte, size), make([]byte, size)
	rand.Read(key)
	copy(padded, message)
	subtle.ConstantTimeCopy(subtle.ConstantTimeEq(int32(len(message)), int32(size)), key, padded)
	clear(message)
	clear(padded)
	return key
}
