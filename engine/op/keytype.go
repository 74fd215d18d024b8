package op

import (
	"crypto/elliptic"
	"fmt"
	"slices"
	"strings"
)

// A KeyType is one row of the key type table. It says what a key is, and so which parts it has.
type KeyType uint8

// The key types. The parts are listed as public; private.
const (
	KeyRSA  KeyType = iota + 1 // n, e, and perhaps a [PSSRule]; d, p, q, then any further primes
	KeyP256                    // uncompressed point; scalar
	KeyP384
	KeyP521
	KeyDSA // p, q, g, y; x
	KeyDH  // p, g; x
	KeyAES // nothing; the key's bytes, as for the next four
	KeyDES
	KeyDES3
	KeyRC4
	KeyHMAC
	KeyEd25519 // the public key's bytes; the seed, as for all below
	KeyMLDSA44
	KeyMLDSA65
	KeyMLDSA87
)

// KeyTypeInfo describes a key type. Sizes are in bits.
type KeyTypeInfo struct {
	Name      string
	Algorithm Algorithm // of a key pair; zero for a secret key
	Curve     elliptic.Curve
	// PublicParts and PrivateParts count a whole key's parts. RSA may have more primes.
	PublicParts, PrivateParts int
	// SeedSize, in bytes, is set for a pair that is worked out from a seed. Its parts are
	// strings of bytes, whose leading zeros count, and its size is that of its public part.
	SeedSize int
	OID      string // of such a pair, in key files and certificates

	// The daemon takes keys from MinBits to MaxBits, in steps of StepBits.
	MinBits, MaxBits, StepBits int
	DefaultBits                int  // of a generated key
	Legacy                     bool // offered only with `legacy: true`
	LegacyBelow                int  // so are keys smaller than this
}

var keyTypes = [...]KeyTypeInfo{
	KeyRSA: {Name: "RSA", Algorithm: RSA, PublicParts: 2, PrivateParts: 3,
		MinBits: 512, MaxBits: 16384, StepBits: 1, DefaultBits: 2048, LegacyBelow: 1024},
	KeyP256: curve(elliptic.P256()),
	KeyP384: curve(elliptic.P384()),
	KeyP521: curve(elliptic.P521()),
	KeyDSA: {Name: "DSA", Algorithm: DSA, PublicParts: 4, PrivateParts: 1,
		MinBits: 512, MaxBits: 10000, StepBits: 1, DefaultBits: 2048, Legacy: true},
	KeyDH: {Name: "DH", Algorithm: DH, PublicParts: 2, PrivateParts: 1,
		MinBits: 512, MaxBits: 10000, StepBits: 1, DefaultBits: 2048},
	KeyAES:  {Name: "AES", PrivateParts: 1, MinBits: 128, MaxBits: 256, StepBits: 64, DefaultBits: 256},
	KeyDES:  {Name: "DES", PrivateParts: 1, MinBits: 64, MaxBits: 64, StepBits: 8, DefaultBits: 64, Legacy: true},
	KeyDES3: {Name: "3DES", PrivateParts: 1, MinBits: 192, MaxBits: 192, StepBits: 8, DefaultBits: 192, Legacy: true},
	KeyRC4:  {Name: "RC4", PrivateParts: 1, MinBits: 8, MaxBits: 2048, StepBits: 8, DefaultBits: 128, Legacy: true},
	KeyHMAC: {Name: "HMAC", PrivateParts: 1, MaxBits: 32768, StepBits: 8, DefaultBits: 512},

	KeyEd25519: seeded(Ed25519, "1.3.101.112", 32),
	KeyMLDSA44: seeded(MLDSA44, "2.16.840.1.101.3.4.3.17", 1312),
	KeyMLDSA65: seeded(MLDSA65, "2.16.840.1.101.3.4.3.18", 1952),
	KeyMLDSA87: seeded(MLDSA87, "2.16.840.1.101.3.4.3.19", 2592),
}

