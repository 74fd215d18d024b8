package plain

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzJSONKeepsTheValue(f *testing.F) {
	for _, seed := range []string{"日本語 é", "\x1b\x7f\u0085\u009b", "\\\u202e\u2066\u200f\u061c", "\U000e0041", "\xff\x9b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var out bytes.Buffer
		if err := json.NewEncoder(JSON(&out)).Encode(text); err != nil {
			t.Fatal(err)
		}
		var back string
		if err := json.Unmarshal(out.Bytes(), &back); err != nil || back != string([]rune(text)) {
			t.Errorf("%q came back as %q, %v", text, back, err)
		}
		line := strings.TrimSuffix(out.String(), "\n")
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("%q is not all printable", line)
		}
	})
}
