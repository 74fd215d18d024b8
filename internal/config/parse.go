package config

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
	// idleIndent is on a line with no setting, where a tab harms no one.
	idleIndent = regexp.MustCompile(`(?m)^[\t\pZ]+(#|$)`)
	yamlPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
)

// unseenFaults break the syntax in ways that are hard to see on the line, or from the parser's message.
var unseenFaults = []struct {
	pattern *regexp.Regexp
	message string
}{
	{regexp.MustCompile(`^[ -]*\t`), "the line is indented with a tab, which YAML forbids: use spaces"},
	{regexp.MustCompile(`^[ -]*(\w+:?)?[^\PZ ]`), "the line has a no-break space, as text from a web page may: use plain spaces"},
	{regexp.MustCompile("^ *```"), "the line is a Markdown fence, copied with the example: remove it"},
}

// syntaxHints go with the parser's messages, which name a symptom.
var syntaxHints = []struct{ symptom, fix string }{
	{"mapping values are not allowed", "check the indentation, put a space after each setting's colon, and quote a value that holds one"},
	{"did not find expected key", "check the indentation and the quotes"},
	{"did not find expected '-'", "check the indentation"},
	{"could not find expected ':'", "write each setting as NAME: VALUE"},
	{"unexpected end of stream", "close the quotes"},
	{"did not find expected ','", "close the bracket"},
	{"escape", "use single quotes around a backslash"},
	{"control characters", "save the file as plain text"},
	{"cannot start any token", "put the value in quotes"},
	{"alphabetic or numeric", "put a value that starts with * or & in quotes"},
}

// parse returns the file's one YAML document, or nil after reporting why not.
func parse(data []byte, r *report) *yaml.Node {
	text := plainText(data)
	documents, err := parseDocuments(text)
	switch {
	case err != nil:
		reportSyntax(text, err, r)
		return nil
	case len(documents) == 0:
		r.warnf("", "there are no settings, so the only provider is cpu and no keys are configured")
		return &yaml.Node{Kind: yaml.MappingNode}
	case len(documents) > 1:
		r.errorAt(documents[1].Line, "a second YAML document starts here: remove the --- above it")
	}
	return documents[0]
}

// plainText turns what editors save into UTF-8 with line feeds. Bytes of some
// other encoding become U+FFFD, which is a fault only outside comments.
func plainText(data []byte) string {
	encoding := unicode.UTF8
	if len(data) >= 2 && data[0] != 0 && data[1] == 0 {
		encoding = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	} else if len(data) >= 2 && data[0] == 0 && data[1] != 0 {
		encoding = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	// These decoders replace what they cannot read, and never fail.
	data, _, _ = transform.Bytes(unicode.BOMOverride(encoding.NewDecoder()), data)
	data = bytes.ToValidUTF8(data, []byte("\uFFFD"))
	// Files that were joined have a byte-order mark inside; DOS ends one with Ctrl-Z.
	text := strings.TrimSuffix(strings.ReplaceAll(string(data), "\uFEFF", ""), "\x1a")
	return idleIndent.ReplaceAllString(lineEnds.Replace(text), "$1")
}

// parseDocuments leaves out empty documents.
func parseDocuments(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && !isNull(document.Content[0]) {
			documents = append(documents, document.Content[0])
		}
	}
}

func reportSyntax(text string, err error, r *report) {
	lines := strings.SplitAfter(text, "\n")
	for i, line := range lines {
		for _, fault := range unseenFaults {
			if fault.pattern.MatchString(line) {
				r.errorAt(i+1, "%s", fault.message)
			}
		}
	}
	if len(r.problems) > 0 {
		return
	}
	// The parser names the line where the enclosing block starts, or none. The
	// line at fault is the first with which it fails in the same way.
	line := sort.Search(len(lines), func(n int) bool {
		_, same := parseDocuments(strings.Join(lines[:n], ""))
		return same != nil && same.Error() == err.Error()
	})
	message := yamlPrefix.ReplaceAllString(err.Error(), "")
	for _, hint := range syntaxHints {
		if strings.Contains(message, hint.symptom) {
			message += ": " + hint.fix
			break
		}
	}
	r.errorAt(line, "not valid YAML: %s", message)
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
