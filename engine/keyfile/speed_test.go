package keyfile

import (
	"crypto/rand"
	"crypto/rsa"
	"os"
	"path/filepath"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

// BenchmarkRead is most of what a start with many keys costs.
func BenchmarkRead(b *testing.B) {
	private, _ := rsa.GenerateKey(rand.Reader, 2048)
	key, _ := op.FromPrivate(private)
	text, _ := Marshal(key)
	path := filepath.Join(b.TempDir(), "key")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if _, err := Read(path, Options{}); err != nil {
			b.Fatal(err)
		}
	}
}
