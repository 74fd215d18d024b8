package keyfile

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"
	"crypto/rc4"
	"slices"

	"golang.org/x/crypto/blowfish" //nolint:staticcheck // only to read old files
	"golang.org/x/crypto/cast5"    //nolint:staticcheck // likewise
)

// A fileCipher is a block cipher in CBC mode, or else RC4.
type fileCipher struct {
	name            string // in a PEM header
	oid             string // in PBES2
	keySize, ivSize int
	newBlock        func(key []byte) (cipher.Block, error)
}

const oidRC2 = "1.2.840.113549.3.2"

var fileCiphers = []fileCipher{
	{"AES-128-CBC", "2.16.840.1.101.3.4.1.2", 16, 16, aes.NewCipher},
	{"AES-192-CBC", "2.16.840.1.101.3.4.1.22", 24, 16, aes.NewCipher},
	{"AES-256-CBC", "2.16.840.1.101.3.4.1.42", 32, 16, aes.NewCipher},
	{"DES-CBC", "1.3.14.3.2.7", 8, 8, des.NewCipher},
	{"DES-EDE3-CBC", "1.2.840.113549.3.7", 24, 8, des.NewTripleDESCipher},
	{"DES-EDE-CBC", "-", 16, 8, newTwoKeyDES},
	{"RC2-CBC", oidRC2, 16, 8, newRC2},
	{"RC2-64-CBC", "-", 8, 8, newRC2},
	{"RC2-40-CBC", "-", 5, 8, newRC2},
	{"BF-CBC", "1.3.6.1.4.1.3029.1.2", 16, 8, func(key []byte) (cipher.Block, error) { return blowfish.NewCipher(key) }},
	{"CAST5-CBC", "-", 16, 8, func(key []byte) (cipher.Block, error) { return cast5.NewCipher(key) }},
	{"RC4", "-", 16, 0, nil},
	{"RC4-40", "-", 5, 0, nil},
}

// findCipher takes a name or an object identifier.
func findCipher(id string) (fileCipher, bool) {
	i := slices.IndexFunc(fileCiphers, func(c fileCipher) bool { return c.name == id || c.oid == id })
	return fileCiphers[max(i, 0)], i >= 0
}

func newTwoKeyDES(key []byte) (cipher.Block, error) {
	three := slices.Concat(key, key[:8])
	defer clear(three)
	return des.NewTripleDESCipher(three)
}

// decrypt takes bad padding for a wrong passphrase.
func (c fileCipher) decrypt(key, iv, data []byte) ([]byte, error) {
	plain := make([]byte, len(data))
	if c.newBlock == nil {
		stream, err := rc4.NewCipher(key)
		if err != nil {
			return nil, err
		}
		stream.XORKeyStream(plain, data)
		return plain, nil
	}
	if len(iv) != c.ivSize || len(data) == 0 || len(data)%c.ivSize != 0 {
		return nil, errDamaged
	}
	block, err := c.newBlock(key)
	if err != nil {
		return nil, err
	}
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(plain, data)
	last := plain[len(plain)-1:]
	if n := int(last[0]); n == 0 || n > c.ivSize || bytes.Count(plain[len(plain)-n:], last) != n {
		clear(plain)
		return nil, errWrongPassphrase
	}
	return plain[:len(plain)-int(last[0])], nil
}
