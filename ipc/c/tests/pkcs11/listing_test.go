package pkcs11

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc"
)

// oddKeys are of every type and a few unknown ones, with sizes and parts that are missing or do not agree.
func oddKeys() (keys []op.KeyInfo) {
	part := bytes.Repeat([]byte{0xc5}, 300)
	for keyType := range op.KeyType(20) {
		for _, bits := range []int{0, 7, 64, 136, 256, 2048, 1 << 31, 1<<32 - 1} {
			for _, public := range [][][]byte{nil, {part, part[:20], nil, part}} {
				keys = append(keys, op.KeyInfo{
					Name: fmt.Sprint(len(keys)), Uses: op.Uses(0xff), Key: op.Key{Type: keyType, Bits: bits, Public: public},
					SPKI: part[:len(public)], Certificate: []byte{0x30, 0x84, 0xff, 0xff, 0xff, 0xff},
				})
			}
		}
	}
	aes := op.Key{Type: op.KeyAES, Bits: 128}
	return append(keys, op.KeyInfo{Key: aes, Uses: 0xff}, op.KeyInfo{Name: "a\x00%n" + strings.Repeat("b", 1000), Key: aes, Uses: 0xff})
}

// answerOddly is a daemon that lists keys, and gives output whose length has nothing to do with the request.
func answerOddly(conn net.Conn, keys []op.KeyInfo) {
	defer conn.Close()
	for n := 0; ; n++ {
		head := make([]byte, ipc.HeaderSize)
		if _, err := io.ReadFull(conn, head); err != nil {
			return
		}
		header := must(ipc.ParseHeader(head, 1<<21))
		body := make([]byte, header.Length)
		if _, err := io.ReadFull(conn, body); err != nil {
			return
		}
		var reply ipc.Message = &ipc.Empty{}
		switch header.Type {
		case ipc.TypeHello:
			reply = &ipc.Welcome{Version: ipc.MinVersion, Algorithms: op.Algorithms()}
		case ipc.TypeListKeys:
			reply = &ipc.KeyList{Keys: keys}
		case ipc.TypeOpenKey:
			reply = &ipc.OpenedKey{Handle: 1, Info: keys[n%len(keys)]}
		case ipc.TypeOperate:
			reply = &ipc.Output{Result: op.Result{Output: make([]byte, []int{0, 16, 32, 256, 9000}[n%5]), Tag: make([]byte, n%2*16)}}
		}
		if header.ID == 0 {
			continue
		}
		if _, err := conn.Write(ipc.AppendFrame(nil, header.ID, header.Type|ipc.Reply, reply)); err != nil {
			return
		}
	}
}

func TestNothingThatADaemonListsCrashesTheCaller(t *testing.T) {
	program, module := buildConformance(t)
	dir := must(os.MkdirTemp("", "odd")) // short enough for a socket
	defer os.RemoveAll(dir)
	listener := must(net.Listen("unix", filepath.Join(dir, "socket")))
	var serving sync.WaitGroup
	defer serving.Wait()
	defer listener.Close()
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { answerOddly(conn, oddKeys()) })
		}
	})

	cmd := exec.CommandContext(t.Context(), program, module, "objects", "none")
	cmd.Env = append(os.Environ(), "P11ACCEL_SOCKET="+listener.Addr().String(), daemontest.LeakOptions)
	if result := daemontest.Run(cmd); result.Code != 0 {
		lines := slices.DeleteFunc(strings.Split(result.Stderr, "\n"), func(line string) bool { return strings.HasPrefix(line, "p11accel: ") })
		t.Errorf("exit %d:\n%s", result.Code, strings.Join(lines, "\n"))
	}
}
