package scheme

import (
	"crypto/hmac"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha3"
	"sync/atomic"

	"filippo.io/bigmod"

	"github.com/p11accel/p11accel/engine/internal/modular"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/pad"
	"github.com/p11accel/p11accel/engine/provider"
)

// An rsaMemo is what the result check and implicit rejection need of an RSA key.
type rsaMemo struct {
	key    *modular.PublicKey // nil for an impossible key, whose results all fail the check
	secret atomic.Pointer[[32]byte]
	signed atomic.Pointer[[32]byte] // in its place, for other hosts on a token without raw RSA
}

func newRSAMemo(k op.Key) keyring.Memo {
	m := new(rsaMemo)
	if public, err := k.PublicKey(); err == nil {
		m.key, _ = modular.NewPublicKey(public.(*rsa.PublicKey))
	}
	return m
}

func (o *Operation) rsa() *rsaMemo { return o.Grant.Key.Memo(newRSAMemo).(*rsaMemo) }

func (m *rsaMemo) Wipe() {
	for _, secret := range []*[32]byte{m.secret.Load(), m.signed.Load()} {
		if secret != nil {
			clear(secret[:])
		}
	}
}

// public is the public operation, in time that depends only on the exponent.
func (m *rsaMemo) public(block []byte) ([]byte, bool) {
	result := make([]byte, len(block))
	return result, m.key != nil && m.key.Public(result, block) == nil
}

// needsSigned reports whether the host's own secret would not do: a client that got
// different substitutes from two servers would know that the padding was bad.
func (o *Operation) needsSigned() bool {
	return o.Remote && o.Grant.Key.Material() == nil && o.site.Key.Forms&provider.Raw == 0
}

func (o *Operation) rejectionSecret() *[32]byte {
	if o.needsSigned() {
		return o.rsa().signed.Load()
	}
	return o.rsa().secret.Load()
}

// deriveSignedSecret hashes the signature of bytes that are no DigestInfo, which only a caller that may also decrypt can ask for.
func (o *Operation) deriveSignedSecret() error {
	content, block := []byte("p11accel implicit rejection, between hosts"), make([]byte, len(o.block))
	if err := pad.EncodeSignature(block, content); err != nil {
		return err
	}
	t := provider.Task{Request: op.Request{Algorithm: op.RSA, Verb: op.Sign, Padding: op.PadPKCS1, Input: content}, Key: o.Task.Key, Deadline: o.Task.Deadline}
	if o.site.Key.Forms&(provider.PKCS1|provider.DecryptOnly) != provider.PKCS1 {
		return op.ErrUnsupported.Errorf("v1.5 decryption for another host needs a key that may do raw RSA or sign with v1.5")
	}
	o.site.Provider.Run([]*provider.Task{&t})
	if err := expect(&t, len(block)); err != nil {
		return err
	}
	defer clear(t.Result.Output)
	if back, ok := o.rsa().public(t.Result.Output); !ok || !hmac.Equal(back, block) {
		return errWrongResult
	}
	o.rsa().signed.CompareAndSwap(nil, new(sha256.Sum256(t.Result.Output)))
	return nil
}

// deriveRejectionSecret makes the key's secret for implicit rejection: the hash
// of the private operation on a fixed block that is no signature's. That is the
// same in a file or on any token, on every host, and after a restart.
func (o *Operation) deriveRejectionSecret() error {
	k, m := o.Grant.Key, o.rsa()
	if o.rejectionSecret() != nil {
		return nil
	}
	if o.needsSigned() {
		return o.deriveSignedSecret()
	}
	modulus := trimZeros(k.Public.Public[0])
	block := sha3.SumSHAKE256(append([]byte("p11accel implicit rejection\x00"), modulus...), len(modulus))
	block[0], block[1], block[len(block)-1] = 0, 0x7f, 0x01

	var root []byte
	switch material := k.Material(); {
	case material != nil:
		n, err := bigmod.NewModulus(modulus)
		if err != nil {
			return err
		}
		x, err := bigmod.NewNat().SetBytes(block, n)
		if err != nil {
			return err
		}
		root = bigmod.NewNat().Exp(x, material.Private[0], n).Bytes(n)
	case o.site.Key.Forms&provider.Raw != 0:
		t := provider.Task{Request: op.Request{Algorithm: op.RSA, Verb: op.Decrypt, Input: block}, Key: o.Task.Key, Deadline: o.Task.Deadline}
		o.site.Provider.Run([]*provider.Task{&t})
		if err := expect(&t, len(block)); err != nil {
			return err
		}
		root = t.Result.Output
		if back, ok := m.public(root); !ok || !hmac.Equal(back, block) {
			return errWrongResult
		}
	case o.HostSecret == nil:
		return op.ErrUnsupported.Errorf("v1.5 decryption with this key needs the secret in state.json, which cannot be read: see `p11accel status`")
	default: // the token will not do it, so the host's secret stands in
		mac := hmac.New(sha256.New, o.HostSecret[:])
		mac.Write(modulus)
		root = mac.Sum(nil)
	}
	defer clear(root)
	m.secret.CompareAndSwap(nil, new(sha256.Sum256(root)))
	return nil
}
