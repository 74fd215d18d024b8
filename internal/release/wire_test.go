package release

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// The frames are spelt out here, since a change to the codec would change both of its ends.
const (
	frameHello = iota + 1
	frameOpenKey
	frameLoadKey
	frameRelease
	frameListKeys
	frameOperate
	frameOpenStream
	frameUpdate
	frameCopyStream
	frameShareMemory
	frameFallbacks
	frameControl

	helloBody = "50313141 0001 0001 00000001 77"
)

type wire struct {
	t    *testing.T
	conn *net.UnixConn
	id   uint32
}

func dialWire(t *testing.T, d *daemontest.Daemon) *wire {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: d.Socket})
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &wire{t: t, conn: conn}
}

// call sends a body that is written in hexadecimal, and returns the reply's status and body.
func (w *wire) call(kind byte, text string, descriptors ...int) (byte, []byte) {
	w.t.Helper()
	w.id++
	body := strings.ReplaceAll(text, " ", "")
	frame, err := hex.DecodeString(fmt.Sprintf("%08x%08x%02x000000%s", len(body)/2, w.id, kind, body))
	check(w.t, err)
	var rights []byte
	if len(descriptors) > 0 {
		rights = unix.UnixRights(descriptors...)
	}
	check(w.t, w.conn.SetDeadline(time.Now().Add(time.Minute)))
	_, _, err = w.conn.WriteMsgUnix(frame, rights, nil)
	check(w.t, err)

	var header [12]byte
	_, err = io.ReadFull(w.conn, header[:])
	check(w.t, err)
	if binary.BigEndian.Uint32(header[4:]) != w.id || header[8] != kind|0x80 {
		w.t.Fatalf("%x is not the header of a reply to %x", header, frame)
	}
	reply := make([]byte, binary.BigEndian.Uint32(header[:]))
	_, err = io.ReadFull(w.conn, reply)
	check(w.t, err)
	return header[9], reply
}

// field is the protocol's `bytes`.
func field[T string | []byte](content T) string {
	return fmt.Sprintf(" %08x%x ", len(content), content)
}

// params takes the algorithm, verb, padding and two hashes in hexadecimal.
func params(numbers string, size int, extra, iv, secret, tag string) string {
	return fmt.Sprintf("%s %08x", numbers, size) + field(extra) + field(iv) + field(secret) + field(tag)
}

// wireFacts sends every public frame by hand, and notes the replies.
func wireFacts(t *testing.T, _, daemon build) facts {
	s, f := serveStored(t, daemon), facts{}
	w := dialWire(t, s.Daemon)
	note := func(what string, status byte, reply []byte) {
		if status != 0 {
			f.add("%s: error %d", what, status)
		} else {
			f.add("%s: the reply %s", what, outcome(reply, nil))
		}
	}
	ask := func(what string, kind byte, body string, descriptors ...int) {
		status, reply := w.call(kind, body, descriptors...)
		note(what, status, reply)
	}
	// A handle's value is the daemon's own business.
	open := func(what string, kind byte, body string) string {
		status, reply := w.call(kind, body)
		if status != 0 || len(reply) < 4 {
			t.Fatalf("%s: status %d, %q", what, status, reply)
		}
		note(what, status, reply[4:])
		return hex.EncodeToString(reply[:4])
	}
	const (
		none     = "00000000" // no handle, or the default timeout
		secret   = "a sixteen-byte k"
		inline   = "00"
		inMemory = "01"
	)

	status, _ := dialWire(t, s.Daemon).call(frameHello, "50313141 7000 7001"+field("future"))
	note("hello with no common version", status, nil)
	_, welcome := w.call(frameHello, helloBody)
	f.add("hello: version %x, flags %x", welcome[:2], welcome[5]&7)
	for _, algorithm := range welcome[14+binary.BigEndian.Uint32(welcome[6:]):] {
		f.add("hello: offers algorithm %d", algorithm)
	}

	key := open("open a key", frameOpenKey, field("file-rsa")+field(""))
	open("open an ECDSA key", frameOpenKey, field("token-p256")+field(""))
	ask("open no key", frameOpenKey, field("absent")+field(""))
	ask("open another key by its id", frameOpenKey, field("file-rsa")+field(digest[:]))
	sign := key + none + params("01 01 01 05 00", 0, "", "", "", "") + inline
	ask("sign", frameOperate, sign+field(digest[:]))
	ask("sign a short digest", frameOperate, sign+field("short"))
	ask("verify a wrong signature", frameOperate, key+none+params("01 02 01 05 00", 0, "", "", "", strings.Repeat("\x17", 256))+inline+field(digest[:]))
	ask("decrypt raw", frameOperate, key+none+params("01 04 00 00 00", 0, "", "", "", "")+inline+field(strings.Repeat("\x17", 256)))
	ask("release", frameRelease, key)
	ask("sign after release", frameOperate, sign+field(digest[:]))
	limited := open("open a limited key", frameOpenKey, field("cpu-decrypt-only")+field(""))
	ask("sign without the use", frameOperate, limited+sign[len(key):]+field(digest[:]))
	_, list := w.call(frameListKeys, "")
	_, opened := w.call(frameOpenKey, field("file-rsa")+field(""))
	f.add("list keys: %d of them, described as when opened: %t", binary.BigEndian.Uint32(list), bytes.Contains(list, opened[4:]))

	loaded := open("load a key", frameLoadKey, "07 00000080 00 01"+field(secret))
	ask("encrypt with it", frameOperate, loaded+none+params("0b 03 05 00 00", 0, "", secret, "", "")+inline+field(message))
	ask("seal", frameOperate, none+none+params("14 03 00 00 00", 12, "header", secret[:12], secret, "")+inline+field(message))
	ask("open with a wrong tag", frameOperate, none+none+params("14 04 00 00 00", 0, "header", secret[:12], secret, secret)+inline+field(message))

	stream := open("open a stream", frameOpenStream, none+params("1a 06 00 00 00", 0, "", "", "", ""))
	ask("update", frameUpdate, stream+none+"00"+inline+field(message))
	copied := open("copy the stream", frameCopyStream, stream)
	ask("finish", frameUpdate, stream+none+"01"+inline+field(""))
	ask("finish the copy", frameUpdate, copied+none+"01"+inline+field("more"))

	memory := sealedMemory(t, message)
	ask("share memory", frameShareMemory, "00001000", memory)
	ask("encrypt in it", frameOperate, loaded+none+params("11 03 00 00 00", 0, "", secret, "", "")+inMemory+"00000000 00000020 00000040 00000020")
	written := make([]byte, 0x60)
	_, err := unix.Pread(memory, written, 0)
	f.add("encrypt in it: the memory %s", outcome(written, err))

	ask("report fallbacks", frameFallbacks, "01 01 00000009")
	f.add("report fallbacks: %d are counted", s.MustTally(t, "fallback", "rsaprivate"))
	ask("pin a provider", frameControl, field("pin")+field(`"cpu"`))

	// The codec's own tests, in Go and in C, read these examples.
	for line := range readFacts(t, filepath.Join(daemon.source, "ipc", "testdata", "frames.txt")) {
		// A worker is always its daemon's own binary.
		if !strings.HasPrefix(line, "worker ") {
			f.add("example: %s", line)
		}
	}
	return f
}

func sealedMemory(t *testing.T, start []byte) int {
	fd, err := unix.MemfdCreate("release", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	check(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	check(t, unix.Ftruncate(fd, 4096))
	_, err = unix.Pwrite(fd, start, 0)
	check(t, err)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	check(t, err)
	return fd
}
