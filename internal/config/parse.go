package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// smallFile is the most that the library reads in a few milliseconds.
const smallFile = 32 << 10

// parse returns the file's one YAML document, or an absent node after reporting why not.
func parse(data []byte, r *report) node {
	text := plainText(data)
	if len(text) > maxFile {
		r.errorAt(0, "%v", errTooLarge)
		return node{}
	}
	s := skimmed{rest: text}
	if len(text) > smallFile {
		s = skim(text)
	}
	if s.tooMany() {
		r.errorAt(0, "the file lists too many keys: the limit is %d, with %d values among them", maxKeys, keysBudget.values)
		return node{}
	}
	input := &feed{text: s.rest}
	documents, err := parseDocuments(input, s.runs)
	// What looked like entries was something else, such as the inside of a long value.
	if err == nil && len(s.runs) > 0 {
		input = &feed{text: text, values: input.values}
		documents, err = parseDocuments(input, nil)
	}
	switch {
	case input.spent:
		r.errorAt(strings.Count(input.text[:input.read], "\n")+1,
			"the file has over %s besides its simply written keys, which is the limit: "+
				"check that it is the right file, and write keys with no anchor, tag or value of several lines", input.excess())
		return node{}
	case err != nil:
		reportSyntax(input.text, input.read, err, r)
		return node{}
	case len(documents) == 0:
		r.warnf("", "there are no settings, so the only provider is cpu and no keys are configured")
		return node{kind: mappingNode}
	case len(documents) > 1:
		r.errorAt(int(documents[1].line), "a second YAML document starts here: remove the --- above it")
	}
	return documents[0]
}

// plainText turns what editors save into UTF-8 with line feeds. Bytes of some
// other encoding become U+FFFD, which is a fault only outside comments.
func plainText(data []byte) string {
	encoding := utf.UTF8
	if len(data) >= 2 && data[0] != 0 && data[1] == 0 {
		encoding = utf.UTF16(utf.LittleEndian, utf.IgnoreBOM)
	} else if len(data) >= 2 && data[0] == 0 && data[1] != 0 {
		encoding = utf.UTF16(utf.BigEndian, utf.IgnoreBOM)
	}
	if encoding != utf.UTF8 || !utf8.Valid(data) {
		// These decoders replace what they cannot read, which can treble its size.
		decoded := transform.NewReader(bytes.NewReader(data), utf.BOMOverride(encoding.NewDecoder()))
		data, _ = io.ReadAll(io.LimitReader(decoded, maxFile+utf8.UTFMax))
	}
	if !utf8.Valid(data) {
		data = bytes.ToValidUTF8(data, []byte("\uFFFD"))
	}
	// Files that were joined have a byte-order mark inside; DOS ends one with Ctrl-Z.
	return tidyLines(strings.TrimSuffix(strings.ReplaceAll(string(data), "\uFEFF", ""), "\x1a"))
}

// tidyLines ends lines with line feeds, and drops the indentation of those
// with no setting, where a tab harms no one.
func tidyLines(text string) string {
	var tidy strings.Builder
	tidy.Grow(len(text))
	for at := 0; at < len(text); at++ {
		start := at
		for at < len(text) && text[at] != '\n' && text[at] != '\r' {
			at++
		}
		line := text[start:at]
		if bare := strings.TrimLeftFunc(line, isIndent); bare == "" || bare[0] == '#' {
			line = bare
		}
		tidy.WriteString(line)
		if at < len(text) {
			tidy.WriteByte('\n')
		}
		if strings.HasPrefix(text[at:], "\r\r\n") {
			at += 2
		} else if strings.HasPrefix(text[at:], "\r\n") {
			at++
		}
	}
	return tidy.String()
}

func isIndent(r rune) bool {
	return r == ' ' || r == '\t' || r >= utf8.RuneSelf && unicode.Is(unicode.Z, r)
}

// A feed gives the library a line at a time, which shows where it stopped, and
// cuts it off before it has built too much.
type feed struct {
	text         string
	read, values int
	spent        bool
}

func (f *feed) Read(p []byte) (int, error) {
	if f.read == len(f.text) {
		return 0, io.EOF
	}
	if f.spent = f.read >= maxLibraryText || f.values > maxLibraryValues; f.spent {
		return 0, io.ErrShortBuffer
	}
	n := 0
	for said := false; n < len(p) && f.read < len(f.text) && (!said || p[n-1] != '\n'); n, f.read = n+1, f.read+1 {
		p[n] = f.text[f.read]
		said = said || p[n] != '\n'
		f.values += f.valuesAt(f.read)
	}
	return n, nil
}

func (f *feed) excess() string {
	if f.values > maxLibraryValues {
		return fmt.Sprintf("%d values", maxLibraryValues)
	}
	return fmt.Sprintf("%d MiB", maxLibraryText>>20)
}

// valuesAt estimates the values that a byte begins, from the marks that YAML needs between them.
func (f *feed) valuesAt(i int) int {
	beforeBlank := i+1 == len(f.text) || f.text[i+1] <= ' ' || f.text[i+1] >= utf8.RuneSelf
	switch f.text[i] {
	case ',', '[', '{', '#':
		return 1
	case '-':
		if beforeBlank {
			return 1
		}
	case ':', '?':
		if beforeBlank {
			return 2
		}
	}
	return 0
}

// parseDocuments stops at the second document, and leaves out empty ones. It
// removes from runs those that it puts back.
func parseDocuments(input *feed, runs map[string][]node) ([]node, error) {
	var documents []node
	c := converter{anchors: map[*yaml.Node][]node{}, runs: runs}
	for decoder := yaml.NewDecoder(input); len(documents) < 2; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		for _, content := range document.Content {
			if root := c.convert(content); root.kind != nullNode {
				documents = append(documents, root)
			}
		}
	}
	clear(runs) // the rest is not read
	return documents, nil
}
