package op

import (
	"crypto"
	"fmt"
)

// A Verb is what a request does with its algorithm.
type Verb uint8

// The verbs.
const (
	Sign     Verb = iota + 1 // RSA, ECDSA, DSA, Ed25519, ML-DSA
	Verify                   // RSA, ECDSA, DSA, Ed25519, ML-DSA
	Encrypt                  // RSA, ciphers
	Decrypt                  // RSA, ciphers
	Derive                   // DH, ECDH
	Digest                   // digests and HMAC
	Generate                 // RAND
	// Prehash is Digest for a message that is about to be signed or verified. The
	// daemon's own processor does it, and it counts as no provider's work.
	// With ML-DSA and a key, it gives the message's [Mu].
	Prehash
)

// Public reports whether v needs only the public half of a key pair.
func (v Verb) Public() bool { return v == Verify || v == Encrypt }

func (v Verb) String() string {
	return nameOf("verb", uint8(v), "", "sign", "verify", "encrypt", "decrypt", "derive", "digest", "generate", "prehash")
}

// A Padding is an encoding scheme for RSA or a block cipher.
type Padding uint8

// The paddings.
const (
	PadNone  Padding = iota // raw RSA; whole blocks for a cipher
	PadPKCS1                // PKCS #1 v1.5; decryption rejects bad padding implicitly
	PadPSS
	PadOAEP
	PadTLS   // v1.5 decryption of a TLS premaster secret: always 48 bytes
	PadPKCS7 // ECB and CBC
)

func (p Padding) String() string {
	return nameOf("padding", uint8(p), "raw", "PKCS#1 v1.5", "PSS", "OAEP", "TLS premaster", "PKCS#7")
}

// SaltAuto as the Size of a PSS request signs with the longest salt that
// fits and verifies a salt of any length.
const SaltAuto = -1

// Deterministic as the Size of an ML-DSA request signs with no randomness.
const Deterministic = 1

// Limits on one request, in bytes.
const (
	MaxGCM     = 16 << 20 // GCM input, which cannot be streamed
	MaxRandom  = 1 << 20  // random bytes
	MaxMessage = 1 << 20  // a message that is signed or verified whole
)

// A Request is one operation, less the key that it runs on.
// Fields that an algorithm does not use stay zero.
type Request struct {
	Algorithm Algorithm
	Verb      Verb
	Padding   Padding

	// Hash made the digest that an RSA signature covers, or is OAEP's hash.
	// With PadPKCS1, zero signs Input as it is. For ML-DSA it is zero or [Mu].
	Hash crypto.Hash
	// MGFHash is the hash in PSS's or OAEP's mask function. Zero means Hash.
	MGFHash crypto.Hash
	// Size is the length of a PSS salt, of the GCM tag to make, or of the
	// random bytes wanted. For ML-DSA it is zero or [Deterministic].
	Size int

	// Input is the digest, block, message or ciphertext, or the peer's DH value or ECDH point.
	Input []byte
	// Extra is OAEP's label, GCM's additional data or ML-DSA's context. For PadTLS it is the
	// two-byte version the secret must start with, then optionally a second.
	Extra []byte
	IV    []byte
	// Secret is the key of a cipher or MAC, when the caller supplies it.
	Secret []byte
	// Tag is the signature or GCM tag to check. ECDSA and DSA signatures are
	// r and then s, each as wide as the group's order.
	Tag []byte
}

// A Result is what a request produced.
type Result struct {
	Output []byte
	Tag    []byte // from GCM encryption
}

func nameOf(kind string, i uint8, names ...string) string {
	if int(i) < len(names) && names[i] != "" {
		return names[i]
	}
	return fmt.Sprintf("%s %d", kind, i)
}
