package audit

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// A Kind is the work that one verdict covers: a device may take one key size
// and leave the next to software.
type Kind engine.Workload

const (
	publicSuffix = "-public"
	minBits      = 512
	maxBits      = 16384
)

// pairNames are the prefixes by which `openssl speed` knows key pairs.
var pairNames = map[op.Algorithm]string{op.RSA: "rsa", op.DSA: "dsa", op.DH: "ffdh", op.ECDSA: "ecdsap"}

var curves = map[int]op.KeyType{256: op.KeyP256, 384: op.KeyP384, 521: op.KeyP521}

// usualBits are the sizes that a bare name such as "rsa" stands for.
var usualBits = map[op.Algorithm][]int{
	op.RSA: {1024, 2048, 3072, 4096}, op.DSA: {1024, 2048}, op.DH: {2048}, op.ECDSA: {256, 384, 521},
}

// String returns a name such as rsa2048, rsa2048-public or aes-128-cbc.
func (k Kind) String() string {
	prefix, isPair := pairNames[k.Algorithm]
	switch {
	case !isPair:
		return strings.ToLower(k.Algorithm.String())
	case k.Public:
		return prefix + strconv.Itoa(k.Bits) + publicSuffix
	}
	return prefix + strconv.Itoa(k.Bits)
}

// parseKinds reads a name that [Kind.String] gives. "rsa", "ecdsa", "dsa" and
// "dh" stand for their usual sizes, "aes" for each of its sizes and modes, and
// "all" for everything.
func parseKinds(name string) ([]Kind, error) {
	lower := strings.ToLower(name)
	var kinds []Kind
	for _, a := range op.Algorithms() {
		prefix, isPair := pairNames[a]
		switch {
		case lower == "all", lower == strings.ToLower(a.String()), lower == prefix && isPair, !isPair && lower == a.Info().Stat:
			if !isPair {
				kinds = append(kinds, Kind{Algorithm: a})
			}
			for _, bits := range usualBits[a] {
				kinds = append(kinds, Kind{Algorithm: a, Bits: bits})
			}
		case isPair && strings.HasPrefix(lower, prefix):
			size, public := strings.CutSuffix(lower[len(prefix):], publicSuffix)
			bits, _ := strconv.Atoi(size)
			if k := (Kind{Algorithm: a, Bits: bits, Public: public}); k.valid() && k.String() == lower {
				return []Kind{k}, nil
			}
		}
	}
	if len(kinds) == 0 {
		return nil, op.ErrInvalid.Errorf("unknown algorithm %q: use a name such as rsa2048, rsa2048-public, ecdsap256, aes-128-cbc, sha256, hmac-sha256 or all", name)
	}
	return kinds, nil
}

func (k Kind) valid() bool {
	info := k.Algorithm.Info()
	switch {
	case k.Public && info.PublicStat == "":
		return false
	case k.Algorithm == op.ECDSA:
		return curves[k.Bits] != 0
	case info.Class == op.ClassPublicKey:
		return k.Bits >= minBits && k.Bits <= maxBits
	}
	return info.Class != 0 && k.Bits == 0
}

// stat names the tally that the work is added to.
func (k Kind) stat() string { return engine.Workload(k).Stat() }

// keySpec describes the key that the work needs. It is zero if there is none.
func (k Kind) keySpec() provider.KeySpec {
	switch k.Algorithm {
	case op.RSA:
		return provider.KeySpec{Type: op.KeyRSA, Bits: k.Bits}
	case op.DSA:
		return provider.KeySpec{Type: op.KeyDSA, Bits: k.Bits}
	case op.DH:
		return provider.KeySpec{Type: op.KeyDH, Bits: k.Bits}
	case op.ECDSA:
		return provider.KeySpec{Type: curves[k.Bits], Bits: k.Bits}
	}
	info := k.Algorithm.Info()
	switch {
	case info.Secret == 0:
		return provider.KeySpec{}
	case info.Class == op.ClassMAC:
		// Some tokens refuse an HMAC key shorter than its digest.
		return provider.KeySpec{Type: info.Secret, Bits: 8 * info.Hash.Size()}
	}
	return provider.KeySpec{Type: info.Secret, Bits: 8 * cmp.Or(info.KeySize, 16)}
}

// sortKinds orders kinds as the algorithm table does, and drops repeats.
func sortKinds(kinds []Kind) []Kind {
	slices.SortFunc(kinds, func(a, b Kind) int { return engine.Workload(a).Compare(engine.Workload(b)) })
	return slices.Compact(kinds)
}
