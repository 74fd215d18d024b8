package keyfile

import (
	"bytes"
	"encoding/pem"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var beginMarker = regexp.MustCompile(`-----BEGIN ([A-Z0-9][A-Z0-9 .#]{0,40})-----`)

// pemBlocks returns the PEM blocks in data, whatever surrounds or indents
// them and however their lines end. Unlike [pem.Decode], it does not pass over
// a damaged block in silence.
func pemBlocks(data []byte) ([]*pem.Block, error) {
	text := plainText(data)
	defer clear(text)
	var blocks []*pem.Block
	for _, at := range beginMarker.FindAllSubmatchIndex(text, -1) {
		label := string(text[at[2]:at[3]])
		body, _, closed := bytes.Cut(text[at[1]:], []byte("-----END "+label+"-----"))
		var block *pem.Block
		if closed {
			block = decodeBlock(label, body)
		}
		if block == nil {
			wipeBlocks(blocks)
			return nil, invalid("the %s block at line %d is cut short or damaged: copy it again, from its BEGIN line to its END line",
				label, 1+bytes.Count(text[:at[0]], []byte("\n")))
		}
		blocks = append(blocks, block)
	}
	return blocks, nil
}

func decodeBlock(label string, body []byte) *pem.Block {
	tidy := make([]byte, 0, len(body)+2*len(label)+40)
	tidy = append(tidy, "-----BEGIN "+label+"-----\n"...)
	for len(body) > 0 {
		var line []byte
		line, body = cutLine(body)
		if line = bytes.TrimSpace(line); len(line) > 0 {
			tidy = append(append(tidy, line...), '\n')
		}
	}
	tidy = append(tidy, "-----END "+label+"-----\n"...)
	defer clear(tidy)
	block, _ := pem.Decode(tidy)
	return block
}

// cutLine also ends a line at the escapes that JSON and environment files leave.
func cutLine(text []byte) (line, rest []byte) {
	for i, c := range text {
		if c == '\r' || c == '\n' {
			return text[:i], text[i+1:]
		}
		if c == '\\' && i+1 < len(text) && (text[i+1] == 'r' || text[i+1] == 'n') {
			return text[:i], text[i+2:]
		}
	}
	return text, nil
}

func wipeBlocks(blocks []*pem.Block) {
	for _, b := range blocks {
		clear(b.Bytes)
	}
}

// plainText returns a copy of data as UTF-8 with no byte-order mark. Data
// with no mark is copied as it is.
func plainText(data []byte) []byte {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return bytes.Clone(data)
	}
	return text
}
