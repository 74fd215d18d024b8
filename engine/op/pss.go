package op

import (
	"cmp"
	"crypto"
	"encoding/binary"
	"fmt"
	"slices"
)

// A PSSRule restricts an RSA key to PSS signatures, as RFC 4055's
// id-RSASSA-PSS does. The zero rule allows any of them.
//
// It is kept as the key's third public part, so whatever copies, sends or compares a key does so with its rule.
type PSSRule struct {
	Hash    crypto.Hash `json:"hash"`
	MGFHash crypto.Hash `json:"mgf_hash"`
	MinSalt uint16      `json:"min_salt"`
}

const pssRuleSize = 5

// PSS returns the rule of an RSA key that is restricted to PSS.
func (k Key) PSS() (rule PSSRule, restricted bool) {
	if k.Type != KeyRSA || len(k.Public) != 3 {
		return PSSRule{}, false
	}
	part := k.Public[2]
	if len(part) != pssRuleSize || Padding(part[0]) != PadPSS {
		return PSSRule{}, false // and the key has too many parts to be used at all
	}
	return PSSRule{crypto.Hash(part[1]), crypto.Hash(part[2]), binary.BigEndian.Uint16(part[3:])}, true
}

// Rule is [Key.PSS] with nil for a key that has no rule.
func (k Key) Rule() *PSSRule {
	if rule, restricted := k.PSS(); restricted {
		return &rule
	}
	return nil
}

// Restricted returns an RSA key with this rule in place of any that it had. It shares k's other parts.
func (k Key) Restricted(rule PSSRule) Key {
	part := binary.BigEndian.AppendUint16([]byte{byte(PadPSS), byte(rule.Hash), byte(rule.MGFHash)}, rule.MinSalt)
	k.Public = append(slices.Clip(k.Unrestricted().Public), part)
	return k
}

// Unrestricted returns k without its [PSSRule], if it has one. It shares k's other parts.
func (k Key) Unrestricted() Key {
	if _, restricted := k.PSS(); restricted {
		k.Public = k.Public[:2:2]
	}
	return k
}

// Allows reports whether r makes or verifies a signature within the rule. It leaves [SaltAuto] for the caller to work out.
func (rule PSSRule) Allows(r *Request) bool {
	if r.Padding != PadPSS || r.Verb != Sign && r.Verb != Verify {
		return false
	}
	return rule.Hash == 0 ||
		r.Hash == rule.Hash && cmp.Or(r.MGFHash, r.Hash) == rule.MGFHash && (r.Size == SaltAuto || r.Size >= int(rule.MinSalt))
}

// Request returns the usual signature under the rule, less its Input.
func (rule PSSRule) Request() Request {
	r := Request{Algorithm: RSA, Verb: Sign, Padding: PadPSS, Hash: rule.Hash, MGFHash: rule.MGFHash, Size: int(rule.MinSalt)}
	if rule.Hash == 0 {
		r.Hash, r.MGFHash, r.Size = crypto.SHA256, crypto.SHA256, crypto.SHA256.Size()
	}
	return r
}

func (rule PSSRule) String() string {
	if rule.Hash == 0 {
		return "PSS signatures"
	}
	return fmt.Sprintf("PSS signatures with %s, MGF1 with %s and a salt of at least %d bytes", rule.Hash, rule.MGFHash, rule.MinSalt)
}
