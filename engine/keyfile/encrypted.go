package keyfile

import (
	"cmp"
	"crypto"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

// A scheme is a way to encrypt with a passphrase.
type scheme struct {
	lock
	cipher fileCipher
	derive func(secret []byte) (key, iv []byte, err error)
}

const oidPBES2 = "1.2.840.113549.1.5.13"

// oldSchemes are PBES1 (RFC 8018) and the schemes of PKCS#12 (RFC 7292).
var oldSchemes = map[string]struct {
	hash   crypto.Hash
	cipher string
	pkcs12 bool
}{
	"1.2.840.113549.1.5.3":    {crypto.MD5, "DES-CBC", false},
	"1.2.840.113549.1.5.6":    {crypto.MD5, "RC2-64-CBC", false},
	"1.2.840.113549.1.5.10":   {crypto.SHA1, "DES-CBC", false},
	"1.2.840.113549.1.5.11":   {crypto.SHA1, "RC2-64-CBC", false},
	"1.2.840.113549.1.12.1.1": {crypto.SHA1, "RC4", true},
	"1.2.840.113549.1.12.1.2": {crypto.SHA1, "RC4-40", true},
	"1.2.840.113549.1.12.1.3": {crypto.SHA1, "DES-EDE3-CBC", true},
	"1.2.840.113549.1.12.1.4": {crypto.SHA1, "DES-EDE-CBC", true},
	"1.2.840.113549.1.12.1.5": {crypto.SHA1, "RC2-CBC", true},
	"1.2.840.113549.1.12.1.6": {crypto.SHA1, "RC2-40-CBC", true},
}

// parseScheme reads an AlgorithmIdentifier.
func parseScheme(algorithm element) (scheme, error) {
	oid, parameters := algorithm.at(0).oid(), algorithm.at(1)
	if oid == oidPBES2 {
		return parsePBES2(parameters)
	}
	old, known := oldSchemes[oid]
	if !known {
		return scheme{}, unknownScheme(oid)
	}
	salt, rounds := parameters.at(0).octets(), parameters.at(1).number()
	if rounds < 1 {
		return scheme{}, errDamaged
	}
	c, _ := findCipher(old.cipher)
	return scheme{lock{rounds, old.pkcs12}, c, func(secret []byte) (key, iv []byte, err error) {
		if old.pkcs12 {
			return derivePKCS12(old.hash, secret, salt, rounds, forKey, c.keySize), derivePKCS12(old.hash, secret, salt, rounds, forIV, c.ivSize), nil
		}
		sum := rehash(old.hash, rounds, secret, salt)
		return sum[:8], sum[8:16], nil
	}}, nil
}

func parsePBES2(parameters element) (scheme, error) {
	d, err := parseDerivation(parameters.at(0))
	if err != nil {
		return scheme{}, err
	}
	oid, vector := parameters.at(1, 0).oid(), parameters.at(1, 1)
	c, known := findCipher(oid)
	if oid == oidRC2 { // its version is a code for the key's length
		c, known = findCipher(map[int]string{160: "RC2-40-CBC", 120: "RC2-64-CBC", 58: "RC2-CBC"}[vector.at(0).number()])
		vector = vector.at(1)
	}
	if !known {
		return scheme{}, unknownScheme(oid)
	}
	return scheme{d.lock, c, func(secret []byte) (key, iv []byte, err error) {
		key, err = d.derive(secret, c.keySize)
		return key, vector.octets(), err
	}}, nil
}

var cipherName = regexp.MustCompile(`^[A-Z][A-Z0-9-]{1,23}$`)

// parsePEMScheme reads the DEK-Info header of OpenSSL's traditional files.
func parsePEMScheme(header string) (scheme, error) {
	name, digits, _ := strings.Cut(strings.ToUpper(header), ",")
	iv, err := hex.DecodeString(strings.TrimSpace(digits))
	c, known := findCipher(name)
	switch {
	case !cipherName.MatchString(name):
		return scheme{}, errDamaged
	case !known:
		return scheme{}, unknownScheme(name)
	case err != nil || len(iv) < 8:
		return scheme{}, errDamaged
	}
	return scheme{cipher: c, derive: func(secret []byte) (_, _ []byte, _ error) {
		key := make([]byte, 32)
		sum := rehash(crypto.MD5, 1, secret, iv[:8])
		more := rehash(crypto.MD5, 1, sum, secret, iv[:8])
		copy(key[copy(key, sum):], more)
		wipeAll([][]byte{sum, more})
		clear(key[c.keySize:])
		return key[:c.keySize], iv, nil
	}}, nil
}

// decrypt returns the one SEQUENCE that data hides. Anything else means a wrong passphrase.
func (u *unlocker) decrypt(s scheme, data []byte) (plain []byte, err error) {
	err = u.try(s.lock, func(secret []byte) error {
		key, iv, err := s.derive(secret)
		if err != nil {
			return err
		}
		defer clear(key)
		if plain, err = s.cipher.decrypt(key, iv, data); err != nil {
			return err
		}
		if e := first(plain); e.tag != tagSequence || len(e.whole) != len(plain) || len(e.content) > 0 && e.children() == nil {
			clear(plain)
			return errWrongPassphrase
		}
		return nil
	})
	return plain, err
}

// isEncryptedPKCS8 reports whether e has the shape of an EncryptedPrivateKeyInfo.
func isEncryptedPKCS8(e element) bool {
	return e.tag == tagSequence && e.at(0, 0).tag == tagOID && e.at(1).tag&^constructed == tagOctets
}

func (u *unlocker) encryptedPKCS8(e element) (op.Key, error) {
	s, err := parseScheme(e.at(0))
	if err != nil {
		return op.Key{}, err
	}
	return u.decryptKey(s, e.at(1).octets())
}

func (u *unlocker) encryptedPEM(block *pem.Block) (op.Key, error) {
	s, err := parsePEMScheme(block.Headers["DEK-Info"])
	if err != nil {
		return op.Key{}, err
	}
	return u.decryptKey(s, block.Bytes)
}

func (u *unlocker) decryptKey(s scheme, data []byte) (op.Key, error) {
	plain, err := u.decrypt(s, data)
	if err != nil {
		return op.Key{}, err
	}
	defer clear(plain)
	key, err := parseLenient(plain)
	if errors.Is(err, errUnrecognised) {
		err = errDamaged
	}
	return key, err
}

// A schemeError is an encryption that is not read here. The command that mends it depends on the kind of file.
type schemeError string

func (e schemeError) Error() string { return string(e) }

const errCostly = schemeError("its encryption asks for more time or memory than one file is given")

var otherSchemes = map[string]string{
	"1.2.392.200011.61.1.1.1": "Camellia", "1.2.410.200046.1.1": "ARIA", "1.2.410.200004.1": "SEED", "1.2.156.10197.1.104": "SM4",
	"1.2.840.113533.7.66": "CAST5", "2.16.840.1.101.3.4.1": "AES in a mode other than CBC",
}

func unknownScheme(id string) error {
	if id == "" {
		return errDamaged
	}
	family := id[:max(0, strings.LastIndexByte(id, '.'))]
	return schemeError(fmt.Sprintf("it is encrypted with %s, which is not read", cmp.Or(otherSchemes[family], id)))
}

// advise adds to a schemeError the command that writes the file again in a form that is read.
func advise(err error, command string) error {
	if s, ok := errors.AsType[schemeError](err); ok {
		return op.ErrUnsupported.Errorf("%s: convert it with `%s`", s, command)
	}
	return err
}
