package keyfile

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"regexp"
	"strings"
)

var beginMarker = regexp.MustCompile(`-----BEGIN ([A-Z0-9][A-Z0-9 .#]{0,40})-----`)

// pemBlocks returns the PEM blocks in data, whatever surrounds or indents
// them and however their lines end. Unlike [pem.Decode], it does not pass over
// a damaged block in silence.
func pemBlocks(data []byte) ([]*pem.Block, error) {
	text := plainText(data)
	defer clear(text)
	var blocks []*pem.Block
	markers := beginMarker.FindAllSubmatchIndex(text, -1)
	for i, at := range markers {
		label, limit := string(text[at[2]:at[3]]), len(text)
		if i+1 < len(markers) {
			limit = min(markers[i+1][0]+len("-----"), limit) // two markers may share their dashes
		}
		body, _, closed := bytes.Cut(text[at[1]:limit], []byte("-----END "+label+"-----"))
		var block *pem.Block
		switch {
		case strings.HasPrefix(label, "PGP "): // only its label matters
			block = &pem.Block{Type: label}
		case closed:
			block = decodeBlock(label, body)
		case limit < len(text) && len(bytes.Trim(body, "- \t\r\n")) == 0: // pasted under a marker that was there already
			continue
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

// unlabelled is the type of the one block that [bareBlocks] makes of a file that is not PEM.
const unlabelled = ""

// bareBlocks is for a file with no PEM markers. It takes off the base64 that Kubernetes and cloud vaults put around a whole file.
func bareBlocks(data []byte) ([]*pem.Block, error) {
	text := looseText(data)
	defer clear(text)
	digits := bytes.Join(bytes.Fields(text), nil)
	defer clear(digits)
	inner, err := base64.StdEncoding.AppendDecode(nil, digits)
	defer clear(inner)
	if err == nil {
		if blocks, err := pemBlocks(inner); err != nil || blocks != nil {
			return blocks, err
		}
		data = inner
	} else if blocks, err := pemBlocks(text); err != nil || blocks != nil {
		return blocks, err
	}
	return []*pem.Block{{Type: unlabelled, Bytes: bytes.Clone(data)}}, nil
}
