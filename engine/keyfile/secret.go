package keyfile

import (
	"bytes"
	"encoding/hex"
	"regexp"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/p11accel/p11accel/engine/op"
)

const (
	secretLabel   = "P11ACCEL SECRET KEY"
	secretVersion = 1
)

// secretKey is the contents of a [secretLabel] block.
type secretKey struct {
	Version int
	Type    string `asn1:"utf8"`
	Key     []byte
}

// SecretType returns the type of secret key with this name, in any case.
// The empty name gives zero, as [Options] has for other keys.
func SecretType(name string) (op.KeyType, error) {
	if name == "" {
		return 0, nil
	}
	if t, _ := op.ParseKeyType(name); t.Secret() {
		return t, nil
	}
	return 0, invalid("%.20q is not a type of secret key: choose from aes, des, 3des, rc4 and hmac; other keys need no type", name)
}

func parseSecret(der []byte) (op.Key, error) {
	if v, ok := decode[struct{ Version int }](der); ok && v.Version > secretVersion {
		return op.Key{}, invalid("the key file has format version %d, and this p11accel reads version %d: upgrade p11accel", v.Version, secretVersion)
	}
	s, ok := decode[secretKey](der)
	t, err := SecretType(s.Type)
	if !ok || err != nil || t == 0 || s.Version != secretVersion {
		return op.Key{}, invalid("the secret key is damaged: copy it again from its source")
	}
	defer clear(s.Key)
	return newSecret(t, s.Key)
}

var (
	// hexText is too long for random bytes to match by chance.
	hexText  = regexp.MustCompile(`^([0-9a-fA-F]{2}){8,}$`)
	textLine = regexp.MustCompile(`^[ -~]+\r?\n$`)
)

// parseBareSecret reads hexadecimal text, or else the key's own bytes. An HMAC
// key may also be one line of text, whose line end is not part of it.
func parseBareSecret(data []byte, t op.KeyType) (f File, err error) {
	text := plainText(data)
	defer clear(text)
	if secret, ok := fromHex(text); ok {
		defer clear(secret)
		f.Key, err = newSecret(t, secret)
		return f, err
	}
	if t == op.KeyHMAC && textLine.Match(text) {
		f.Key, err = newSecret(t, bytes.TrimRight(text, "\r\n"))
		if bytes.HasSuffix(bytes.TrimRight(text, "\r\n"), []byte(" ")) {
			f.Caution = invalid("the line ends in a space, which is part of the key: remove it or, if it is meant, save the line with no line end")
		}
		return f, err
	}

	loose := looseText(data)
	defer clear(loose)
	line := withoutBlankLines(loose)
	secret, isHex := fromHex(line)
	defer clear(secret)
	switch {
	case isHex && !t.Takes(8*len(data)):
		f.Key, err = newSecret(t, secret)
	case t == op.KeyHMAC && isSavedLine(data, loose, line):
		if !isHex {
			secret = line
		}
		f.Key, err = newSecret(t, secret)
		f.Caution = errSavedLine
	default:
		f.Key, err = newSecret(t, data)
	}
	return f, err
}

var errSavedLine = invalid("the key is the file's one line of text; the first release took its byte-order mark and line ends as part of it: " +
	"save the line alone, with no line end, or to keep the old key write `od -An -v -tx1 FILE` to a new file")

func fromHex(text []byte) (secret []byte, ok bool) {
	digits := bytes.Join(bytes.Fields(text), nil)
	defer clear(digits)
	if !hexText.Match(digits) {
		return nil, false
	}
	secret, err := hex.AppendDecode(nil, digits)
	return secret, err == nil
}

// isSavedLine reports whether data is a line with an editor's additions. Random bytes must never pass for one.
func isSavedLine(data, text, line []byte) bool {
	const fewest = 4
	if len(line) < fewest || bytes.Equal(line, data) || !utf8.Valid(line) ||
		bytes.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) || r == utf8.RuneError }) {
		return false
	}
	if utf8.Valid(data) && !isBinary(bytes.TrimSuffix(data, []byte(endOfFile))) {
		return true
	}
	// Almost any bytes are some text in UTF-16, and some programs key their HMAC with UTF-16.
	latin := !bytes.ContainsFunc(line, func(r rune) bool { return r > unicode.MaxLatin1 })
	return bytes.ContainsAny(text, "\r\n") && !bytes.HasSuffix(text, line) || latin && hasMark(data)
}

func newSecret(t op.KeyType, secret []byte) (op.Key, error) {
	switch {
	case !t.Secret():
		return op.Key{}, errUnrecognised
	case len(secret) == 0:
		return op.Key{}, invalid("the %s key has 0 bytes: give the bytes alone, or in hexadecimal", t)
	case !t.Takes(8 * len(secret)):
		return op.Key{}, invalid("the %s key has %d bytes, not %s: give the bytes alone, or in hexadecimal", t, len(secret), t.SecretSizes())
	}
	return op.Key{Type: t, Bits: 8 * len(secret), Private: [][]byte{slices.Clone(secret)}}, nil
}
