package release

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// facts are what was seen of a build.
type facts map[string]bool

func (f facts) add(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

func readFacts(t *testing.T, path string) facts {
	t.Helper()
	f := facts{}
	for line := range strings.Lines(string(readFile(t, path))) {
		f[strings.TrimSuffix(line, "\n")] = true
	}
	if len(f) == 0 {
		t.Fatalf("%s is empty", path)
	}
	return f
}

// without returns, in order, the facts that other lacks.
func (f facts) without(other facts) (lines []string) {
	for line := range f {
		if !other[line] {
			lines = append(lines, line)
		}
	}
	slices.Sort(lines)
	return lines
}

// mustInclude fails the test unless every fact in the file still holds.
func (f facts) mustInclude(t *testing.T, path string) {
	t.Helper()
	recorded := readFacts(t, path)
	if lost := recorded.without(f); len(lost) > 0 {
		t.Errorf("%s: true of the release, and no longer:\n\t%s\nnew since the release:\n\t%s",
			path, strings.Join(lost, "\n\t"), strings.Join(f.without(recorded), "\n\t"))
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return content
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
