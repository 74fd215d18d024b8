package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
)

// A Record is a key that `key generate` or `key import` made.
type Record struct {
	Version     int      `json:"version"`
	Uses        []string `json:"uses"`
	Users       []string `json:"users,omitempty"`
	Groups      []string `json:"groups,omitempty"`
	Certificate []byte   `json:"certificate,omitempty"`
	// Either the key is on a token, or it is here.
	Provider string `json:"provider,omitempty"`
	URI      string `json:"uri,omitempty"`
	PEM      PEM    `json:"pem,omitempty"`
}

// Wipe overwrites the key.
func (r Record) Wipe() { clear(r.PEM) }

// PEM is a private key as a JSON string. It is encoded and decoded here, since
// encoding/json would leave copies in strings and in the buffers that it keeps.
type PEM []byte

// encode returns the file's content, in the one buffer that ever has the key.
func (r Record) encode() ([]byte, error) {
	key := r.PEM
	r.Version, r.PEM = version, nil
	rest, err := json.MarshalIndent(r, "", "  ")
	if err != nil || key == nil {
		return append(rest, '\n'), err
	}
	const opening, closing = ",\n  \"pem\": \"", "\"\n}\n"
	data := make([]byte, 0, len(rest)+len(opening)+2*len(key)+len(closing))
	data = append(append(data, bytes.TrimSuffix(rest, []byte("\n}"))...), opening...)
	for line := range bytes.Lines(key) { // PEM has nothing else to escape
		data = append(append(data, bytes.TrimSuffix(line, []byte("\n"))...), `\n`...)
	}
	return append(data, closing...), nil
}

var escapes = map[byte]byte{'n': '\n', 'r': '\r', 't': '\t', 'b': '\b', 'f': '\f', '/': '/', '\\': '\\', '"': '"'}

// UnmarshalJSON takes a value that the decoder has already found well-formed.
func (p *PEM) UnmarshalJSON(value []byte) error {
	if string(value) == "null" {
		return nil
	}
	if value[0] != '"' {
		return errors.New("pem is not a string")
	}
	clear(*p)
	*p = make(PEM, 0, len(value))
	for text := value[1 : len(value)-1]; len(text) > 0; {
		c, width := text[0], 1
		if c == '\\' && text[1] == 'u' {
			code, _ := strconv.ParseUint(string(text[2:6]), 16, 8) // what is not one byte is not PEM
			c, width = byte(code), 6
		} else if c == '\\' {
			c, width = escapes[text[1]], 2
		}
		*p, text = append(*p, c), text[width:]
	}
	return nil
}
