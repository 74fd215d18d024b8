package provider

import (
	"bytes"
	"cmp"
	"crypto/rsa"
	"math/big"

	"github.com/p11accel/p11accel/engine/keyfile"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/seeded"
)

// A pairCheck is what differs between the kinds of key pair.
type pairCheck struct {
	measure  func(op.Key) (bits int, err error)
	complete func(*op.Key) error // works out a last public part that came empty; nil if it cannot be
	public   func(op.Key) error
	private  func(op.Key) error // that the halves belong together
}

var pairChecks = map[op.Algorithm]pairCheck{
	op.RSA:   {measureModulus, nil, checkPublicRSA, checkRSA},
	op.ECDSA: {measureFixed, completePoint, hasPublicKey, hasPrivateKey},
	op.DSA:   {measureModulus, completeDSA, checkDSA, hasPrivateKey},
	op.DH:    {measureModulus, nil, checkDH, checkDH},
}

// pairCheckFor reports false for a type that has no checks.
func pairCheckFor(t op.KeyType) (pairCheck, bool) {
	if t.Seeded() {
		return pairCheck{measureFixed, seeded.Complete, hasPublicKey, seeded.Check}, true
	}
	c, known := pairChecks[t.Algorithm()]
	return c, known
}

// CheckKey validates a key from outside, and returns a copy with its size
// worked out. op.ErrUnsupported declines a sound key that the daemon does not take.
func CheckKey(k op.Key, legacy bool) (op.Key, error) {
	if k.Type == op.KeyDH && len(k.Private) == 0 { // it has no public operation
		return op.Key{}, errDHParts
	}
	checked, err := CheckParsed(k, legacy)
	if err == nil && len(checked.Private) > 0 && !checked.Type.Secret() {
		c, _ := pairCheckFor(checked.Type)
		if err = c.private(checked); err != nil {
			checked.Wipe()
			return op.Key{}, err
		}
	}
	return checked, err
}

// CheckParsed is [CheckKey] for a key from package keyfile, which has seen that
// its halves belong together. Doing that again in constant time costs twenty times the rest.
func CheckParsed(k op.Key, legacy bool) (op.Key, error) {
	checked := op.Key{Type: k.Type}
	for _, part := range k.Public {
		if !k.Type.Seeded() {
			part = trimZeros(part)
		}
		checked.Public = append(checked.Public, bytes.Clone(part))
	}
	for _, part := range k.Private {
		checked.Private = append(checked.Private, bytes.Clone(part))
	}
	check := checkPair
	if k.Type.Secret() {
		check = checkSecret
	}
	if err := check(&checked, legacy); err != nil {
		checked.Wipe()
		return op.Key{}, err
	}
	return checked, nil
}

func checkSecret(k *op.Key, legacy bool) error {
	if len(k.Public) != 0 || len(k.Private) != 1 {
		return op.ErrInvalid.Errorf("a %s key has one part, which is private", k.Type)
	}
	k.Bits = 8 * len(k.Private[0])
	return CheckSpec(KeySpec{Type: k.Type, Bits: k.Bits}, legacy)
}

func checkPair(k *op.Key, legacy bool) (err error) {
	c, known := pairCheckFor(k.Type)
	if !known {
		return op.ErrUnsupported.Errorf("%s is unknown to this daemon", k.Type)
	}
	if len(k.Public) == 0 {
		return op.ErrInvalid.Errorf("the %s key has no public parts", k.Type)
	}
	if k.Bits, err = c.measure(*k); err != nil {
		return err
	}
	if err := CheckOffered(*k, legacy); err != nil {
		return err
	}
	if last := len(k.Public) - 1; c.complete != nil && len(k.Private) == 1 && len(k.Public[last]) == 0 {
		if err := c.complete(k); err != nil {
			return err
		}
	}
	return c.public(*k)
}

// CheckSpec validates the type and size of a key to generate.
func CheckSpec(spec KeySpec, legacy bool) error {
	if spec.Type.Secret() {
		if spec.Bits%8 != 0 {
			return op.ErrInvalid.Errorf("a secret key has whole bytes, and %d bits are not", spec.Bits)
		}
		if err := CheckSecretSize(spec.Type, spec.Bits/8); err != nil {
			return err
		}
	}
	return CheckOffered(op.Key{Type: spec.Type, Bits: spec.Bits}, legacy)
}

