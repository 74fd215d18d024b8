package hsmtest

import (
	"errors"
	"os"
)

// A Product is a vendor's token whose rules a [Card] can follow. The rules, and
// their sources, are in the file of that name in the folder card.
type Product int

// The products, in the order of card/product.c.
const (
	// Metaslot is Solaris's, over an ncp: raw RSA but no PSS, no claim of
	// hardware, and software above 2048 bits and under 512 bytes. See also [PINUnset].
	Metaslot Product = iota + 1
	// CloudHSM is AWS's: no raw RSA, only private objects, only X9.31 to
	// generate RSA keys, and no use of a key that was not asked for.
	CloudHSM
	// YubiHSM has no raw RSA, ciphers or session keys, ids of two bytes and short
	// lists of attributes. It makes a key's public object itself.
	YubiHSM
	// CloudKMS is Google's: no login, no import and no session keys. It picks a
	// key's id, and gives it one algorithm. An RSA key from [Token.Import] signs
	// with PKCS#1 v1.5 and SHA-256. It reads its objects only when it starts.
	CloudKMS
)

// ActAs makes the card follow a product's rules, and rewrites its PIN file in
// that product's form. Call it before any process loads the card.
func (c *Card) ActAs(p Product) error {
	prefix := map[Product]string{CloudHSM: "user:", YubiHSM: "0001"}[p]
	err := errors.Join(c.Set("product", int(p)), os.WriteFile(c.PINFile, []byte(prefix+PIN+"\n"), 0o600))
	if p == Metaslot {
		err = errors.Join(err, c.Set(MaxRSABits, 2048), c.Set(MinBytes, 512))
	}
	return err
}
