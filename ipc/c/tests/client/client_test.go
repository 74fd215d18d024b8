// Package client_test tests the C client, under AddressSanitizer and UBSan.
package client_test

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc/c/tests/scenario"
)

const nobody = 65534

func TestWithoutDaemon(t *testing.T) {
	for _, name := range []string{"requests", "replies", "wrong-lengths", "der", "settings", "logs", "look-ups"} {
		t.Run(name, func(t *testing.T) {
			must(t, daemontest.Run(scenario.Command(t, "unit", name, "FRAMES=../../../testdata/frames.txt")).Err)
		})
	}
}

func TestTablesMatchGo(t *testing.T) {
	bit := map[bool]int{true: 1}
	var want strings.Builder
	for _, algorithm := range op.Algorithms() {
		info, digestSize := algorithm.Info(), 0
		if info.Hash != 0 {
			digestSize = info.Hash.Size()
		}
		fmt.Fprintln(&want, int(algorithm), info.Name, int(info.Class), int(info.Mode), int(info.Secret), int(info.Hash),
			info.KeySize, info.IVSize, info.BlockSize, digestSize, bit[info.Legacy])
	}
	for _, kind := range op.KeyTypes() {
		info, sizes := kind.Info(), 0
		for bits := range 1 << 16 {
			sizes += bit[kind.Takes(bits)]
		}
		fmt.Fprintln(&want, int(kind), info.Name, int(info.Algorithm), bit[kind.Secret()], info.DefaultBits, sizes)
	}
	if got := daemontest.Run(scenario.Command(t, "unit", "table")).Stdout; got != want.String() {
		t.Errorf("C has\n%s\nand Go has\n%s", got, &want)
	}
}

func TestWithDaemon(t *testing.T) {
	for _, name := range []string{"names", "threads", "forks", "reused-descriptors", "churn", "restart",
		"key-replaced", "timeouts", "large-input", "streams"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario.Run(t, scenario.Daemon(t, ""), "client", name)
		})
	}
}

func TestChangeOfUser(t *testing.T) {
	needRoot(t)
	scenario.Run(t, scenario.Daemon(t, ""), "client", "change-of-user")
}

func TestOnlyAMomentOfDenialIsRiddenOut(t *testing.T) {
	needRoot(t)
	scenario.Run(t, scenario.Daemon(t, ""), "client", "denials")
}

func TestTheDaemonsUnavailableIsFinal(t *testing.T) {
	var requests atomic.Int32
	socket := pretend(t, os.Geteuid(), func(byte) string {
		requests.Add(1)
		return "00000000 ID 86050000"
	})
	must(t, daemontest.Run(scenario.Command(t, "client", "provider-away", "P11ACCEL_SOCKET="+socket)).Err)
	if n := requests.Load(); n != 2 {
		t.Errorf("two calls made %d requests", n)
	}
}

func TestChroot(t *testing.T) {
	needRoot(t)
	d := scenario.Daemon(t, "")
	scenario.Run(t, d, "client", "jail", "JAIL="+filepath.Dir(d.Socket), "P11ACCEL_SOCKET="+d.Socket+":/"+filepath.Base(d.Socket))
}

func TestUntrustedListenerGetsNoKey(t *testing.T) {
	needRoot(t)
	requests := make(chan byte, 8)
	socket := pretend(t, nobody, func(kind byte) string {
		requests <- kind
		return "00000000 ID 830a0000" // an error that nothing else would give
	})
	must(t, daemontest.Run(scenario.Command(t, "client", "untrusted", "P11ACCEL_SOCKET="+socket)).Err)
	if len(requests) != 1 {
		t.Errorf("the listener got %d requests, want only the one after it was trusted", len(requests))
	}
}

func TestGarbledReplies(t *testing.T) {
	for name, reply := range map[string]string{
		"not a frame":             hex.EncodeToString([]byte("HTTP/1.1 400 Bad Request\r\n")),
		"oversized":               "7fffffff ID 86000000",
		"another id":              "0000000c ffffffff 86000000 00000000 00000000 00000000",
		"another type":            "0000000c ID 83000000 00000000 00000000 00000000",
		"length past the end":     "0000000c ID 86000000 00000000 ffffffff 00000000",
		"memory was never shared": "0000000c ID 86000000 00000020 00000000 00000000",
		"tag too long":            "0000001d ID 86000000 00000000 00000000 00000011" + strings.Repeat("00", 17),
	} {
		t.Run(name, func(t *testing.T) {
			socket := pretend(t, os.Geteuid(), func(byte) string { return reply })
			must(t, daemontest.Run(scenario.Command(t, "client", "garbled", "P11ACCEL_SOCKET="+socket)).Err)
		})
	}
}

// pretend listens as that user, welcomes one caller, and answers each further
// request with hex in which ID stands for the request's id.
func pretend(t *testing.T, uid int, answer func(kind byte) string) string {
	dir, err := os.MkdirTemp("", "p11accel")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o777))
	socket := filepath.Join(dir, "socket")
	listener := listenAs(t, uid, socket)

	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		for header := make([]byte, 12); ; {
			if _, err := io.ReadFull(conn, header); err != nil {
				return
			}
			_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(header)))
			reply := "0000000e ID 81000000 0001 00000000 00000000 00000000"
			if kind := header[8]; kind != 1 {
				reply = answer(kind)
			}
			frame, _ := hex.DecodeString(strings.NewReplacer("ID", hex.EncodeToString(header[4:8]), " ", "").Replace(reply))
			_, _ = conn.Write(frame)
		}
	}()
	return socket
}

// listenAs changes the user of this thread alone, for as long as it takes to listen.
func listenAs(t *testing.T, uid int, socket string) net.Listener {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	become := func(uid int) {
		if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0)); errno != 0 {
			t.Fatal(errno)
		}
	}
	defer become(os.Geteuid())
	become(uid)
	listener, err := net.Listen("unix", socket)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to change user or root folder")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
