package config

import (
	"fmt"
	"strings"
	"testing"
)

// outline writes all that the loader can see of a tree, to a depth that ends any cycle.
func outline(b *strings.Builder, n node, depth int) {
	if depth == 0 || b.Len() > 1<<16 {
		return
	}
	if n.kind == skimmedNode {
		n = n.resolved()
	}
	// The library puts a missing value at no fixed line.
	if n.kind == nullNode && n.value == "" {
		n.line = 0
	}
	fmt.Fprintf(b, "(%d %d line %d %q", n.kind, n.style, n.line, n.value)
	for _, child := range n.content {
		outline(b, child, depth-1)
	}
	b.WriteString(")")
}

// FuzzSkim checks that taking entries out never changes what a file means.
func FuzzSkim(f *testing.F) {
	f.Add(whole)
	f.Add("keys:\n" + numbered(2, fullKey) + "legacy: true")
	f.Add(`{"keys": [` + numbered(2, jsonKey) + "]}")
	f.Add("a: &a {b: c}\nkeys:\n- name: 'it''s' # note\n  <<: *a\n\n  allow:\n  uses: ~\n- {name: \"\\xe9\", x: [*a, null,]}\n- &b\n  name: b\n")
	f.Fuzz(func(t *testing.T, content string) {
		text := plainText([]byte(content))
		s := skim(text)
		got, err := parseDocuments(&feed{text: s.rest}, s.runs)
		if err == nil && len(s.runs) > 0 {
			return // parse then reads the whole text
		}
		want, wantErr := parseDocuments(&feed{text: text}, nil)
		if len(got) > 1 || len(want) > 1 {
			return // refused, however far it was read
		}
		if (err == nil) != (wantErr == nil) || len(got) != len(want) {
			t.Fatalf("skimmed to %q: %v; whole: %v", s.rest, err, wantErr)
		}
		for i := range got {
			var a, b strings.Builder
			outline(&a, got[i], 12)
			outline(&b, want[i], 12)
			if a.String() != b.String() {
				t.Fatalf("skimmed %s\nwhole   %s", &a, &b)
			}
		}
	})
}
