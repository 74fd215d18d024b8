package keyfile

import (
	"crypto"
	"crypto/pbkdf2"
	"slices"

	// These register the hashes below.
	_ "crypto/md5"
	_ "crypto/sha1"
	_ "crypto/sha256"
	_ "crypto/sha3"
	_ "crypto/sha512"

	"golang.org/x/crypto/scrypt"
)

// hashes has each hash under its own identifier and under its HMAC's.
var hashes = map[string]crypto.Hash{
	"1.2.840.113549.2.5": crypto.MD5, "1.2.840.113549.2.6": crypto.MD5,
	"1.3.14.3.2.26": crypto.SHA1, "1.2.840.113549.2.7": crypto.SHA1,
	"2.16.840.1.101.3.4.2.4": crypto.SHA224, "1.2.840.113549.2.8": crypto.SHA224,
	"2.16.840.1.101.3.4.2.1": crypto.SHA256, "1.2.840.113549.2.9": crypto.SHA256,
	"2.16.840.1.101.3.4.2.2": crypto.SHA384, "1.2.840.113549.2.10": crypto.SHA384,
	"2.16.840.1.101.3.4.2.3": crypto.SHA512, "1.2.840.113549.2.11": crypto.SHA512,
	"2.16.840.1.101.3.4.2.5": crypto.SHA512_224, "1.2.840.113549.2.12": crypto.SHA512_224,
	"2.16.840.1.101.3.4.2.6": crypto.SHA512_256, "1.2.840.113549.2.13": crypto.SHA512_256,
	"2.16.840.1.101.3.4.2.8": crypto.SHA3_256, "2.16.840.1.101.3.4.2.14": crypto.SHA3_256,
	"2.16.840.1.101.3.4.2.9": crypto.SHA3_384, "2.16.840.1.101.3.4.2.15": crypto.SHA3_384,
	"2.16.840.1.101.3.4.2.10": crypto.SHA3_512, "2.16.840.1.101.3.4.2.16": crypto.SHA3_512,
}

const (
	oidPBKDF2 = "1.2.840.113549.1.5.12"
	oidScrypt = "1.3.6.1.4.1.11591.4.11"
)

// A derivation makes a key from a passphrase.
type derivation struct {
	lock
	size   int // of the key, if the file says
	derive func(secret []byte, size int) ([]byte, error)
}

// parseDerivation reads the identifier and parameters of PBKDF2 (RFC 8018) or scrypt (RFC 7914).
func parseDerivation(algorithm element) (derivation, error) {
	parameters := algorithm.at(1)
	salt := parameters.at(0).octets()
	switch oid := algorithm.at(0).oid(); oid {
	case oidPBKDF2:
		rounds, hash, last := parameters.at(1).number(), crypto.SHA1, parameters.at(2)
		if last.tag == tagInteger {
			last = parameters.at(3)
		}
		if last.tag != 0 {
			if hash = hashes[last.at(0).oid()]; hash == 0 {
				return derivation{}, unknownScheme(last.at(0).oid())
			}
		}
		if rounds < 1 {
			return derivation{}, errDamaged
		}
		return derivation{lock{rounds: rounds}, parameters.at(2).number(), func(secret []byte, size int) ([]byte, error) {
			return pbkdf2.Key(hash.New, string(secret), salt, rounds, size)
		}}, nil
	case oidScrypt:
		n, r, p := parameters.at(1).number(), parameters.at(2).number(), parameters.at(3).number()
		if n < 2 || n&(n-1) != 0 || r < 1 || p < 1 {
			return derivation{}, errDamaged
		}
		if max(n, p) > maxMemory/128/r {
			return derivation{}, errCostly
		}
		// Each of its blocks is also hashed with the whole salt.
		return derivation{lock{rounds: (n + 8 + len(salt)/16) * r * p}, parameters.at(4).number(), func(secret []byte, size int) ([]byte, error) {
			return scrypt.Key(secret, salt, n, r, p, size)
		}}, nil
	default:
		return derivation{}, unknownScheme(oid)
	}
}

// rehash hashes its parts, and then the result, this many times in all. It is all of PBKDF1.
func rehash(hash crypto.Hash, rounds int, parts ...[]byte) []byte {
	h := hash.New()
	for _, part := range parts {
		h.Write(part)
	}
	sum := h.Sum(nil)
	for range rounds - 1 {
		h.Reset()
		h.Write(sum)
		sum = h.Sum(sum[:0])
	}
	return sum
}

// What a key from derivePKCS12 is for.
const (
	forKey byte = 1 + iota
	forIV
	forMAC
)

// derivePKCS12 is appendix B of RFC 7292.
func derivePKCS12(hash crypto.Hash, wide, salt []byte, rounds int, purpose byte, size int) []byte {
	block := hash.New().BlockSize()
	input := make([]byte, 0, len(salt)+len(wide)+2*block)
	for _, part := range [][]byte{salt, wide} {
		for i := range (len(part) + block - 1) / block * block {
			input = append(input, part[i%len(part)])
		}
	}
	defer clear(input)
	key := make([]byte, 0, size+hash.Size())
	for len(key) < size {
		sum := rehash(hash, rounds, slices.Repeat([]byte{purpose}, block), input)
		key = append(key, sum...)
		for number := range slices.Chunk(input, block) {
			carry := 1
			for i := block - 1; i >= 0; i-- {
				carry += int(number[i]) + int(sum[i%len(sum)])
				number[i], carry = byte(carry), carry>>8
			}
		}
		clear(sum)
	}
	clear(key[size:])
	return key[:size]
}
