package release

import (
	"path/filepath"
	"testing"
)

// A surface is a part of p11accel that programs are written against.
type surface struct {
	name string
	// observe uses one build's commands, libraries or client with the other's daemon.
	observe func(t *testing.T, caller, daemon build) facts
	// spansSocket is set if it matters that the two builds can differ.
	spansSocket bool
}

var surfaces = []surface{
	{"flags", flagFacts, false},
	{"commands", commandFacts, true},
	{"counters", counterFacts, false},
	{"settings", settingFacts, false},
	{"symbols", symbolFacts, false},
	{"libraries", libraryFacts, true},
	{"wire", wireFacts, false},
	{"go-api", apiFacts, false},
	{"go-program", programFacts, true},
}

func (s surface) file() string { return filepath.Join("testdata", "facts", s.name+".txt") }

func TestSurfacesAreAllThere(t *testing.T) {
	t.Parallel()
	b := today(t)
	for _, s := range surfaces {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.observe(t, b, b).mustInclude(t, s.file())
		})
	}
}