// CheckSecretSize validates the length, in bytes, of a secret key.
func CheckSecretSize(t op.KeyType, size int) error {
	if !t.Takes(8 * size) {
		return op.ErrInvalid.Errorf("wrong key length for %s: it takes %s bytes, not %d", t, t.SecretSizes(), size)
	}
	return nil
}

// CheckOffered declines a key whose type or size the daemon does not offer.
func CheckOffered(k op.Key, legacy bool) error {
	switch info := k.Type.Info(); {
	case info.Name == "":
		return op.ErrUnsupported.Errorf("%s is unknown to this daemon", k.Type)
	case !k.Type.Secret() && !k.Type.Takes(k.Bits):
		return op.ErrUnsupported.Errorf("%s is not offered: keys have %d to %d bits", k, cmp.Or(info.LegacyBelow, info.MinBits), info.MaxBits)
	case !legacy && k.Bits < info.LegacyBelow:
		return op.ErrUnsupported.Errorf("%s is offered only with `legacy: true`", k)
	case !legacy && info.Legacy:
		return op.ErrUnsupported.Errorf("%s keys are offered only with `legacy: true`", k.Type)
	}
	return nil
}

func trimZeros(number []byte) []byte { return bytes.TrimLeft(number, "\x00") }

func measureFixed(k op.Key) (int, error) { return k.Type.Info().MaxBits, nil }

func measureModulus(k op.Key) (int, error) {
	for _, parts := range [][][]byte{k.Public, k.Private} {
		for _, part := range parts {
			if len(part) > len(k.Public[0])+1 {
				return 0, op.ErrInvalid.Errorf("invalid %s key: one of its parts is longer than its modulus", k.Type)
			}
		}
	}
	return new(big.Int).SetBytes(k.Public[0]).BitLen(), nil
}

func hasPublicKey(k op.Key) error {
	_, err := k.PublicKey()
	return err
}

func hasPrivateKey(k op.Key) error {
	_, err := k.PrivateKey()
	return err
}

func checkPublicRSA(k op.Key) error {
	if rule, restricted := k.PSS(); restricted {
		if err := keyfile.CheckPSSRule(rule, k.Bits); err != nil {
			return err
		}
	}
	return hasPublicKey(k)
}

func checkRSA(k op.Key) error {
	private, err := k.PrivateKey()
	if err == nil && !consistentRSA(private.(*rsa.PrivateKey)) {
		return op.ErrInvalid.Errorf("invalid RSA key: its primes and exponents do not belong to its modulus; check it with `openssl pkey -check`")
	}
	return err
}

func checkDSA(k op.Key) error {
	if err := hasPublicKey(k); err != nil {
		return err
	}
	return checkGroup(k)
}

var errDHParts = op.ErrInvalid.Errorf("a DH key has the public parts p and g, and the private part x")

func checkDH(k op.Key) error {
	if len(k.Public) != 2 || len(k.Private) > 1 {
		return errDHParts
	}
	return checkGroup(k)
}

// checkGroup catches what would make arithmetic meaningless. It does not test for primes.
func checkGroup(k op.Key) error {
	p := new(big.Int).SetBytes(k.Public[0])
	ok := p.Bit(0) == 1
	for _, part := range k.Public[1:] {
		n := new(big.Int).SetBytes(part)
		ok = ok && n.BitLen() > 1 && n.Cmp(p) < 0
	}
	if !ok {
		return op.ErrInvalid.Errorf("invalid %s key: p must be odd, and its other parts between 2 and p", k.Type)
	}
	return nil
}

// consistentRSA uses crypto/rsa's constant-time check, unless that refuses the key, as it does one with more primes.
func consistentRSA(k *rsa.PrivateKey) bool {
	return len(k.Primes) == 2 && k.Validate() == nil || keyfile.ConsistentRSAVarTime(k.N, big.NewInt(int64(k.E)), k.D, k.Primes)
}
