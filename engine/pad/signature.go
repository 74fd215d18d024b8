package pad

import (
	"bytes"
	"crypto"
	"crypto/x509/pkix"
	"encoding/asn1"

	"github.com/p11accel/p11accel/engine/op"
)

// A PKCS #1 v1.5 block is a zero, its type, at least minFiller bytes of
// filler, another zero, and the content.
const (
	minFiller = 8
	overhead  = minFiller + 3
)

// digestPrefixes holds what comes before each hash's digest in a DigestInfo.
var digestPrefixes = func() map[crypto.Hash][]byte {
	nist := func(n int) asn1.ObjectIdentifier { return asn1.ObjectIdentifier{2, 16, 840, 1, 101, 3, 4, 2, n} }
	prefixes := map[crypto.Hash][]byte{crypto.MD5SHA1: nil}
	for h, oid := range map[crypto.Hash]asn1.ObjectIdentifier{
		crypto.MD5: {1, 2, 840, 113549, 2, 5}, crypto.SHA1: {1, 3, 14, 3, 2, 26}, crypto.RIPEMD160: {1, 3, 36, 3, 2, 1},
		crypto.SHA256: nist(1), crypto.SHA384: nist(2), crypto.SHA512: nist(3), crypto.SHA224: nist(4),
		crypto.SHA512_224: nist(5), crypto.SHA512_256: nist(6),
		crypto.SHA3_224: nist(7), crypto.SHA3_256: nist(8), crypto.SHA3_384: nist(9), crypto.SHA3_512: nist(10),
	} {
		der, err := asn1.Marshal(struct {
			Algorithm pkix.AlgorithmIdentifier
			Digest    []byte
		}{pkix.AlgorithmIdentifier{Algorithm: oid, Parameters: asn1.NullRawValue}, make([]byte, h.Size())})
		if err != nil {
			panic(err)
		}
		prefixes[h] = der[:len(der)-h.Size()]
	}
	return prefixes
}()

// DigestInfo returns what a v1.5 signature of digest contains. If h is zero,
// that is digest itself.
func DigestInfo(h crypto.Hash, digest []byte) ([]byte, error) {
	if h == 0 {
		return digest, nil
	}
	prefix, ok := digestPrefixes[h]
	if !ok {
		return nil, op.ErrUnsupported.Errorf("%s with %v is not supported: use SHA-1, SHA-2 or SHA-3", op.PadPKCS1, h)
	}
	if err := checkDigest(h, digest); err != nil {
		return nil, err
	}
	return append(append(make([]byte, 0, len(prefix)+len(digest)), prefix...), digest...), nil
}

// IsDigestInfo reports whether content is what [DigestInfo] returns for some
// hash other than zero. That includes the 36 bare bytes of TLS before 1.2.
func IsDigestInfo(content []byte) bool {
	for h, prefix := range digestPrefixes {
		if len(content) == len(prefix)+h.Size() && bytes.HasPrefix(content, prefix) {
			return true
		}
	}
	return false
}

func checkDigest(h crypto.Hash, digest []byte) error {
	if len(digest) != h.Size() {
		return op.ErrInvalid.Errorf("a %v digest is %d bytes, not %d: hash the message first", h, h.Size(), len(digest))
	}
	return nil
}

// frame writes all of a v1.5 block but its filler, and returns room for that.
func frame(em []byte, blockType byte, content []byte) (filler []byte, err error) {
	if len(content) > len(em)-overhead {
		return nil, op.ErrInvalid.Errorf("%d bytes are too long for %s: this key takes at most %d",
			len(content), op.PadPKCS1, max(len(em)-overhead, 0))
	}
	start := len(em) - len(content)
	copy(em[start:], content)
	em[0], em[1], em[start-1] = 0, blockType, 0
	return em[2 : start-1], nil
}

// EncodeSignature fills em with a type 1 block around content.
func EncodeSignature(em, content []byte) error {
	filler, err := frame(em, 1, content)
	for i := range filler {
		filler[i] = 0xff
	}
	return err
}

// ParseSignature returns the part of em that is a type 1 block's content.
func ParseSignature(em []byte) (content []byte, ok bool) {
	if len(em) < overhead || em[0] != 0 || em[1] != 1 {
		return nil, false
	}
	filler, content, found := bytes.Cut(em[2:], []byte{0})
	if !found || len(filler) < minFiller || bytes.Count(filler, []byte{0xff}) != len(filler) {
		return nil, false
	}
	return content, true
}
