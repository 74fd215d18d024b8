package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/internal/testkit/proxytest"
	"github.com/p11accel/p11accel/ipc"
)

// floodUser needs no account.
const floodUser = 65534

var floods = []struct {
	name    string
	request ipc.Request
}{
	{"draws of random bytes", &ipc.Operate{Request: op.Request{Algorithm: op.RAND, Verb: op.Generate, Size: 4096}}},
	{"requests that fail at once", &ipc.Release{}},
	{"key loads", &ipc.LoadKey{Key: op.Key{Type: op.KeyAES, Bits: 128, Private: [][]byte{make([]byte, 16)}}}},
}

func measureFlood(b *bench) error {
	connections := 4000
	if b.quick {
		connections = 250
	}
	for _, flood := range floods {
		r := row{unit: "ms", lowerIsBetter: true, target: 250,
			measure: fmt.Sprintf("Longest wait for a signature while another user floods %s connections with %s", figure(float64(connections)), flood.name)}
		if os.Geteuid() != 0 {
			b.skip(r, "being two users needs root")
			continue
		}
		wait, err := b.longestWait(connections, flood.request)
		if err != nil {
			return err
		}
		r.ours = samples{micros(wait) / 1000}
		b.add(r)
	}
	return nil
}

func (b *bench) longestWait(connections int, request ipc.Request) (time.Duration, error) {
	d, signer, err := b.newSigners("", 1)
	if err != nil {
		return 0, err
	}
	conns, err := connectAs(floodUser, d, connections)
	defer closeAll(conns)
	if err != nil {
		return 0, err
	}
	sent := make(chan error)
	go func() { sent <- sendToAll(conns, request, 2000) }()
	timing, err := meter.Spaced(b.ctx, 5*b.period, 10*time.Millisecond, signer...)
	if err := cmp.Or(<-sent, err); err != nil {
		return 0, err
	}
	return timing.Latency(1), nil
}

func measureUnread(b *bench) error {
	connections, keys := 2000, 3000
	if b.quick {
		connections, keys = 250, 500
	}
	id, err := proxytest.NewIdentity(b.dir, keyName, proxytest.P256)
	if err != nil {
		return err
	}
	var config strings.Builder
	config.WriteString("keys:\n")
	for i := range keys {
		fmt.Fprintf(&config, "  - {name: key%d, file: %q}\n", i, id.KeyFile)
	}
	d, err := b.daemon(config.String())
	if err != nil {
		return err
	}
	before, errBefore := peakMemory(d)
	conns, err := connectAs(os.Geteuid(), d, connections)
	defer closeAll(conns)
	if err := cmp.Or(err, errBefore); err != nil {
		return err
	}
	// That is long enough for the daemon to close some, and build listings for others.
	if err := cmp.Or(sendToAll(conns, &ipc.ListKeys{}, 50), b.sleep(20*b.period)); err != nil {
		return err
	}
	after, err := peakMemory(d)
	if err == nil {
		b.add(row{unit: "MiB", lowerIsBetter: true, target: 128, ours: samples{(after[0] - before[0]) * 1e6 / (1 << 20)},
			measure: fmt.Sprintf("Growth in peak memory while %s connections leave listings of %s keys unread", figure(float64(connections)), figure(float64(keys)))})
	}
	return err
}

// connectAs returns connections that have said Hello, even with an error.
// Only one thread changes its user, which is the one that the kernel records.
func connectAs(uid int, d *daemontest.Daemon, n int) (conns []net.Conn, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own := os.Geteuid()
	if err := setThreadUser(uid); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, setThreadUser(own)) }()
	for len(conns) < n {
		c, err := net.Dial("unix", d.Socket)
		if errors.Is(err, unix.EAGAIN) { // the backlog is full
			time.Sleep(time.Millisecond)
			continue
		}
		if err != nil {
			return conns, err
		}
		conns = append(conns, c)
	}
	return conns, sendToAll(conns, &ipc.Hello{MinVersion: ipc.MinVersion, MaxVersion: ipc.MaxVersion}, 1)
}

func setThreadUser(uid int) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged); errno != 0 {
		return fmt.Errorf("becoming user %d: %w", uid, errno)
	}
	return nil
}

// sendToAll sends each connection a burst, which must fit in its socket.
func sendToAll(conns []net.Conn, request ipc.Request, times int) error {
	burst := bytes.Repeat(ipc.AppendFrame(nil, 1, request.Type(), request), times)
	for _, c := range conns {
		if _, err := c.Write(burst); err != nil {
			return err
		}
	}
	return nil
}

func closeAll(conns []net.Conn) {
	for _, c := range conns {
		c.Close()
	}
}
