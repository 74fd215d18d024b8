package state

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzStateFile(f *testing.F) {
	f.Add([]byte(`{"version": 1, "secret": "` + strings.Repeat("A", 43) + `="}`))
	f.Add([]byte(`{"version": 2, "secret": 7}`))
	dir := f.TempDir()
	path := filepath.Join(dir, "state.json")
	f.Fuzz(func(t *testing.T, data []byte) {
		ok(t, os.WriteFile(path, data, 0o600))
		var secret *[32]byte
		folder, err := Open(dir)
		if err == nil {
			secret, err = folder.Secret()
		}
		if err == nil {
			var want secretFile
			ok(t, json.Unmarshal(data, &want))
			if want.Version != version || !bytes.HasPrefix(want.Secret, secret[:]) {
				t.Errorf("%q gave the secret %x", data, secret)
			}
		}
		if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, data) {
			t.Errorf("the file was changed to %q, %v", after, err)
		}
	})
}
