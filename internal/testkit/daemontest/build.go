package daemontest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Root returns the top of the checkout that holds the working directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "internal", "testkit", "daemontest")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("run this inside a checkout of p11accel")
}

// Binary returns the path of an up-to-date p11accel. A caller that was built
// with the race detector gets a binary that has it too. P11ACCEL_TEST_BINARY names another.
func Binary() (string, error) { return binary() }

// Libs returns the up-to-date folder that holds engines-3, ossl-modules and pkcs11.
func Libs() (string, error) { return libs() }

var (
	binary = sync.OnceValues(func() (string, error) {
		if other := os.Getenv("P11ACCEL_TEST_BINARY"); other != "" {
			return other, nil
		}
		if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			return built("bin-race", "race/bin/p11accel")
		}
		return built("bin", "bin/p11accel")
	})
	libs = sync.OnceValues(func() (string, error) { return built("libs", "lib") })
)

func built(target, path string) (string, error) {
	build, err := Make(target)
	return filepath.Join(build, path), err
}

// Make runs make with these targets and variables, and returns the build
// folder. Test programs run side by side, so they take turns.
func Make(args ...string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	// The lock is on the folder, which needs no right to write and leaves no file.
	lock, err := os.Open(root)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		return "", fmt.Errorf("locking %s: %w", root, err)
	}
	cmd := exec.Command("make", append([]string{"-s", "-C", root}, args...)...)
	cmd.Env = append(os.Environ(), "MAKEFLAGS=")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("make %v: %w\n%s", args, err, output)
	}
	return filepath.Join(root, "build"), nil
}