func seeded(a Algorithm, oid string, publicSize int) KeyTypeInfo {
	bits := 8 * publicSize
	return KeyTypeInfo{Name: a.String(), Algorithm: a, PublicParts: 1, PrivateParts: 1, SeedSize: 32, OID: oid,
		MinBits: bits, MaxBits: bits, StepBits: 1, DefaultBits: bits}
}

func curve(c elliptic.Curve) KeyTypeInfo {
	bits := c.Params().BitSize
	return KeyTypeInfo{Name: c.Params().Name, Algorithm: ECDSA, Curve: c, PublicParts: 1, PrivateParts: 1,
		MinBits: bits, MaxBits: bits, StepBits: 1, DefaultBits: bits}
}

// KeyTypes returns every key type, in order.
func KeyTypes() []KeyType {
	all := make([]KeyType, len(keyTypes)-1)
	for i := range all {
		all[i] = KeyType(i + 1)
	}
	return all
}

// ParseKeyType finds a key type by its name, in any case, with or without its dash.
func ParseKeyType(name string) (KeyType, bool) {
	for _, t := range KeyTypes() {
		if known := t.row().Name; strings.EqualFold(name, known) || strings.EqualFold(name, strings.ReplaceAll(known, "-", "")) {
			return t, true
		}
	}
	return 0, false
}

// KeyTypes returns the types of key pair that a uses.
func (a Algorithm) KeyTypes() []KeyType {
	return slices.DeleteFunc(KeyTypes(), func(t KeyType) bool { return !a.Uses(t) })
}

// KeyType returns the type of key pair that a uses at this size. If a has
// only one type, that is returned whatever the size.
func (a Algorithm) KeyType(bits int) (KeyType, bool) {
	types := a.KeyTypes()
	for _, t := range types {
		if len(types) == 1 || t.Takes(bits) {
			return t, true
		}
	}
	return 0, false
}

func (t KeyType) row() *KeyTypeInfo {
	if int(t) >= len(keyTypes) {
		return &keyTypes[0]
	}
	return &keyTypes[t]
}

// Info returns t's row, or the zero KeyTypeInfo if there is no such type.
func (t KeyType) Info() KeyTypeInfo { return *t.row() }

func (t KeyType) String() string {
	if name := t.row().Name; name != "" {
		return name
	}
	return fmt.Sprintf("key type %d", uint8(t))
}

// Algorithm returns the algorithm of a key pair, or zero for a secret key.
func (t KeyType) Algorithm() Algorithm { return t.row().Algorithm }

// Curve returns the curve of an ECDSA key type, or nil.
func (t KeyType) Curve() elliptic.Curve { return t.row().Curve }

// Seeded reports whether a pair of this type is worked out from a seed.
func (t KeyType) Seeded() bool { return t.row().SeedSize > 0 }

// Secret reports whether t is a type of secret key. An unknown type is not.
func (t KeyType) Secret() bool { return t.row().Name != "" && t.row().Algorithm == 0 }

// Takes reports whether a key of this type can have that many bits.
func (t KeyType) Takes(bits int) bool {
	info := t.row()
	return info.Name != "" && bits >= info.MinBits && bits <= info.MaxBits && (bits-info.MinBits)%info.StepBits == 0
}

// SecretSizes words the lengths, in bytes, that a type of secret key takes.
func (t KeyType) SecretSizes() string {
	info := t.row()
	least, most, step := info.MinBits/8, info.MaxBits/8, info.StepBits/8
	switch {
	case least == most:
		return fmt.Sprint(least)
	case least == 0:
		return fmt.Sprint("at most ", most)
	case step <= 1:
		return fmt.Sprint(least, " to ", most)
	}
	var sizes []string
	for n := least; n < most; n += step {
		sizes = append(sizes, fmt.Sprint(n))
	}
	return fmt.Sprint(strings.Join(sizes, ", "), " or ", most)
}
