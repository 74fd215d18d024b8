package keyfile

import (
	"cmp"
	"crypto/hmac"
	"errors"

	"github.com/p11accel/p11accel/engine/op"
)

// PKCS#12 (RFC 7292) is read here and not by a library, so that its keys and
// certificates get the same lenient readers as any other, and its cost a bound.

const (
	oidData          = "1.2.840.113549.1.7.1"
	oidSignedData    = "1.2.840.113549.1.7.2"
	oidEncryptedData = "1.2.840.113549.1.7.6"
	oidPBMAC1        = "1.2.840.113549.1.5.14"

	oidKeyBag         = "1.2.840.113549.1.12.10.1.1"
	oidShroudedKeyBag = "1.2.840.113549.1.12.10.1.2"
	oidCertificateBag = "1.2.840.113549.1.12.10.1.3"
	oidNestedBag      = "1.2.840.113549.1.12.10.1.6"
	oidX509           = "1.2.840.113549.1.9.22.1"
)

// maxKeyBags bounds the search for a second key: NSS writes the same one once for each of its certificates.
const maxKeyBags = 8

const convertPKCS12 = "openssl pkcs12 -legacy -in FILE -out NEW"

func isPKCS12(e element) bool {
	return e.tag == tagSequence && e.at(0).number() == 3 && e.at(1, 0).tag == tagOID
}

// A bundle is the contents of a PKCS#12 file.
type bundle struct {
	keyBags      []element
	certificates Certificates
	flaw         error    // a certificate that cannot be read
	buffers      [][]byte // that keyBags point into
}

func (b *bundle) wipe() { wipeAll(b.buffers) }

// open returns the bags in a copy of a SafeContents, which the bundle takes over.
func (b *bundle) open(contents []byte) element {
	b.buffers = append(b.buffers, contents)
	return first(contents)
}

// readBundle fills in b, which the caller wipes whatever happens.
func (u *unlocker) readBundle(b *bundle, pfx element) (err error) {
	defer func() { err = advise(err, convertPKCS12) }()
	if pfx.at(1, 0).oid() != oidData {
		return op.ErrUnsupported.Errorf("this PKCS#12 bundle is protected by a public key: export it again with a passphrase")
	}
	safes := b.open(pfx.at(1, 1, 0).octets())
	if mac := pfx.at(2); mac.tag != 0 {
		if err := u.authenticate(mac, b.buffers[0]); err != nil {
			return err
		}
	}
	if len(safes.children()) == 0 {
		return errDamaged
	}
	for _, safe := range safes.children() {
		var contents []byte
		switch inner := safe.at(1, 0); safe.at(0).oid() {
		case oidData:
			contents = inner.octets()
		case oidEncryptedData:
			s, err := parseScheme(inner.at(1, 1))
			if err != nil {
				return err
			}
			if contents, err = u.decrypt(s, inner.at(1, 2).octets()); err != nil {
				return err
			}
		default:
			continue
		}
		b.sort(b.open(contents), 0)
	}
	return nil
}

func (b *bundle) sort(bags element, depth int) {
	for _, bag := range bags.children() {
		switch kind, value := bag.at(0).oid(), bag.at(1, 0); {
		case kind == oidKeyBag, kind == oidShroudedKeyBag:
			b.keyBags = append(b.keyBags, value)
		case kind == oidNestedBag && depth < maxDepth:
			b.sort(value, depth+1)
		case kind == oidCertificateBag && value.at(0).oid() == oidX509:
			if c, ok := parseCertificate(value.at(1, 0).octets()); ok {
				b.certificates = append(b.certificates, c.der)
			} else {
				b.flaw = damagedCertificate(len(b.certificates))
			}
		}
	}
}

// authenticate checks a bundle's MacData.
func (u *unlocker) authenticate(mac element, signed []byte) error {
	algorithm, salt, rounds := mac.at(0, 0), mac.at(1).octets(), max(mac.at(2).number(), 1)
	oid := algorithm.at(0).oid()
	d := derivation{lock: lock{rounds, true}, derive: func(secret []byte, size int) ([]byte, error) {
		return derivePKCS12(hashes[oid], secret, salt, rounds, forMAC, size), nil
	}}
	if oid == oidPBMAC1 { // RFC 9579
		var err error
		if d, err = parseDerivation(algorithm.at(1, 0)); err != nil {
			return err
		}
		if oid = algorithm.at(1, 1, 0).oid(); d.size < 1 || d.size > 64 {
			return errDamaged
		}
	}
	hash := hashes[oid]
	if hash == 0 {
		return unknownScheme(oid)
	}
	return u.try(d.lock, func(secret []byte) error {
		key, err := d.derive(secret, cmp.Or(d.size, hash.Size()))
		if err != nil {
			return err
		}
		defer clear(key)
		h := hmac.New(hash.New, key)
		if h.Write(signed); !hmac.Equal(h.Sum(nil), mac.at(0, 1).octets()) {
			return errWrongPassphrase
		}
		return nil
	})
}

// bundledKey returns a bundle's one key.
func (u *unlocker) bundledKey(b *bundle) (key op.Key, err error) {
	several := invalid("this PKCS#12 bundle holds more than one private key: write them out with `%s`, and give each its own file", convertPKCS12)
	if len(b.keyBags) == 0 {
		return key, invalid("this PKCS#12 bundle holds no private key: export it again with the key included")
	} else if len(b.keyBags) > maxKeyBags {
		return key, several
	}
	for _, bag := range b.keyBags {
		var next op.Key
		if isEncryptedPKCS8(bag) {
			next, err = u.encryptedPKCS8(bag)
		} else if next, err = parseLenient(bag.whole); errors.Is(err, errUnrecognised) {
			err = errDamaged
		}
		if err == nil && key.Type != 0 && !key.SamePublic(next) {
			err = several
		}
		if key.Wipe(); err != nil {
			next.Wipe()
			return op.Key{}, advise(err, convertPKCS12)
		}
		key = next
	}
	return key, nil
}
