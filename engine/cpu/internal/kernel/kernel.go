// Package kernel is the contract between the cpu provider and each of its fast
// ways to do RSA private operations. Start at [Kernel].
package kernel

import "crypto/rsa"

// A Kernel does raw RSA private operations with one set of instructions. No
// branch or address in it depends on a secret. It is safe for concurrent use.
type Kernel interface {
	// Load copies a validated and precomputed key, or returns nil and false if it takes no such key.
	Load(key *rsa.PrivateKey) (Key, bool)
	// Batch is the number of operations that fill its vectors.
	Batch() int
	// Private performs up to Batch operations, whose keys may differ but are of
	// one size. It checks each result with the public exponent before writing it.
	// It may have other code for a lone operation. Any more cost what a full batch does.
	Private(ops []Op)
}

// A Key is a private key in the form of the Kernel that loaded it.
type Key interface {
	// Wipe erases the key, after which its operations fail. No batch may be using it.
	Wipe()
}

// An Op is one raw private operation. In and Out are big-endian, exactly as
// long as the modulus, and may be the same slice.
type Op struct {
	Key     Key
	In, Out []byte
	// OK reports that Out holds a checked result. Otherwise Out is untouched: the
	// input was not below the modulus, a length was wrong, or the check failed.
	OK bool
}
