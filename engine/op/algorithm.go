// Package op is the vocabulary that p11accel's clients, daemon and providers
// share: algorithms, requests, keys and errors. Start at [Request]. The
// daemon's lists and the C libraries' tables derive from the two tables here,
// of algorithms and of key types.
//
// It is public API, and builds without cgo. Its numbers are the ones on the
// wire, so they never change.
package op

import (
	"crypto"
	"fmt"
	"strings"
)

// An Algorithm is one row of the algorithm table.
type Algorithm uint8

// The algorithms, in the order that capability lists show them.
const (
	RSA Algorithm = iota + 1
	DSA
	DH
	ECDSA
	RAND
	DESCBC
	DESEDE3CBC
	DESECB
	DESEDE3
	RC4
	AES128CBC
	AES192CBC
	AES256CBC
	AES128ECB
	AES192ECB
	AES256ECB
	AES128CTR
	AES192CTR
	AES256CTR
	AES128GCM
	AES192GCM
	AES256GCM
	MD5
	SHA1
	SHA224
	SHA256
	SHA384
	SHA512
	HMACMD5
	HMACSHA1
	HMACSHA224
	HMACSHA256
	HMACSHA384
	HMACSHA512
	Ed25519
	MLDSA44
	MLDSA65
	MLDSA87
	ECDH
)

// A Class groups the algorithms that take the same kind of request.
type Class uint8

// The classes.
const (
	ClassPublicKey Class = iota + 1
	ClassRandom
	ClassCipher
	ClassDigest
	ClassMAC
)

// A Mode says how a cipher carries state from one block to the next.
type Mode uint8

// The cipher modes.
const (
	ModeECB Mode = iota + 1
	ModeCBC
	ModeCTR
	ModeGCM
	ModeStream
)

// Info describes an algorithm. Sizes are in bytes.
type Info struct {
	Name  string // as OpenSSL spells it
	Class Class
	// Stat counts the algorithm's operations, under Solaris's name.
	// PublicStat, if set, counts those that need only a public key.
	Stat, PublicStat string
	Legacy           bool // offered only with `legacy: true`

	Mode      Mode
	Secret    KeyType // the type of key that a cipher or MAC takes
	KeySize   int     // 0 if it varies
	IVSize    int     // for GCM, the usual size
	BlockSize int     // 1 for modes that take any length
	Hash      crypto.Hash

	// These are for key pairs.
	Private       Verb      // what the private half does; RSA's also decrypts
	Borrows       Algorithm // whose keys it uses, if it has none of its own
	SignatureSize int       // set if it signs a whole message, and not a digest
	MaxContext    int       // of the context string that a signature may cover
	TakesMu       bool      // [Mu] may stand in for the message and the context
}

var table = [...]Info{
	RSA:   {Name: "RSA", Class: ClassPublicKey, Stat: "rsaprivate", PublicStat: "rsapublic", Private: Sign},
	DSA:   {Name: "DSA", Class: ClassPublicKey, Stat: "dsasign", PublicStat: "dsaverify", Private: Sign, Legacy: true},
	DH:    {Name: "DH", Class: ClassPublicKey, Stat: "dhderive", Private: Derive},
	ECDSA: {Name: "ECDSA", Class: ClassPublicKey, Stat: "ecdsasign", PublicStat: "ecdsaverify", Private: Sign},
	RAND:  {Name: "RAND", Class: ClassRandom, Stat: "rng"},

	DESCBC:     des("DES-CBC", "des", KeyDES, 8, ModeCBC, 8),
	DESEDE3CBC: des("DES-EDE3-CBC", "des3", KeyDES3, 24, ModeCBC, 8),
	DESECB:     des("DES-ECB", "des", KeyDES, 8, ModeECB, 0),
	DESEDE3:    des("DES-EDE3", "des3", KeyDES3, 24, ModeECB, 0),
	RC4:        {Name: "RC4", Class: ClassCipher, Stat: "rc4", Legacy: true, Mode: ModeStream, Secret: KeyRC4, BlockSize: 1},

	AES128CBC: aes("AES-128-CBC", 16, ModeCBC, 16, 16),
	AES192CBC: aes("AES-192-CBC", 24, ModeCBC, 16, 16),
	AES256CBC: aes("AES-256-CBC", 32, ModeCBC, 16, 16),
	AES128ECB: aes("AES-128-ECB", 16, ModeECB, 0, 16),
	AES192ECB: aes("AES-192-ECB", 24, ModeECB, 0, 16),
	AES256ECB: aes("AES-256-ECB", 32, ModeECB, 0, 16),
	AES128CTR: aes("AES-128-CTR", 16, ModeCTR, 16, 1),
	AES192CTR: aes("AES-192-CTR", 24, ModeCTR, 16, 1),
	AES256CTR: aes("AES-256-CTR", 32, ModeCTR, 16, 1),
	AES128GCM: aes("AES-128-GCM", 16, ModeGCM, 12, 1),
	AES192GCM: aes("AES-192-GCM", 24, ModeGCM, 12, 1),
	AES256GCM: aes("AES-256-GCM", 32, ModeGCM, 12, 1),

	MD5:    digest("MD5", crypto.MD5),
	SHA1:   digest("SHA1", crypto.SHA1),
	SHA224: digest("SHA224", crypto.SHA224),
	SHA256: digest("SHA256", crypto.SHA256),
	SHA384: digest("SHA384", crypto.SHA384),
	SHA512: digest("SHA512", crypto.SHA512),

	HMACMD5:    hmac("MD5", crypto.MD5),
	HMACSHA1:   hmac("SHA1", crypto.SHA1),
	HMACSHA224: hmac("SHA224", crypto.SHA224),
	HMACSHA256: hmac("SHA256", crypto.SHA256),
	HMACSHA384: hmac("SHA384", crypto.SHA384),
	HMACSHA512: hmac("SHA512", crypto.SHA512),

	Ed25519: {Name: "Ed25519", Class: ClassPublicKey, Stat: "eddsasign", PublicStat: "eddsaverify", Private: Sign, SignatureSize: 64},
	MLDSA44: mldsa("ML-DSA-44", 2420),
	MLDSA65: mldsa("ML-DSA-65", 3309),
	MLDSA87: mldsa("ML-DSA-87", 4627),
	ECDH:    {Name: "ECDH", Class: ClassPublicKey, Stat: "ecdhderive", Private: Derive, Borrows: ECDSA},
}

