package keyfile

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/p11accel/p11accel/engine/op"
)

// Bounds on what is kept for one key, whatever a file or a token holds.
const (
	maxLeaves      = 4
	maxChain       = 10
	maxRivals      = 8 // certificates with an issuer's name whose signatures are tried
	maxCertificate = 64 << 10
)

// Certificates are DER certificates, in any order unless a function says otherwise.
type Certificates [][]byte

// ErrOtherKey is the error of [Certificates.For].
var ErrOtherKey = invalid("the certificate is for another key")

// For keeps the certificates that concern the key k, which needs only its public parts.
// First comes the chain that is preferred now, in order from the leaf up, and then any
// other certificates for k with their issuers. No certificates give none, and no error.
func (c Certificates) For(k op.Key) (own Certificates, err error) {
	for _, der := range slices.Concat(c.Chains(k)...) {
		if !slices.ContainsFunc(own, func(kept []byte) bool { return bytes.Equal(kept, der) }) {
			own = append(own, der)
		}
	}
	if len(own) == 0 && len(c) > 0 {
		return nil, ErrOtherKey
	}
	return own, nil
}

// Chains has a chain for each certificate of one key: the leaf, then each issuer in turn as far as they are known.
type Chains []Certificates

// Chains returns the chains of the key k, with the one that is preferred now first.
// Keys are compared by value, since one public key has several encodings.
func (c Certificates) Chains(k op.Key) (chains Chains) {
	if len(c) == 0 {
		return nil
	}
	var all, leaves []certificate
	seen := map[string]bool{}
	for _, der := range c {
		if parsed, ok := parseCertificate(der); ok && len(parsed.der) <= maxCertificate && !seen[string(parsed.der)] {
			seen[string(parsed.der)] = true
			if all = append(all, parsed); parsed.certifies(k) {
				leaves = append(leaves, parsed)
			}
		}
	}
	now := time.Now()
	slices.SortStableFunc(leaves, func(a, b certificate) int { return prefer(a, b, now) })
	named := map[string][]certificate{}
	if len(all) > 1 {
		for _, one := range all {
			name := foldName(one.subject)
			named[name] = append(named[name], one)
		}
	}
	for _, leaf := range leaves[:min(len(leaves), maxLeaves)] {
		chains = append(chains, climb(leaf, named, now))
	}
	return chains
}

// At returns the chain that is preferred at a time, or nil if there is none.
func (c Chains) At(now time.Time) Certificates {
	if len(c) == 0 {
		return nil
	}
	return slices.MinFunc(c, func(a, b Certificates) int {
		leafA, _ := parseCertificate(a[0])
		leafB, _ := parseCertificate(b[0])
		return prefer(leafA, leafB, now)
	})
}

// prefer orders certificates: the valid ones, longest-lived first; those yet to come, soonest first; the expired, latest first.
func prefer(a, b certificate, now time.Time) int {
	fromA, untilA := a.period()
	fromB, untilB := b.period()
	order := cmp.Compare(a.standing(now), b.standing(now))
	if order == 0 && a.standing(now) == toCome {
		order = fromA.Compare(fromB)
	}
	return cmp.Or(order, untilB.Compare(untilA))
}

const (
	valid = iota
	toCome
	expired
)

func (c certificate) standing(now time.Time) int {
	switch from, until := c.period(); {
	case now.After(until):
		return expired
	case now.Before(from):
		return toCome
	}
	return valid
}

// climb follows issuers up from a leaf, until one signs itself or is missing.
func climb(c certificate, named map[string][]certificate, now time.Time) Certificates {
	chain, keys := Certificates{c.der}, map[string]bool{}
	for len(chain) < maxChain {
		// No key comes twice, which ends the chain at a root and keeps it out of a circle of cross-signatures.
		keys[string(c.publicKey.whole)] = true
		rivals := slices.DeleteFunc(slices.Clone(named[foldName(c.issuer)]), func(issuer certificate) bool {
			return keys[string(issuer.publicKey.whole)] || !c.mayBeSignedBy(issuer)
		})
		if len(rivals) == 0 || foldName(c.issuer) == foldName(c.subject) && c.provenSignedBy(c) {
			break
		}
		// Among valid issuers the file's order decides, since it is the operator's choice of path.
		slices.SortStableFunc(rivals, func(a, b certificate) int { return cmp.Compare(a.standing(now), b.standing(now)) })
		chosen := 0
		if len(rivals) > 1 {
			chosen = max(0, slices.IndexFunc(rivals[:min(len(rivals), maxRivals)], c.provenSignedBy))
		}
		c = rivals[chosen]
		chain = append(chain, c.der)
	}
	return chain
}
