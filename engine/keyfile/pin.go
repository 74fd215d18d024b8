package keyfile

import (
	"bytes"
	"errors"
)

// MaxPINFile is the most bytes that a PIN's file may have.
const MaxPINFile = 1024

// ParsePIN returns a copy of the PIN in a file's contents, without what an editor
// may have added: a wrong PIN costs a try. An error follows the file's name in a sentence.
func ParsePIN(data []byte) ([]byte, error) {
	if len(data) > MaxPINFile {
		return nil, errors.New("has over 1024 bytes: it must hold only the PIN")
	}
	text := looseText(data)
	defer clear(text)
	pin := withoutBlankLines(text)
	if isBinary(pin) {
		if hasMark(data) {
			return nil, errors.New("is neither UTF-8 nor UTF-16: save it again as UTF-8")
		}
		// No editor made this, so it loses one line end and no more.
		var ended bool
		if pin, ended = bytes.CutSuffix(data, []byte("\n")); ended {
			pin = bytes.TrimSuffix(pin, []byte("\r"))
		}
	}
	if len(pin) == 0 {
		return nil, errors.New("is empty: write the PIN in it, or remove the setting if the token needs none")
	}
	return bytes.Clone(pin), nil
}

// DoubtPIN names what a PIN has that is allowed but seldom meant, or returns nothing.
func DoubtPIN(pin []byte) string {
	switch {
	case isBinary(pin):
		return "control characters"
	case bytes.ContainsAny(pin, "\r\n"):
		return "more than one line"
	case len(bytes.TrimSpace(pin)) != len(pin):
		return "a space at its start or end"
	}
	return ""
}
