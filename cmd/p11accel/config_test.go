package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

func TestConfigCheckNeedsNoDaemon(t *testing.T) {
	d, err := daemontest.Prepare(daemontest.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	for _, tc := range []struct {
		config           string
		errors, warnings int
		last             string
	}{
		{"legacy: true", 0, 0, "p11accel.yaml: ok\n"},
		{"require_hardware: true", 0, 1, "\n0 errors, 1 warning\n"},
		{"polcy: ordered\nkeys: [{name: a, file: absent, allow: {}}]", 2, 0, "absent: no such file or directory: correct the path, or put the file there\n2 errors, 0 warnings\n"},
	} {
		if err := d.Configure(tc.config); err != nil {
			t.Fatal(err)
		}
		code := min(tc.errors, 1)
		if r := d.Run("config", "check", "--config", "p11accel.yaml"); r.Code != code || !strings.HasSuffix(r.Stdout, tc.last) {
			t.Errorf("%q gave %+v", tc.config, r)
		}
		var got checkResult
		r := d.Run("config", "check", "--config", "p11accel.yaml", "--json")
		if err := json.Unmarshal([]byte(r.Stdout), &got); err != nil || r.Code != code || got.Problems == nil ||
			got.Errors != tc.errors || got.Warnings != tc.warnings || len(got.Problems) != tc.errors+tc.warnings {
			t.Errorf("%q gave %+v", tc.config, r)
		}
	}
}
