package hsm

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf8"

	"github.com/p11accel/p11accel/engine/keyfile"
)

// FuzzLoginFiles reads each input as a PIN file and as a token's record in the ledger.
func FuzzLoginFiles(f *testing.F) {
	f.Add([]byte("1234\r\n"))
	f.Add([]byte(`{"version": 1, "token": "web", "unanswered": 1, "rounds": 2, "salt": "c2FsdA==", "rejected": ["AAAA"]}`))
	f.Add([]byte(`{"version": 2, "rounds": "many"}`))
	f.Add([]byte(`{"version": 1, "rounds": 9000000000, "salt": "c2FsdA==", "rejected": ["AAAA"]}`))
	path := filepath.Join(f.TempDir(), "file")
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if pin, err := readPIN(path); err == nil {
			if plain := !bytes.ContainsAny(data, "\r\n\x00\x1a\uFEFF") && utf8.Valid(data); len(pin) == 0 || len(data) > keyfile.MaxPINFile || plain && !bytes.Equal(pin, data) {
				t.Errorf("%q gave the PIN %q", data, pin)
			}
		}
		e := entry{path: path}
		if err := e.load(); err != nil {
			if e.Version != 0 {
				t.Errorf("a refused record was kept: %+v", e.record)
			}
		} else if e.Version != recordVersion || e.Rounds > maxHashRounds || e.Unanswered < 0 {
			t.Errorf("accepted %+v", e.record)
		}
	})
}
