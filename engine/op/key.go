package op

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// A Key is key material, as big-endian unsigned integers unless its type is [KeyType.Seeded].
// Printing one shows its type and size only.
type Key struct {
	Type    KeyType
	Bits    int // of the modulus, curve, public key or secret
	Public  [][]byte
	Private [][]byte // empty for a public key, and for a key that the caller only names
}

// Size returns the width in bytes of the key's modulus, field, public key or secret.
func (k Key) Size() int { return (k.Bits + 7) / 8 }

// PublicOnly returns k without its private parts.
func (k Key) PublicOnly() Key {
	k.Private = nil
	return k
}

// SamePublic reports whether two keys have one type, size and public value,
// whatever their numbers' leading zeros. A [PSSRule] is part of that value. It cannot tell two secret keys of one size apart.
func (k Key) SamePublic(other Key) bool {
	return k.Type == other.Type && k.Bits == other.Bits && slices.EqualFunc(k.Public, other.Public, func(a, b []byte) bool {
		if k.Type.Seeded() {
			return bytes.Equal(a, b)
		}
		return bytes.Equal(bytes.TrimLeft(a, "\x00"), bytes.TrimLeft(b, "\x00"))
	})
}

// Wipe overwrites the private parts.
func (k Key) Wipe() {
	for _, part := range k.Private {
		clear(part)
	}
}

func (k Key) String() string {
	if k.Type.Curve() != nil || k.Type.Seeded() || k.Type.Secret() && k.Bits == 0 {
		return k.Type.String()
	}
	if _, restricted := k.PSS(); restricted {
		return fmt.Sprintf("RSA-PSS-%d", k.Bits)
	}
	return fmt.Sprintf("%s-%d", k.Type, k.Bits)
}

// Format keeps private parts out of logs, whatever the verb.
func (k Key) Format(f fmt.State, _ rune) { fmt.Fprint(f, k.String()) }

// Uses is the set of things that a named key may do.
type Uses uint8

// The uses.
const (
	UseSign    Uses = 1 << iota // signatures and HMAC
	UseDecrypt                  // padded RSA decryption, DH, ECDH, and ciphers in both directions
	UseRaw                      // the RSA private operation on any block

	DefaultUses = UseSign | UseDecrypt
	AllUses     = DefaultUses | UseRaw
)

var useNames = [...]string{"sign", "decrypt", "raw"}

// ParseUses reads the names that [Uses.Names] gives.
func ParseUses(names []string) (Uses, error) {
	var uses Uses
next:
	for _, name := range names {
		for i, known := range useNames {
			if name == known {
				uses |= 1 << i
				continue next
			}
		}
		return 0, ErrInvalid.Errorf("unknown use %q: choose from %s", name, AllUses)
	}
	return uses, nil
}

// Names lists the uses as the configuration spells them.
func (u Uses) Names() []string {
	names := []string{}
	for i, name := range useNames {
		if u&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

func (u Uses) String() string { return strings.Join(u.Names(), ", ") }

// KeyInfo is what a caller may know about a named key.
type KeyInfo struct {
	Name string
	// ID tells this key from any other that has had the name. It is the
	// SHA-256 of SPKI, if there is one.
	ID          []byte
	Uses        Uses
	Key         Key    // public parts only
	SPKI        []byte // DER SubjectPublicKeyInfo; empty for DH and secret keys
	Certificate []byte // DER; empty if the key has none
	// Chain is Certificate and then each of its issuers that the daemon knows,
	// as crypto/tls wants them. A daemon from before chains knows none.
	Chain [][]byte
}
