//go:build system

package release

import (
	"path/filepath"
	"strings"
	"testing"
)

// The recorded facts are the release's, so none can be edited to let a change pass.
// Some are about the stored keys, which an earlier file's test records first.
func TestReleaseGivesTheRecordedFacts(t *testing.T) {
	old := released(t)
	for name, content := range exampleConfigurations(t, old) {
		path := filepath.Join("testdata", "configs", name)
		if *record {
			writeFile(t, path, content)
		} else if string(readFile(t, path)) != content {
			t.Errorf("%s is not the release's", path)
		}
	}
	for _, s := range surfaces {
		t.Run(s.name, func(t *testing.T) {
			f := s.observe(t, old, old)
			if *record {
				f.write(t, s.file())
			}
			f.mustInclude(t, s.file())
			if dropped := f.without(readFacts(t, s.file())); len(dropped) > 0 {
				t.Errorf("%s lacks:\n\t%s", s.file(), strings.Join(dropped, "\n\t"))
			}
		})
	}
}

func TestReleaseWorksWithToday(t *testing.T) {
	old, now := released(t), today(t)
	for _, s := range surfaces {
		if s.spansSocket {
			t.Run(s.name+" with today's daemon", func(t *testing.T) { s.observe(t, old, now).mustInclude(t, s.file()) })
			t.Run(s.name+" with the old daemon", func(t *testing.T) { s.observe(t, now, old).mustInclude(t, s.file()) })
		}
	}
}

func exampleConfigurations(t *testing.T, old build) map[string]string {
	read := func(path string) string { return string(readFile(t, filepath.Join(old.source, "configs", path))) }
	_, embedded, _ := strings.Cut(read("kubernetes/daemonset.yaml"), "p11accel.yaml: |")
	embedded, _, _ = strings.Cut(embedded, "---")
	return map[string]string{
		"example-package.yaml":    read("package/p11accel.yaml"),
		"example-ncp.yaml":        read("devices/ncp.yaml"),
		"example-nitrox.yaml":     read("devices/nitrox.yaml"),
		"example-kubernetes.yaml": strings.TrimSpace(strings.ReplaceAll(embedded, "\n    ", "\n")) + "\n",
	}
}
