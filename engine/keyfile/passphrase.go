package keyfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// What one file may cost, in rounds of a hash: some seconds. Other derivations are converted to that.
const (
	maxRounds     = 10_000_000
	maxFileRounds = 2 * maxRounds
	maxMemory     = 64 << 20
)

var errWrongPassphrase = errors.New("wrong passphrase")

// A passphrase is one reading of the passphrase file.
type passphrase struct {
	text []byte
	wide []byte // as PKCS#12 hashes it
}

// An unlocker opens the encrypted parts of one file, within one budget.
type unlocker struct {
	path     string
	readings []passphrase // nil until one is needed
	spent    int
}

func (u *unlocker) wipe() {
	for _, p := range u.readings {
		clear(p.text)
		clear(p.wide)
	}
}

// A lock is one way in which something is encrypted or authenticated.
type lock struct {
	rounds int
	wide   bool // it hashes passphrase.wide, and not passphrase.text
}

// try calls open with each reading of the passphrase until one gives anything but errWrongPassphrase.
func (u *unlocker) try(l lock, open func(secret []byte) error) error {
	if l.rounds > maxRounds || u.spent+l.rounds > maxFileRounds {
		return errCostly
	}
	if err := u.read(); err != nil {
		return err
	}
	var tried [][]byte
	for i, p := range u.readings {
		secret := p.text
		if l.wide {
			secret = p.wide
		}
		if slices.ContainsFunc(tried, func(t []byte) bool { return bytes.Equal(t, secret) }) {
			continue
		}
		// Setting up costs something too, and a bundle may have thousands of parts.
		if u.spent += max(l.rounds, 1000); u.spent > maxFileRounds {
			break
		}
		if err := open(secret); !errors.Is(err, errWrongPassphrase) {
			u.readings[0], u.readings[i] = p, u.readings[0]
			return err
		}
		tried = append(tried, secret)
	}
	if u.path == "" {
		return invalid("the key is encrypted: put its passphrase in a file, and name that with passphrase_file or --passphrase-file")
	}
	return invalid("the passphrase in %s does not decrypt the key: it is the file's first line, spaces included", u.path)
}

// read takes the file as empty if none was named: bundles are often exported with no passphrase.
func (u *unlocker) read() (err error) {
	if u.readings != nil {
		return nil
	}
	var data []byte
	if u.path != "" {
		if data, err = readFile(u.path); err != nil {
			return fmt.Errorf("reading the passphrase: %w", err)
		}
		defer clear(data)
	}
	text := looseText(data)
	defer clear(text)
	// A wrong guess costs only time. The last ones are what OpenSSL reads, which keeps
	// a CR or a mark: it may have encrypted the key with this very file.
	meant := firstLine(withoutBlankLines(text), "\r\n")
	for _, line := range [][]byte{
		meant, bytes.TrimSuffix(firstLine(text, "\n"), []byte("\r")), firstLine(text, "\n"), firstLine(data, "\n\x00"), bytes.TrimSpace(meant),
	} {
		u.readings = append(u.readings, passphrase{bytes.Clone(line), widen(line, utf8.Valid(line))})
	}
	// OpenSSL before 1.1 widened each byte, and no passphrase is written in two ways.
	u.readings = append(u.readings, passphrase{bytes.Clone(meant), widen(meant, false)})
	if len(meant) == 0 {
		u.readings = append(u.readings, passphrase{})
	}
	return nil
}

func firstLine(text []byte, ends string) []byte {
	if end := bytes.IndexAny(text, ends); end >= 0 {
		return text[:end]
	}
	return text
}

// widen returns big-endian UTF-16 with a final zero.
func widen(text []byte, asUTF8 bool) []byte {
	wide := make([]byte, 0, 2*len(text)+2)
	for len(text) > 0 {
		r, size := rune(text[0]), 1
		if asUTF8 {
			r, size = utf8.DecodeRune(text)
		}
		for _, unit := range utf16.AppendRune(make([]uint16, 0, 2), r) {
			wide = append(wide, byte(unit>>8), byte(unit))
		}
		text = text[size:]
	}
	return append(wide, 0, 0)
}
