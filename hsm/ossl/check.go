package ossl

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Check finds, without loading m, the faults that loading would not report. The loader gives a module
// for another OpenSSL a second libcrypto, and libp11 starts without its PKCS#11 module.
// env holds NAME=value settings of the environment.
func (m Module) Check(env []string) error {
	file := m.File(env)
	if theirs, ours := libcryptoOf(file), libcryptoOf("/proc/self/exe"); theirs != "" && ours != "" && theirs != ours {
		return fmt.Errorf("%s is built for %s, and p11accel for %s: install the build for this host's OpenSSL", file, theirs, ours)
	}
	if token, _ := m.Token(env); filepath.IsAbs(token) { // the loader searches for a bare name
		if _, err := os.Stat(token); err != nil {
			return fmt.Errorf("its options or env name a PKCS#11 module that cannot be found: %w", err)
		}
	}
	return nil
}

// libcryptoOf is empty for a file that needs none, or cannot be read, which loading will report.
func libcryptoOf(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // opening a pipe would wait
		return ""
	}
	file, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	needed, _ := file.ImportedLibraries()
	if i := slices.IndexFunc(needed, func(name string) bool { return strings.HasPrefix(name, "libcrypto.so") }); i >= 0 {
		return needed[i]
	}
	return ""
}
