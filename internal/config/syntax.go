package config

import (
	"regexp"
	"sort"
	"strconv"
	"strings"
)

var yamlPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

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

// nearLines is how far above the place where the parser stopped its cause is sought.
const nearLines = 1000

// reportSyntax explains why the parser failed, once it had read so many bytes of text.
func reportSyntax(text string, read int, err error, r *report) {
	stopped := strings.Count(strings.TrimSuffix(text[:read], "\n"), "\n") + 1
	small := len(text) <= smallFile
	number := 0
	for line := range strings.Lines(text) {
		if number++; !small && number > stopped {
			break
		}
		for _, fault := range unseenFaults {
			if (small || number > stopped-nearLines) && fault.pattern.MatchString(line[:min(len(line), 256)]) {
				r.errorAt(number, "%s", fault.message)
			}
		}
	}
	if r.errors > 0 {
		return
	}
	prefix := yamlPrefix.FindStringSubmatch(err.Error())
	message := yamlPrefix.ReplaceAllString(err.Error(), "")
	for _, hint := range syntaxHints {
		if strings.Contains(message, hint.symptom) {
			message += ": " + hint.fix
			break
		}
	}
	if small {
		r.errorAt(firstFailingLine(text, err), "not valid YAML: %s", message)
		return
	}
	// A large text cannot be parsed again and again.
	if prefix != nil && prefix[1] != "" && strings.Contains(message, "end of stream") {
		stopped, _ = strconv.Atoi(prefix[1]) // where the quotes open
	}
	r.errorAt(stopped, "not valid YAML, here or just above: %s", message)
}

// firstFailingLine finds the first line with which the parser fails in the same
// way. The parser itself names the line where the enclosing block starts, or none.
func firstFailingLine(text string, err error) int {
	lines := strings.SplitAfter(text, "\n")
	return sort.Search(len(lines), func(n int) bool {
		_, same := parseDocuments(&feed{text: strings.Join(lines[:n], "")}, nil)
		return same != nil && same.Error() == err.Error()
	})
}
