//go:build system

package release

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

var record = flag.Bool("record", false, "have the release write testdata again")

// released builds the release, unless that has been done.
func released(t *testing.T) build {
	t.Helper()
	folder, err := daemontest.Make("release")
	check(t, err)
	source := filepath.Join(folder, "release")
	return build{source, filepath.Join(source, "build", "bin", "p11accel"), filepath.Join(source, "build", "lib")}
}

func (f facts) write(t *testing.T, path string) {
	t.Helper()
	writeFile(t, path, strings.Join(f.without(nil), "\n")+"\n")
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
}
