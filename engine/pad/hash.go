// Package pad holds the RSA encodings of RFC 8017 and PKCS #7 block padding,
// written once for every provider.
//
// Throughout, em is a block as wide as the modulus and bits is the modulus's
// length in bits. Errors carry an [op.Code].
package pad

import (
	"crypto"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha3"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/binary"

	"github.com/p11accel/p11accel/engine/op"
)

const maxDigest = sha512.Size

// hashes lists what PSS and OAEP accept, most used first.
var hashes = [...]crypto.Hash{
	crypto.SHA256, crypto.SHA384, crypto.SHA512, crypto.SHA1, crypto.SHA224,
	crypto.SHA512_256, crypto.SHA512_224,
	crypto.SHA3_256, crypto.SHA3_384, crypto.SHA3_512, crypto.SHA3_224, crypto.MD5,
}

// resolveHashes checks a scheme's two hashes and returns the mask's.
func resolveHashes(scheme op.Padding, h, mgf crypto.Hash) (crypto.Hash, error) {
	if h == 0 {
		return 0, op.ErrInvalid.Errorf("%s needs a hash, such as SHA-256", scheme)
	}
	if mgf == 0 {
		mgf = h
	}
next:
	for _, wanted := range [...]crypto.Hash{h, mgf} {
		for _, known := range hashes {
			if wanted == known {
				continue next
			}
		}
		return 0, op.ErrUnsupported.Errorf("%s with %v is not supported: use SHA-1, SHA-2 or SHA-3", scheme, wanted)
	}
	return mgf, nil
}

// sum hashes data into out with one of hashes. Unlike a hash.Hash, it keeps
// everything on the stack.
func sum(h crypto.Hash, out *[maxDigest]byte, data []byte) []byte {
	switch h {
	case crypto.SHA256:
		*(*[32]byte)(out[:]) = sha256.Sum256(data)
	case crypto.SHA384:
		*(*[48]byte)(out[:]) = sha512.Sum384(data)
	case crypto.SHA512:
		*out = sha512.Sum512(data)
	case crypto.SHA1:
		*(*[20]byte)(out[:]) = sha1.Sum(data)
	case crypto.SHA224:
		*(*[28]byte)(out[:]) = sha256.Sum224(data)
	case crypto.SHA512_256:
		*(*[32]byte)(out[:]) = sha512.Sum512_256(data)
	case crypto.SHA512_224:
		*(*[28]byte)(out[:]) = sha512.Sum512_224(data)
	case crypto.SHA3_256:
		*(*[32]byte)(out[:]) = sha3.Sum256(data)
	case crypto.SHA3_384:
		*(*[48]byte)(out[:]) = sha3.Sum384(data)
	case crypto.SHA3_512:
		*out = sha3.Sum512(data)
	case crypto.SHA3_224:
		*(*[28]byte)(out[:]) = sha3.Sum224(data)
	case crypto.MD5:
		*(*[16]byte)(out[:]) = md5.Sum(data)
	}
	return out[:h.Size()]
}

// applyMask XORs dst with MGF1 of seed.
func applyMask(dst []byte, h crypto.Hash, seed []byte) {
	var (
		room  [512 + 4]byte
		block [maxDigest]byte
	)
	input := append(append(room[:0], seed...), 0, 0, 0, 0)
	for counter := uint32(0); len(dst) > 0; counter++ {
		binary.BigEndian.PutUint32(input[len(seed):], counter)
		dst = dst[subtle.XORBytes(dst, dst, sum(h, &block, input)):]
	}
}
