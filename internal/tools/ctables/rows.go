package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

// tables is what the templates are given.
type tables struct {
	Enums                        map[string]enum
	Algorithms, KeyTypes, Hashes []row
	// Lists has the constants of the digests of fixed size, and of each mode's ciphers.
	Lists map[string][]string

	MaxKey, MaxBlock, MaxDigest, MaxCurveBits           int
	MaxGCM, MaxRandom, SaltAuto                         int
	MaxSignature, MaxMessage, Mu, MuSize, Deterministic int
	curves                                              []string
}

// A row is one element of a C array of structs.
type row struct {
	Index  string
	fields []string
}

// set leaves out a field that is zero.
func (r *row) set(field string, value any) {
	if text := fmt.Sprint(value); text != "" && text != "0" && text != "false" {
		r.fields = append(r.fields, "."+field+" = "+text)
	}
}

// Fields returns the struct's initialisers, a few to a line.
func (r row) Fields() string {
	var lines []string
	for fields := range slices.Chunk(r.fields, 4) {
		lines = append(lines, strings.Join(fields, ", ")+",")
	}
	return strings.Join(lines, "\n        ")
}

func newTables(enums map[string]enum) (*tables, error) {
	t := &tables{Enums: enums, Lists: map[string][]string{}, MaxGCM: op.MaxGCM, MaxRandom: op.MaxRandom, SaltAuto: op.SaltAuto,
		MaxMessage: op.MaxMessage, Mu: int(op.Mu), MuSize: op.MuSize, Deterministic: op.Deterministic}
	for _, a := range op.Algorithms() {
		if err := t.addAlgorithm(a, a.Info()); err != nil {
			return nil, err
		}
	}
	for _, kind := range op.KeyTypes() {
		if err := t.addKeyType(kind, kind.Info()); err != nil {
			return nil, err
		}
	}
	t.addHashes()
	return t, nil
}

func (t *tables) addAlgorithm(a op.Algorithm, info op.Info) error {
	r := row{Index: t.Enums["Algorithm"].name(int(a))}
	r.set("name", strconv.Quote(info.Name))
	r.set("class", t.Enums["Class"].name(int(info.Class)))
	r.set("mode", t.Enums["Mode"].name(int(info.Mode)))
	r.set("secret", t.Enums["KeyType"].name(int(info.Secret)))
	r.set("key_size", info.KeySize)
	r.set("iv_size", info.IVSize)
	r.set("block_size", info.BlockSize)
	if info.Hash != 0 {
		if !slices.Contains(hashes, info.Hash) {
			return fmt.Errorf("%s uses %s: add that to hashes in enums.go", info.Name, info.Hash)
		}
		r.set("hash", t.Enums["Hash"].name(int(info.Hash)))
		r.set("digest_size", info.Hash.Size())
	}
	r.set("legacy", info.Legacy)
	r.set("private_verb", t.Enums["Verb"].name(int(info.Private)))
	r.set("borrows", t.Enums["Algorithm"].name(int(info.Borrows)))
	r.set("signature_size", info.SignatureSize)
	r.set("max_context", info.MaxContext)
	r.set("takes_mu", info.TakesMu)
	t.MaxSignature = max(t.MaxSignature, info.SignatureSize)
	t.Algorithms = append(t.Algorithms, r)

	if mode := t.Enums["Mode"].name(int(info.Mode)); mode != "" {
		t.Lists[mode] = append(t.Lists[mode], r.Index)
	}
	if info.Class == op.ClassDigest && info.Hash != 0 {
		t.Lists["digests"] = append(t.Lists["digests"], r.Index)
	}
	t.MaxKey = max(t.MaxKey, info.KeySize)
	t.MaxBlock = max(t.MaxBlock, info.BlockSize, info.IVSize)
	return nil
}

func (t *tables) addKeyType(kind op.KeyType, info op.KeyTypeInfo) error {
	r := row{Index: t.Enums["KeyType"].name(int(kind))}
	r.set("name", strconv.Quote(info.Name))
	r.set("algorithm", t.Enums["Algorithm"].name(int(info.Algorithm)))
	r.set("min_bits", info.MinBits)
	r.set("max_bits", info.MaxBits)
	r.set("step_bits", info.StepBits)
	r.set("default_bits", info.DefaultBits)
	r.set("legacy", info.Legacy)
	r.set("legacy_below", info.LegacyBelow)
	if info.Curve != nil {
		oid, err := curveOID(info.Curve)
		if err != nil {
			return fmt.Errorf("%s: %w", info.Name, err)
		}
		r.set("curve_bits", info.Curve.Params().BitSize)
		r.set("curve", cBytes(oid))
		t.MaxCurveBits = max(t.MaxCurveBits, info.Curve.Params().BitSize)
		t.curves = append(t.curves, info.Name)
	}
	if kind.Seeded() {
		oid, err := x509.ParseOID(info.OID)
		if err != nil {
			return fmt.Errorf("%s: %w", info.Name, err)
		}
		content, _ := oid.MarshalBinary() // it never fails
		r.set("seed_size", info.SeedSize)
		r.set("oid", cBytes(append([]byte{asn1.TagOID, byte(len(content))}, content...)))
	}
	t.KeyTypes = append(t.KeyTypes, r)
	return nil
}

// cBytes spells a struct p11a_bytes.
func cBytes(data []byte) string {
	var text strings.Builder
	for _, b := range data {
		fmt.Fprintf(&text, `\x%02x`, b)
	}
	return fmt.Sprintf(`{(const uint8_t *)"%s", %d}`, &text, len(data))
}

func (t *tables) addHashes() {
	for _, h := range hashes {
		r := row{Index: t.Enums["Hash"].name(int(h))}
		r.set("size", h.Size())
		for _, a := range op.Algorithms() {
			switch info := a.Info(); {
			case info.Hash == h && info.Class == op.ClassDigest:
				r.set("digest", t.Enums["Algorithm"].name(int(a)))
			case info.Hash == h && info.Secret == op.KeyHMAC:
				r.set("hmac", t.Enums["Algorithm"].name(int(a)))
			}
		}
		t.Hashes = append(t.Hashes, r)
		t.MaxDigest = max(t.MaxDigest, h.Size())
	}
}

// CurveNames words the curves for a message.
func (t *tables) CurveNames() string {
	last := len(t.curves) - 1
	return strings.Join(t.curves[:last], ", ") + " or " + t.curves[last]
}

// curveOID returns DER, which the standard library gives only inside a public key.
func curveOID(curve elliptic.Curve) ([]byte, error) {
	key, err := ecdsa.GenerateKey(curve, rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	var spki struct{ Algorithm pkix.AlgorithmIdentifier }
	_, err = asn1.Unmarshal(der, &spki)
	return spki.Algorithm.Parameters.FullBytes, err
}
