package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/p11accel/p11accel/engine/op"
)

// recordVersion is the newest format of a record.
const recordVersion = 2

// A Record is a key that `key generate` or `key import` made. Every field but
// the first two is left out when empty, so that [Record.format] can be the oldest that will do.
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

	// Each of the rest needs format 2.

	Type      string      `json:"type,omitempty"`      // see [Record.SetType]
	Rule      *op.PSSRule `json:"pss,omitempty"`       // of an RSA key, which a token does not keep
	Chain     [][]byte    `json:"chain,omitempty"`     // the certificates after the first
	Providers []string    `json:"providers,omitempty"` // those that may do its work; empty for all
	Clients   []string    `json:"clients,omitempty"`
	Rate      string      `json:"rate,omitempty"`
	Retired   *Retirement `json:"retired,omitempty"`
	Labels    *Labels     `json:"pkcs11,omitempty"`
}

// Labels are what a key that was made or certified through PKCS#11 is called there.
type Labels struct {
	ID          []byte `json:"id,omitempty"`
	Certificate string `json:"certificate_label,omitempty"`
}

// A Retirement says how a retired key is known, without asking its token. It is empty for one that was missing by then.
type Retirement struct {
	ID     []byte `json:"id"`
	Public op.Key `json:"public"`
}

// Restricted reports whether the record has an allow list.
func (r Record) Restricted() bool { return len(r.Users)+len(r.Groups)+len(r.Clients) > 0 }

// firstKeyTypes are those that a release which reads only format 1 can serve.
var firstKeyTypes = []op.KeyType{op.KeyRSA, op.KeyDSA, op.KeyDH, op.KeyP256, op.KeyP384, op.KeyP521,
	op.KeyAES, op.KeyDES, op.KeyDES3, op.KeyRC4, op.KeyHMAC}

// SetType names a type of key that format 1 lacks, which then needs format 2.
func (r *Record) SetType(t op.KeyType) {
	if r.Type = ""; !slices.Contains(firstKeyTypes, t) {
		r.Type = t.String()
	}
}

// format is 1 if the first release would serve the record with the same meaning,
// so that going back to that release loses no key that uses nothing newer.
func (r Record) format() int {
	r.Version, r.Uses, r.Users, r.Groups, r.Certificate, r.Provider, r.URI, r.PEM = 0, nil, nil, nil, nil, "", "", nil
	if rest, _ := json.Marshal(r); string(rest) == `{"version":0,"uses":null}` {
		return version
	}
	return recordVersion
}

// Certificates returns the key's certificate, and then the rest of its chain.
func (r Record) Certificates() [][]byte {
	if r.Certificate == nil {
		return nil
	}
	return append([][]byte{r.Certificate}, r.Chain...)
}

// SetCertificates is the reverse of [Record.Certificates].
func (r *Record) SetCertificates(all [][]byte) {
	if r.Certificate, r.Chain = nil, nil; len(all) > 0 {
		r.Certificate, r.Chain = all[0], all[1:]
	}
}

// ParseRecord reads the content of a record's file. Its errors call that by name.
func ParseRecord(name string, data []byte) (r Record, err error) {
	err = decode(name, data, &r)
	return r, err
}

// Wipe overwrites the key.
func (r Record) Wipe() { clear(r.PEM) }

// PEM is a private key as a JSON string. It is encoded and decoded here, since
// encoding/json would leave copies in strings and in the buffers that it keeps.
type PEM []byte

// encode returns the file's content, in the one buffer that ever has the key.
func (r Record) encode() ([]byte, error) {
	key := r.PEM
	r.Version, r.PEM = r.format(), nil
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
