package main

import (
	"bytes"
	"crypto"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
)

func TestCommittedFilesAreCurrent(t *testing.T) {
	files, err := generate()
	if err != nil || len(files) == 0 {
		t.Fatal(len(files), err)
	}
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(clientFolder, name)); !bytes.Equal(got, want) {
			t.Errorf("%s is out of date (%v): run `make generate`", name, err)
		}
	}
}

func TestNames(t *testing.T) {
	for name, want := range map[string]string{"ErrUnknownKey": "ERR_UNKNOWN_KEY", "KeyP256": "KEY_P256", "PadPKCS1": "PAD_PKCS1"} {
		if got := fromIdentifier(name); got != want {
			t.Errorf("%s became %s, want %s", name, got, want)
		}
	}
	for name, want := range map[string]string{
		"AES-128-CBC": "AES128_CBC", "SHA3-224": "SHA3_224", "SHA-512/256": "SHA512_256", "ChaCha20-Poly1305": "CHACHA20_POLY1305",
	} {
		if got := fromTitle(name); got != want {
			t.Errorf("%s became %s, want %s", name, got, want)
		}
	}
}

func TestUnknownHashIsAnError(t *testing.T) {
	err := new(tables).addAlgorithm(200, op.Info{Name: "BLAKE2", Class: op.ClassDigest, Hash: crypto.BLAKE2b_256})
	if err == nil || !strings.Contains(err.Error(), "add that to hashes") {
		t.Errorf("got %v", err)
	}
}
