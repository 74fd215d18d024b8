package main

import (
	"strings"
	"testing"

	"github.com/p11accel/p11accel/ipc/control"
)

func TestStatusShowsFailuresHarmlessly(t *testing.T) {
	s := control.DaemonStatus{
		Refusals: map[string]uint64{"unavailable": 7, "denied": 2, "deadline": 0},
		Callers:  []control.Caller{{Process: "idle"}, {Process: "a\u009b\u202e", PID: 9, User: "web", UID: 33, Failures: 4}},
	}
	var text, document strings.Builder
	if err := printStatus(&text, s); err != nil {
		t.Fatal(err)
	}
	want := "\nfailed or refused: 2 denied, 7 unavailable\nfailed or refused: 4 from a\\u009b\\u202e (pid 9) of user web (uid 33)\n"
	if !strings.HasSuffix(text.String(), want) {
		t.Errorf("got %s", &text)
	}
	if err := printJSON(&document, s); err != nil || !strings.Contains(document.String(), `"a\u009b\u202e"`) {
		t.Errorf("got %s, %v", &document, err)
	}
}
