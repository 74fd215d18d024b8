package audit

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A Kind is an algorithm at one key size: a device may take one key size
// and leave the next to software.
type Kind provider.Workload

const publicSuffix = "-public"

// pairPrefix starts the name of work with a key pair, as `openssl speed` spells it.
func pairPrefix(a op.Algorithm) (prefix string, isPair bool) {
	switch a {
	case op.DH:
		return "ffdh", true
	case op.ECDSA:
		return "ecdsap", true
	case op.ECDH:
		return "ecdhp", true
	}
	if hasOneSize(a) {
		return strings.ToLower(strings.ReplaceAll(a.String(), "-", "")), true
	}
	return strings.ToLower(a.String()), a.Info().Class == op.ClassPublicKey
}

// hasOneSize reports whether an algorithm's name says the size of its keys.
func hasOneSize(a op.Algorithm) bool { return a.Info().SignatureSize > 0 }

// familyNames stand for every algorithm that adds to one statistic.
var familyNames = map[string]op.Algorithm{"eddsa": op.Ed25519, "mldsa": op.MLDSA44, "ml-dsa": op.MLDSA44}

// otherUsualBits are sizes in common use besides a key type's default.
var otherUsualBits = map[op.KeyType][]int{op.KeyRSA: {1024, 3072, 4096}, op.KeyDSA: {1024}}

// usualBits are the sizes that a bare name such as "rsa" stands for.
func usualBits(a op.Algorithm) (sizes []int) {
	for _, t := range a.KeyTypes() {
		sizes = append(append(sizes, t.Info().DefaultBits), otherUsualBits[t]...)
	}
	slices.Sort(sizes)
	return sizes
}

// String returns a name such as rsa2048, rsa2048-public or aes-128-cbc.
func (k Kind) String() string {
	name, isPair := pairPrefix(k.Algorithm)
	if isPair && !hasOneSize(k.Algorithm) {
		name += strconv.Itoa(k.Bits)
	}
	if k.Public {
		name += publicSuffix
	}
	return name
}

// parseKinds reads a name that [Kind.String] gives. "rsa", "ecdsa", "ecdh", "dsa",
// "dh" and "mldsa" stand for their usual sizes, "aes" for each of its sizes and modes, and
// "all" for everything.
func parseKinds(name string) ([]Kind, error) {
	lower := strings.ToLower(name)
	var kinds []Kind
	for _, a := range op.Algorithms() {
		prefix, isPair := pairPrefix(a)
		switch {
		case lower == "all", lower == strings.ToLower(a.String()), lower == prefix && isPair, !isPair && lower == a.Info().Stat,
			familyNames[lower].Info().Stat == a.Info().Stat:
			if !isPair {
				kinds = append(kinds, Kind{Algorithm: a})
			}
			for _, bits := range usualBits(a) {
				kinds = append(kinds, Kind{Algorithm: a, Bits: bits})
			}
		case isPair && strings.HasPrefix(lower, prefix):
			size, public := strings.CutSuffix(lower[len(prefix):], publicSuffix)
			bits, _ := strconv.Atoi(size)
			if hasOneSize(a) {
				bits = usualBits(a)[0]
			}
			if k := (Kind{Algorithm: a, Bits: bits, Public: public}); k.valid() && k.String() == lower {
				return []Kind{k}, nil
			}
		}
	}
	if len(kinds) == 0 {
		return nil, op.ErrInvalid.Errorf("unknown algorithm %q: use a name such as rsa2048, rsa2048-public, ecdsap256, ecdhp256, ed25519, mldsa65, aes-128-cbc, sha256, hmac-sha256 or all", name)
	}
	return kinds, nil
}

func (k Kind) valid() bool {
	info := k.Algorithm.Info()
	switch {
	case k.Public && info.PublicStat == "":
		return false
	case info.Class == op.ClassPublicKey:
		t, ok := k.Algorithm.KeyType(k.Bits)
		return ok && t.Takes(k.Bits)
	}
	return info.Class != 0 && k.Bits == 0
}

// stat names the tally that the work is added to.
func (k Kind) stat() string { return provider.Workload(k).Stat() }

// KeySpec describes the key that the work needs. It is zero if there is none.
func (k Kind) KeySpec() provider.KeySpec {
	if t, ok := k.Algorithm.KeyType(k.Bits); ok {
		return provider.KeySpec{Type: t, Bits: k.Bits}
	}
	info := k.Algorithm.Info()
	switch {
	case info.Secret == 0:
		return provider.KeySpec{}
	case info.Class == op.ClassMAC:
		// Some tokens refuse an HMAC key shorter than its digest.
		return provider.KeySpec{Type: info.Secret, Bits: 8 * info.Hash.Size()}
	}
	return provider.KeySpec{Type: info.Secret, Bits: cmp.Or(8*info.KeySize, info.Secret.Info().DefaultBits)}
}

// sortKinds orders kinds as the algorithm table does, and drops repeats.
func sortKinds(kinds []Kind) []Kind {
	slices.SortFunc(kinds, func(a, b Kind) int { return provider.Workload(a).Compare(provider.Workload(b)) })
	return slices.Compact(kinds)
}
