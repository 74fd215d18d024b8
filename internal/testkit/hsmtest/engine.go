package hsmtest

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

//go:embed engine
var engineSource embed.FS

// Engine returns the path of an OpenSSL ENGINE for the card, and the option
// that it needs, as NAME=value. It does RSA, ECDSA, DSA signing, DH, AES-128-CBC,
// SHA256, HMAC-SHA256 and random bytes with the caller's keys, and pauses an ASYNC
// job for [LatencyMicros]. It obeys the switches for faults and counters, hands keys
// over [MaxRSABits] back to OpenSSL, and records its requests in flight as [PeakSessions].
// engine/face.c lists its further options.
func (c *Card) Engine() (path, option string, err error) {
	card, err := compileCard(c.Dir)
	if err != nil {
		return "", "", err
	}
	names, _ := fs.Glob(engineSource, "engine/*") // the pattern is sound
	hash := sha256.New()
	for _, name := range names {
		content, _ := engineSource.ReadFile(name) // it is embedded
		hash.Write(content)
	}
	built := filepath.Join(card, fmt.Sprintf("engine-%.8x.so", hash.Sum(nil)))
	if _, err := os.Stat(built); err != nil {
		if err := compileEngine(card, built); err != nil {
			return "", "", err
		}
	}
	path = filepath.Join(c.dir, "simulated-engine.so")
	_, err = output(exec.Command("install", "-m", "0755", built, path))
	return path, "CARD=" + c.dir, err
}

// compileEngine builds beside the card's sources. Two processes may do so at once.
func compileEngine(card, built string) error {
	draft, err := os.MkdirTemp(card, "draft-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := os.CopyFS(draft, engineSource); err != nil {
		return err
	}
	sources, _ := filepath.Glob(filepath.Join(draft, "engine", "*.c")) // none would fail below
	result := filepath.Join(draft, "engine.so")
	cc := exec.Command("cc", slices.Concat(commonArgs, sources, []string{"-I.", "-o", result, "-shared", "-fPIC", "-Wl,-Bsymbolic,-z,defs", "-lcrypto"})...)
	cc.Dir = card
	if _, err := output(cc); err != nil {
		return fmt.Errorf("compiling the simulated card's ENGINE, which needs gcc and libssl-dev: %w", err)
	}
	return os.Rename(result, built)
}
