package hsmtest

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

//go:embed card
var cardSource embed.FS

const (
	moduleName  = "simulated-card.so"
	controlName = "simulated-card"
)

var (
	commonArgs = []string{"-std=gnu11", "-D_GNU_SOURCE", "-O1", "-Wall", "-Wextra", "-Werror", "-pthread",
		"-I/usr/include/p11-kit-1", "state.c", "publish.c", "formats.c"}
	// The module is never unloaded, because a hung call may still be inside it.
	moduleArgs = []string{"-o", moduleName, "-shared", "-fPIC", "-Wl,--version-script=exports.map,-z,nodelete,-z,defs",
		"module.c", "sessions.c", "objects.c", "mechanisms.c", "operations.c", "mldsa.c",
		"product.c", "metaslot.c", "cloudhsm.c", "yubihsm.c", "cloudkms.c", `-DSIM_PIN="` + PIN + `"`, "-ldl", "-lcrypto"}
	controlArgs = []string{"-o", controlName, "control.c"}
)

// compileCard returns a folder that holds the module and its control program.
// It is in the user's cache, or under fallback if the user has none.
func compileCard(fallback string) (string, error) {
	cache, err := os.UserCacheDir()
	if cache = filepath.Join(cache, "p11accel"); err != nil || os.MkdirAll(cache, 0o700) != nil {
		cache = fallback
	}
	// Test packages start together, and one build serves them all.
	lock, err := os.Open(cache)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	fingerprint, err := sourceFingerprint()
	if err != nil {
		return "", err
	}
	built := filepath.Join(cache, "simulated-card-"+fingerprint)
	if _, err := os.Stat(built); err == nil {
		return built, nil
	}

	draft, err := os.MkdirTemp(cache, "draft-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := os.CopyFS(draft, cardSource); err != nil {
		return "", err
	}
	for _, args := range [][]string{moduleArgs, controlArgs} {
		cc := exec.Command("cc", slices.Concat(commonArgs, args)...)
		cc.Dir = filepath.Join(draft, "card")
		if _, err := output(cc); err != nil {
			return "", fmt.Errorf("compiling the simulated card, which needs gcc, libp11-kit-dev and libssl-dev: %w", err)
		}
	}
	return built, os.Rename(filepath.Join(draft, "card"), built)
}

func sourceFingerprint() (string, error) {
	hash := sha256.New()
	fmt.Fprintln(hash, runtime.GOARCH, commonArgs, moduleArgs, controlArgs)
	names, err := fs.Glob(cardSource, "card/*")
	if err != nil {
		return "", err
	}
	for _, name := range names {
		content, err := cardSource.ReadFile(name)
		if err != nil {
			return "", err
		}
		hash.Write(content)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}