func mldsa(name string, signatureSize int) Info {
	return Info{Name: name, Class: ClassPublicKey, Stat: "mldsasign", PublicStat: "mldsaverify", Private: Sign,
		SignatureSize: signatureSize, MaxContext: 255, TakesMu: true}
}

func des(name, stat string, key KeyType, keySize int, mode Mode, ivSize int) Info {
	return Info{Name: name, Class: ClassCipher, Stat: stat, Legacy: true,
		Mode: mode, Secret: key, KeySize: keySize, IVSize: ivSize, BlockSize: 8}
}

func aes(name string, keySize int, mode Mode, ivSize, blockSize int) Info {
	return Info{Name: name, Class: ClassCipher, Stat: "aes",
		Mode: mode, Secret: KeyAES, KeySize: keySize, IVSize: ivSize, BlockSize: blockSize}
}

func digest(name string, h crypto.Hash) Info {
	return Info{Name: name, Class: ClassDigest, Stat: strings.ToLower(name), Legacy: h == crypto.MD5, Hash: h}
}

func hmac(name string, h crypto.Hash) Info {
	return Info{Name: "HMAC-" + name, Class: ClassMAC, Stat: strings.ToLower(name) + "hmac",
		Legacy: h == crypto.MD5, Secret: KeyHMAC, Hash: h}
}

// Algorithms returns every algorithm, in order.
func Algorithms() []Algorithm {
	all := make([]Algorithm, len(table)-1)
	for i := range all {
		all[i] = Algorithm(i + 1)
	}
	return all
}

// ParseAlgorithm finds an algorithm by its name, in any case.
func ParseAlgorithm(name string) (Algorithm, bool) {
	for _, a := range Algorithms() {
		if strings.EqualFold(name, table[a].Name) {
			return a, true
		}
	}
	return 0, false
}

// Info returns a's row, or the zero Info if there is no such algorithm.
func (a Algorithm) Info() Info {
	if int(a) >= len(table) {
		return Info{}
	}
	return table[a]
}

// Uses reports whether a works with key pairs of type t.
func (a Algorithm) Uses(t KeyType) bool {
	own := t.Algorithm()
	return own != 0 && (own == a || own == a.Info().Borrows)
}

// Fits reports whether a cipher or HMAC can use a secret key. A key whose token
// hides its size fits every size, and is used at the one that it has.
func (a Algorithm) Fits(k Key) bool {
	info := a.Info()
	return info.Secret != 0 && info.Secret == k.Type && (info.KeySize == 0 || k.Bits == 0 || info.KeySize == k.Size())
}

func (a Algorithm) String() string {
	if name := a.Info().Name; name != "" {
		return name
	}
	return fmt.Sprintf("algorithm %d", uint8(a))
}

// Stat names the counter that a's operations with this verb are added to.
func (a Algorithm) Stat(v Verb) string {
	info := a.Info()
	if info.PublicStat != "" && v.Public() {
		return info.PublicStat
	}
	return info.Stat
}
