package token

import (
	"bytes"
	"crypto/aes"
	"slices"

	"github.com/miekg/pkcs11"

	"github.com/p11accel/p11accel/engine/op"
)

const gcmTagSize = 16

// A dialect is one of the ways in which tokens read the same mechanism.
type dialect struct {
	// other selects the rarer parameter: for GCM the one without ulIvBits, and
	// for CTR a counter of 128 bits instead of 32.
	other     bool
	saves     bool  // a stream's state can be saved and restored
	noStreams error // why the input cannot come in parts
}

var cipherMechanisms = map[op.KeyType]map[op.Mode]uint{
	op.KeyAES:  {op.ModeECB: pkcs11.CKM_AES_ECB, op.ModeCBC: pkcs11.CKM_AES_CBC, op.ModeCTR: pkcs11.CKM_AES_CTR, op.ModeGCM: pkcs11.CKM_AES_GCM},
	op.KeyDES:  {op.ModeECB: pkcs11.CKM_DES_ECB, op.ModeCBC: pkcs11.CKM_DES_CBC},
	op.KeyDES3: {op.ModeECB: pkcs11.CKM_DES3_ECB, op.ModeCBC: pkcs11.CKM_DES3_CBC},
	op.KeyRC4:  {op.ModeStream: pkcs11.CKM_RC4},
}

// bulkCall returns the function and mechanism of a cipher, digest or HMAC.
func bulkCall(r *op.Request) (c call, err error) {
	var known bool
	switch info := r.Algorithm.Info(); info.Class {
	case op.ClassDigest, op.ClassMAC:
		var h hashMechanisms
		if h, known = hashes[info.Hash]; known && info.Class == op.ClassDigest {
			c = call{verb: digest, mechanism: h.digest, room: info.Hash.Size()}
		} else if known {
			c = call{verb: sign, mechanism: h.hmac, room: info.Hash.Size()}
		}
	case op.ClassCipher:
		c = call{verb: encrypt, room: len(r.Input)}
		if r.Verb == op.Decrypt {
			c.verb = decrypt
		} else if r.Verb != op.Encrypt {
			return c, noVerb(r)
		}
		c.mechanism, known = cipherMechanisms[info.Secret][info.Mode]
	}
	if !known {
		return c, noMechanism(r.Algorithm)
	}
	return c, nil
}

func (s *session) runBulk(key pkcs11.ObjectHandle, d dialect, r *op.Request, out []byte) (op.Result, error) {
	c, err := bulkCall(r)
	if err != nil {
		return op.Result{}, err
	}
	info := r.Algorithm.Info()
	c.key, c.input = key, r.Input
	switch {
	case info.Mode == op.ModeGCM:
		return s.runGCM(&c, d, r, out)
	case info.Class == op.ClassCipher && len(r.Input) == 0:
		return op.Result{Output: out}, nil
	case info.Mode == op.ModeCBC:
		c.param = bytes.Clone(r.IV) // some tokens chain in place
	case info.Mode == op.ModeCTR:
		counterBits := uint(32)
		if d.other {
			counterBits = 8 * aes.BlockSize
		}
		c.param = slices.Concat(number(0, counterBits).Value, r.IV) // a CK_AES_CTR_PARAMS
	}
	result, err := s.operate(&c, out)
	if err == nil && len(result) != len(out)+c.room {
		return op.Result{}, wrongLength(r.Algorithm, len(result)-len(out), c.room)
	}
	return op.Result{Output: result}, err
}

func wrongLength(a op.Algorithm, got, want int) error {
	return op.ErrFailed.Errorf("the token's %s result has %d bytes instead of %d", a, got, want)
}

// runGCM works in a buffer of its own, so that no plaintext reaches the caller's
// before the tag has verified.
func (s *session) runGCM(c *call, d dialect, r *op.Request, out []byte) (op.Result, error) {
	c.layout, c.param, c.extra = layoutGCM, bytes.Clone(r.IV), r.Extra
	if d.other {
		c.layout = layoutGCMShort
	}
	size := len(r.Input)
	if c.verb == decrypt {
		c.input, c.tagBits = slices.Concat(r.Input, r.Tag), 8*uint(len(r.Tag))
		c.room = len(c.input)
		defer clear(c.input)
		plain, err := s.operate(c, c.input[:0])
		if err != nil {
			return op.Result{}, blameInput(err, op.ErrDecrypt)
		}
		if len(plain) != size {
			return op.Result{}, wrongLength(r.Algorithm, len(plain), size)
		}
		return op.Result{Output: append(out, plain...)}, nil
	}
	// A shorter tag is the start of the whole one, which every token can make.
	c.tagBits, c.room = 8*gcmTagSize, size+gcmTagSize
	sealed, err := s.operate(c, nil)
	if err != nil {
		return op.Result{}, err
	}
	if len(sealed) != c.room {
		return op.Result{}, wrongLength(r.Algorithm, len(sealed), c.room)
	}
	if !bytes.Equal(c.param, r.IV) {
		// It wrote to the IV: either scratch, or one that it chose and used.
		c.verb, c.param, c.input = decrypt, bytes.Clone(r.IV), sealed
		plain, err := s.operate(c, nil)
		if clear(plain); err != nil {
			return op.Result{}, op.ErrUnsupported.Errorf("the token replaces the GCM IV with one of its own")
		}
	}
	tag := sealed[size:]
	if r.Size > 0 {
		tag = tag[:min(r.Size, gcmTagSize)]
	}
	return op.Result{Output: append(out, sealed[:size]...), Tag: tag}, nil
}

// random asks in pieces, because devices bound one request at both ends.
func (s *session) random(size int, out []byte) ([]byte, error) {
	const least, piece = 8, 1024
	for ; size > 0; size -= piece {
		fresh, err := s.api.GenerateRandom(s.handle, min(max(size, least), piece))
		if err != nil {
			return nil, check("C_GenerateRandom", err)
		}
		out = append(out, fresh[:min(size, len(fresh))]...)
		clear(fresh)
	}
	return out, nil
}
