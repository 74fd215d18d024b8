package daemon_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

func withOpenFiles(t *testing.T, soft, hard int, o daemontest.Options) *daemontest.Daemon {
	binary, err := daemontest.Binary()
	ok(t, err)
	o.Binary = filepath.Join(t.TempDir(), "limited")
	script := fmt.Sprintf("#!/bin/sh\nulimit -Sn %d && ulimit -Hn %d && exec '%s' \"$@\"\n", soft, hard, binary)
	ok(t, os.WriteFile(o.Binary, []byte(script), 0o755))
	return daemontest.New(t, o)
}

// connectUpTo keeps n connections, and stops at the first error.
func connectUpTo(t *testing.T, d *daemontest.Daemon, n int) error {
	for range n {
		l, err := link.Dial(t.Context(), d.Socket, "test")
		if err != nil {
			return err
		}
		t.Cleanup(func() { l.Close() })
	}
	return nil
}

func TestTooFewDescriptorsAreExplained(t *testing.T) {
	_, pem := newIdentity(t)
	d := withOpenFiles(t, 200, 200, daemontest.Options{Config: wwwKey, Files: map[string][]byte{"www.key": pem}})
	watcher := dial(t, d)
	if err := connectUpTo(t, d, 200); !errors.Is(err, op.ErrOverloaded) || !strings.Contains(err.Error(), "LimitNOFILE") {
		t.Errorf("past the descriptors: %v", err)
	}
	warned := func(s control.DaemonStatus) bool {
		return strings.Contains(strings.Join(s.Warnings, "\n"), "LimitNOFILE")
	}
	awaitStatus(t, d, watcher, warned)

	// A reload has descriptors to read its files with, though callers have all theirs.
	ok(t, d.Configure(wwwKey+"limits: {connections: 20, connections_per_user: 20}\n"))
	ok(t, d.Signal(syscall.SIGHUP))
	awaitStatus(t, d, watcher, func(s control.DaemonStatus) bool { return !warned(s) })
}

func TestALowSoftLimitIsRaised(t *testing.T) {
	const soft = 100
	d := withOpenFiles(t, soft, 1000, daemontest.Options{})
	ok(t, connectUpTo(t, d, 2*soft))
}
