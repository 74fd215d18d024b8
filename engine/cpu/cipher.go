package cpu

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"
	"crypto/subtle"
	"slices"
	"sync"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

const gcmTag = 16

type secretKey struct {
	facts
	bytes []byte // the engine's, which it wipes
}

func (*secretKey) Close() {}

func secretOf(key provider.Key, r *op.Request) []byte {
	if key != nil {
		return key.(*secretKey).bytes
	}
	return r.Secret
}

// blockCipher returns nil unless the key is for a block cipher that is implemented here.
func blockCipher(kind op.KeyType) func(secret []byte) (cipher.Block, error) {
	switch kind {
	case op.KeyAES:
		return aes.NewCipher
	case op.KeyDES:
		return des.NewCipher
	case op.KeyDES3:
		return des.NewTripleDESCipher
	}
	return nil
}

func newBlock(t *provider.Task, kind op.KeyType) (cipher.Block, error) {
	newCipher := blockCipher(kind)
	if newCipher == nil {
		return nil, unsupported(t.Algorithm)
	}
	return newCipher(secretOf(t.Key, &t.Request))
}

func isBlockMode(m op.Mode) bool { return m == op.ModeECB || m == op.ModeCBC || m == op.ModeCTR }

func runBlocks(t *provider.Task, info op.Info) error {
	block, err := newBlock(t, info.Secret)
	if err != nil {
		return err
	}
	in, out := t.Input, room(t, len(t.Input))
	switch {
	case info.Mode == op.ModeCTR:
		cipher.NewCTR(block, t.IV).XORKeyStream(out, in)
	case info.Mode == op.ModeCBC && t.Verb == op.Encrypt:
		cipher.NewCBCEncrypter(block, t.IV).CryptBlocks(out, in)
	case info.Mode == op.ModeCBC:
		cipher.NewCBCDecrypter(block, t.IV).CryptBlocks(out, in)
	case info.Mode == op.ModeECB:
		crypt := block.Encrypt
		if t.Verb == op.Decrypt {
			crypt = block.Decrypt
		}
		for i := 0; i < len(in); i += info.BlockSize {
			crypt(out[i:], in[i:])
		}
	default:
		return unsupported(t.Algorithm)
	}
	return nil
}

// scratch holds private buffers for GCM, whose input and output a client may
// be able to read and write at any moment.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

func runGCM(t *provider.Task, info op.Info) error {
	block, err := newBlock(t, info.Secret)
	if err != nil {
		return err
	}
	gcm, err := cipher.NewGCMWithNonceSize(block, len(t.IV))
	if err != nil {
		return err
	}
	n := len(t.Input)
	if t.Verb == op.Encrypt && cap(t.Result.Output) >= n+gcmTag {
		sealed := gcm.Seal(t.Result.Output, t.IV, t.Input, t.Extra)
		t.Result = op.Result{Output: sealed[:n], Tag: slices.Clone(sealed[n : n+t.Size])}
		clear(sealed[n:])
		return nil
	}
	private := scratch.Get().(*[]byte)
	defer scratch.Put(private)
	*private = slices.Grow((*private)[:0], n+gcmTag)
	if t.Verb == op.Encrypt {
		sealed := gcm.Seal(*private, t.IV, t.Input, t.Extra)
		copy(room(t, n), sealed)
		t.Result.Tag = slices.Clone(sealed[n : n+t.Size])
		return nil
	}

	message := append(append(*private, t.Input...), t.Tag...)
	defer clear(message)
	if len(t.Tag) < gcmTag {
		// crypto/cipher will not pair a short tag with every IV size. Sealing
		// twice decrypts and encrypts again, which gives the full tag to compare.
		sealed := gcm.Seal(message[:0], t.IV, gcm.Seal(message[:0], t.IV, message[:n], nil)[:n], t.Extra)
		defer clear(sealed)
		if subtle.ConstantTimeCompare(sealed[n:n+len(t.Tag)], t.Tag) != 1 {
			return op.ErrDecrypt
		}
		message = sealed
	}
	plaintext, err := gcm.Open(message[:0], t.IV, message, t.Extra)
	if err != nil {
		return op.ErrDecrypt
	}
	copy(room(t, n), plaintext)
	return nil
}
