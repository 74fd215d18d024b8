package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

// anyCurve stands for the curve that the size selects, and gives the default size.
const anyCurve = op.KeyP256

// keyTypeAliases are the spellings that the table of key types lacks.
var keyTypeAliases = map[string]op.KeyType{
	"p": anyCurve, "ec": anyCurve, "ecp": anyCurve, "ecdsa": anyCurve, "ecdsap": anyCurve, "des3": op.KeyDES3,
}

var withoutSeparators = strings.NewReplacer("-", "", ":", "")

// parseKeyType reads rsa, rsa4096, RSA-4096, rsa:4096, rsa-pss, P-384, ecdsap384 and the like.
func parseKeyType(text string, bits int) (op.Key, error) {
	name := withoutSeparators.Replace(strings.ToLower(text))
	digits, forPSS := strings.CutPrefix(name, "rsapss")
	if forPSS {
		name = "rsa" + digits
	}
	t, size, ok := splitKeyType(name)
	if !ok {
		return op.Key{}, usageError("unknown key type %q: choose from %s", text, keyTypeNames(anyKeyType))
	}
	key := op.Key{Type: t, Bits: cmp.Or(bits, t.Info().DefaultBits)}
	if size != "" {
		key.Bits, _ = strconv.Atoi(size) // too many digits give a size that the daemon refuses
		if bits != 0 && bits != key.Bits {
			return op.Key{}, usageError("--type %s and --bits %d disagree", text, bits)
		}
	}
	if forPSS {
		key.Public = make([][]byte, t.Info().PublicParts)
		key = key.Restricted(op.PSSRule{})
	}
	if t == anyCurve {
		if key.Type, ok = op.ECDSA.KeyType(key.Bits); !ok {
			isCurve := func(t op.KeyType) bool { return t.Curve() != nil }
			return op.Key{}, usageError("there is no curve of %d bits: choose %s", key.Bits, keyTypeNames(isCurve))
		}
	}
	return key, nil
}

// splitKeyType finds the longest name that only digits follow, since some names end in one.
func splitKeyType(text string) (t op.KeyType, size string, ok bool) {
	for end := len(text); end >= len(strings.TrimRight(text, "0123456789")); end-- {
		name, size := text[:end], text[end:]
		if t, ok := keyTypeAliases[name]; ok {
			return t, size, true
		}
		switch t, ok := op.ParseKeyType(name); {
		case ok && t.Curve() == nil && !t.Seeded():
			return t, size, true
		case ok && size == "": // the name says its size
			return t, strconv.Itoa(t.Info().DefaultBits), true
		}
	}
	return 0, "", false
}

func anyKeyType(op.KeyType) bool { return true }

// keyTypeNames lists the wanted types for people, with the legacy ones last.
func keyTypeNames(wanted func(op.KeyType) bool) string {
	var names []string
	for _, legacy := range []bool{false, true} {
		for _, t := range op.KeyTypes() {
			if wanted(t) && t.Info().Legacy == legacy {
				names = append(names, withoutSeparators.Replace(strings.ToLower(t.String())))
				if t == op.KeyRSA {
					names = append(names, "rsa-pss")
				}
			}
		}
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

// defaultSizes words the default of each type that has a choice of sizes.
func defaultSizes() string {
	var sizes []string
	for _, t := range op.KeyTypes() {
		if info := t.Info(); t == anyCurve {
			sizes = append(sizes, fmt.Sprint(info.DefaultBits, " for ", info.Algorithm))
		} else if info.MinBits != info.MaxBits {
			sizes = append(sizes, fmt.Sprint(info.DefaultBits, " for ", t))
		}
	}
	return strings.Join(sizes, ", ")
}
