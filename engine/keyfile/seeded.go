package keyfile

import (
	"bytes"
	"crypto/sha3"
	"crypto/x509/pkix"
	"encoding/asn1"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/seeded"
)

// Ed25519 keys are as in RFC 8410, and ML-DSA keys as in RFC 9881.

func seededType(id pkix.AlgorithmIdentifier) (op.KeyType, bool) {
	for _, t := range op.KeyTypes() {
		if t.Seeded() && t.Info().OID == id.Algorithm.String() {
			return t, true
		}
	}
	return 0, false
}

func seededAlgorithm(t op.KeyType) (id pkix.AlgorithmIdentifier) {
	for arc := range strings.SplitSeq(t.Info().OID, ".") {
		n, _ := strconv.Atoi(arc) // the table has only numbers
		id.Algorithm = append(id.Algorithm, n)
	}
	return id
}

// seedHeader is the DER that comes before a lone seed.
func seedHeader(t op.KeyType) []byte {
	const contextZero = 0x80
	if t == op.KeyEd25519 {
		return []byte{asn1.TagOctetString, byte(t.Info().SeedSize)}
	}
	return []byte{contextZero, byte(t.Info().SeedSize)}
}

// fromSeeded reads what PKCS#8 holds of such a key.
func fromSeeded(t op.KeyType, der []byte) (op.Key, error) {
	size := t.Info().SeedSize
	if len(der) == size { // OpenSSL's bare-seed
		return seeded.FromSeed(t, der)
	}
	if seed, ok := bytes.CutPrefix(der, seedHeader(t)); ok && len(seed) == size {
		return seeded.FromSeed(t, seed)
	}
	if t == op.KeyEd25519 {
		return op.Key{}, damagedSeeded(t)
	}
	if both, ok := decode[struct{ Seed, Expanded []byte }](der); ok {
		defer clear(both.Seed)
		defer clear(both.Expanded)
		return fromBoth(t, both.Seed, both.Expanded)
	}
	if len(der) > t.Info().MinBits/8 { // every expanded form is longer than the public key
		return op.Key{}, op.ErrUnsupported.Errorf("the file holds only the expanded form of the %s key, and p11accel needs its seed, which cannot be worked out from that. "+
			"Convert the file that the key was first written to with `openssl pkey -provparam ml-dsa.output_formats=seed-only -in FIRST -out NEW`, or make a new key with `p11accel key generate`", t)
	}
	return op.Key{}, damagedSeeded(t)
}

// fromBoth keeps the seed, if the expanded key has the hash of the public key that the seed gives.
func fromBoth(t op.KeyType, seed, expanded []byte) (op.Key, error) {
	const hashAt = 64 // after rho and K
	k, err := seeded.FromSeed(t, seed)
	if err != nil || len(expanded) < hashAt || !bytes.HasPrefix(expanded[hashAt:], sha3.SumSHAKE256(k.Public[0], 64)) {
		k.Wipe()
		return op.Key{}, damagedSeeded(t)
	}
	return k, nil
}

func damagedSeeded(t op.KeyType) error {
	return invalid("the %s key is damaged: its parts have the wrong lengths or do not belong together; copy it again from its source", t)
}

func marshalSeeded(k op.Key) ([]byte, error) {
	if len(k.Private) != 1 || len(k.Private[0]) != k.Type.Info().SeedSize {
		return nil, incomplete(k)
	}
	info := privateKeyInfo{Algorithm: seededAlgorithm(k.Type), Key: append(seedHeader(k.Type), k.Private[0]...)}
	defer clear(info.Key)
	return asn1.Marshal(info)
}
