package keyfile

import (
	"bytes"
	"crypto/elliptic"
	"encoding/asn1"
	"errors"
	"math/big"

	"github.com/p11accel/p11accel/engine/op"
)

// One key has many encodings that OpenSSL takes. These turn them into the one that the strict readers do.

// parseLenient is parsePrivate for any of them.
func parseLenient(ber []byte) (op.Key, error) {
	key, err := parsePrivate(ber)
	e := first(ber)
	if err == nil || len(bytes.TrimSpace(ber[len(e.whole):])) > 0 {
		return key, err
	}
	der := e.der()
	defer clear(der)
	if again, errAgain := parsePrivate(der); !errors.Is(errAgain, errUnrecognised) {
		return again, errAgain
	}
	return key, err
}

// ParsePublic reads a SubjectPublicKeyInfo.
func ParsePublic(ber []byte) (op.Key, bool) {
	algorithm, bits := first(ber).at(0), first(ber).at(1)
	if bits.tag != tagBits || len(bits.content) < 2 {
		return op.Key{}, false
	}
	key := bytes.Clone(bits.content[1:])
	switch algorithm.at(0).oid() {
	case oidRSA.String(), oidRSAPSS.String(): // some encoders leave out the zero that keeps a number positive
		key = encode(numbers([][]byte{first(key).at(0).content, first(key).at(1).content}))
	case oidEC.String():
		if hybrid := key[0]&^1 == 6; hybrid {
			key[0] = 4
		}
	}
	return parsePublic(wrap(tagSequence, algorithm.der(), wrap(tagBits, []byte{0}, key)))
}

var curveNames = map[elliptic.Curve]asn1.ObjectIdentifier{
	elliptic.P256(): {1, 2, 840, 10045, 3, 1, 7}, elliptic.P384(): {1, 3, 132, 0, 34}, elliptic.P521(): {1, 3, 132, 0, 35},
}

// curveName returns the identifier of a curve that e spells out (SEC 1, appendix C.2), or nil.
func curveName(e element) []byte {
	const oidPrimeField = "1.2.840.10045.1.1"
	if e.tag != tagSequence || e.at(0).number() != 1 || e.at(1, 0).oid() != oidPrimeField {
		return nil
	}
	is := func(e element, n *big.Int) bool { return new(big.Int).SetBytes(e.content).Cmp(n) == 0 }
	for curve, name := range curveNames {
		c := curve.Params()
		size := (c.BitSize + 7) / 8
		x, y, odd := c.Gx.FillBytes(make([]byte, size)), c.Gy.FillBytes(make([]byte, size)), byte(c.Gy.Bit(0))
		base := string(e.at(3).content)
		if is(e.at(1, 1), c.P) && is(e.at(2, 0), new(big.Int).Sub(c.P, big.NewInt(3))) && is(e.at(2, 1), c.B) && is(e.at(4), c.N) &&
			(base == string([]byte{2 + odd})+string(x) || base == "\x04"+string(x)+string(y) || base == string([]byte{6 + odd})+string(x)+string(y)) {
			return encode(name)
		}
	}
	return nil
}
