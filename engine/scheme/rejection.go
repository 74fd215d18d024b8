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
	"github.com/p11accel/p11accel/engine/provider"
)

// An rsaMemo is what the result check and implicit rejection need of an RSA key.
type rsaMemo struct {
	key    *modular.PublicKey // nil for an impossible key, whose results all fail the check
	secret atomic.Pointer[[32]byte]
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
	if secret := m.secret.Load(); secret != nil {
		clear(secret[:])
	}
}

// public is the public operation, in time that depends only on the exponent.
func (m *rsaMemo) public(block []byte) ([]byte, bool) {
	result := make([]byte, len(block))
	return result, m.key != nil && m.key.Public(result, block) == nil
}

// deriveRejectionSecret makes the key's secret for implicit rejection: the hash
// of the private operation on a fixed block that is no signature's. That is the
// same in a file or on any token, on every host, and after a restart.
func (o *Operation) deriveRejectionSecret() error {
	k, m := o.Grant.Key, o.rsa()
	if m.secret.Load() != nil {
		return nil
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
