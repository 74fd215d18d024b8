package client_test

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/client"
)

var sha256Request = op.Request{Algorithm: op.SHA256, Verb: op.Digest}

func hashes(t *testing.T, c *client.Client, input []byte) {
	t.Helper()
	r := sha256Request
	r.Input = input
	if result, err := c.Do(t.Context(), nil, r); err != nil || [32]byte(result.Output) != sha256.Sum256(input) {
		t.Errorf("%d bytes: got %x, %v", len(input), result.Output, err)
	}
}

func TestRestart(t *testing.T) {
	d, c := start(t)
	keys := []*client.Key{must(c.OpenKey(t.Context(), "www")), must(c.LoadPrivateKey(t.Context(), rsaKey))}
	stream := must(c.NewStream(t.Context(), io.Discard, nil, sha256Request))
	buffer := must(c.NewBuffer(2 << 20))
	defer buffer.Free()
	rand.Read(buffer.Bytes())
	must(stream.Write(buffer.Bytes()))

	// Some of these are in flight when the daemon dies, and the rest wait for it.
	check(t, d.Signal(syscall.SIGSTOP))
	var callers sync.WaitGroup
	for i := range 16 {
		callers.Go(func() { signs(t, keys[i%2]) })
	}
	callers.Go(func() { hashes(t, c, buffer.Bytes()) })
	callers.Go(func() { hashes(t, c, make([]byte, op.MaxGCM+1)) })
	d.Kill()
	check(t, d.Restart(t.Context()))
	callers.Wait()
	wantTally(t, d, "cpu", "rsaprivate", 16)
	wantError(t, stream.Close(), op.ErrUnavailable)

	check(t, d.WriteFile("rsa.key", keyFile(must(rsa.GenerateKey(rand.Reader, 1024)))))
	check(t, d.Restart(t.Context()))
	wantError(t, second(keys[0].Sign(nil, digest[:], crypto.SHA256)), op.ErrKeyChanged)
}

func TestDaemonStaysAway(t *testing.T) {
	d, patient := start(t)
	hasty := dial(t, d, client.Options{ReconnectWait: 20 * time.Millisecond})
	d.Kill()
	for _, err := range []error{second(hasty.Keys(t.Context())), second(client.Dial(t.Context(), client.Options{Socket: d.Socket}))} {
		if wantError(t, err, op.ErrUnavailable); !strings.Contains(err.Error(), d.Socket) {
			t.Errorf("%q does not name the socket", err)
		}
	}
	go patient.Close()
	wantError(t, second(patient.Keys(t.Context())), client.ErrClosed)
}

func TestStuckDaemon(t *testing.T) {
	d := daemontest.New(t, withKeys(""))
	c := dial(t, d, client.Options{})
	hashes(t, c, make([]byte, 1<<16))
	check(t, d.Signal(syscall.SIGSTOP))
	stat := "/proc/" + strconv.Itoa(d.PID()) + "/stat"
	check(t, d.Await(t.Context(), func() bool { return bytes.Contains(must(os.ReadFile(stat)), []byte(") T ")) }))

	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := c.Do(ctx, nil, op.Request{Algorithm: op.AES128ECB, Verb: op.Encrypt, Secret: digest[:16], Input: make([]byte, 1<<16)})
	wantError(t, err, op.ErrDeadline)
	wantError(t, err, context.DeadlineExceeded)
	wantError(t, second(client.Dial(t.Context(), client.Options{Socket: d.Socket, Timeout: 20 * time.Millisecond})), op.ErrDeadline)

	// The abandoned request runs late, and must not land in memory that has a new owner.
	buffer := must(c.NewBuffer(1 << 16))
	defer buffer.Free()
	check(t, d.Signal(syscall.SIGCONT))
	hashes(t, c, make([]byte, 1<<16))
	check(t, d.Stop())
	if !bytes.Equal(buffer.Bytes(), make([]byte, 1<<16)) {
		t.Error("the daemon wrote to a new Buffer")
	}
}

func TestAbandonedStreamsAreReleased(t *testing.T) {
	d := daemontest.New(t, daemontest.Options{Config: "limits: {streams_per_user: 1}"})
	c := dial(t, d, client.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	stream := must(c.NewStream(ctx, io.Discard, nil, sha256Request))
	another := func() error { return second(c.NewStream(t.Context(), io.Discard, nil, sha256Request)) }
	wantError(t, another(), op.ErrOverloaded)
	cancel()
	check(t, d.Await(t.Context(), func() bool { return another() == nil }))
	wantError(t, stream.Close(), context.Canceled)
}

func TestOnlyAMomentOfDenialIsRiddenOut(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("changing user needs root")
	}
	d := daemontest.New(t, daemontest.Options{})
	// The client goes by a link of its user's own, which can lead into a closed folder.
	dir := must(os.MkdirTemp("", "p11accel"))
	defer os.RemoveAll(dir)
	check(t, os.Chown(dir, 65534, 65534))
	check(t, os.Symlink(d.Socket, dir+"/s"))
	become := func(uid int) { check(t, syscall.Seteuid(uid)) }
	defer become(0)
	shutOut := func() {
		become(0)
		check(t, d.Restart(t.Context()))
		check(t, os.Chmod(dir, 0))
		become(65534)
	}

	become(65534)
	c := must(client.Dial(t.Context(), client.Options{Socket: dir + "/s", ReconnectWait: time.Hour, Timeout: time.Minute}))
	defer c.Close()
	shutOut()
	wantError(t, second(client.Dial(t.Context(), client.Options{Socket: dir + "/s"})), op.ErrDenied)
	time.AfterFunc(100*time.Millisecond, func() { _ = os.Chmod(dir, 0o700) })
	check(t, second(c.Keys(t.Context())))

	shutOut()
	wantError(t, second(c.Keys(t.Context())), op.ErrDenied)
	// A call that waited would run into its deadline.
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := c.Keys(ctx); !errors.Is(err, op.ErrDenied) || errors.Is(err, op.ErrDeadline) {
		t.Errorf("a later call got %v", err)
	}
}

func TestTheDaemonsUnavailableIsFinal(t *testing.T) {
	socket := t.TempDir() + "/s"
	listener := must(net.Listen("unix", socket))
	defer listener.Close()
	requests := make(chan int)
	go func() {
		conn, n := must(listener.Accept()), 0
		defer conn.Close()
		for head := make([]byte, ipc.HeaderSize); second(io.ReadFull(conn, head)) == nil; {
			header := must(ipc.ParseHeader(head, ipc.MaxReply))
			must(io.CopyN(io.Discard, conn, int64(header.Length)))
			if header.Type == ipc.TypeHello {
				must(conn.Write(ipc.AppendFrame(nil, header.ID, header.Type|ipc.Reply, &ipc.Welcome{Version: ipc.MaxVersion})))
				continue
			}
			n++
			must(conn.Write(ipc.AppendError(nil, header.ID, header.Type|ipc.Reply, op.ErrUnavailable.Errorf("card0 is down"))))
		}
		requests <- n
	}()
	c := must(client.Dial(t.Context(), client.Options{Socket: socket}))
	wantError(t, second(c.Do(t.Context(), nil, sha256Request)), op.ErrUnavailable)
	check(t, c.Close())
	if n := <-requests; n != 1 {
		t.Errorf("one call made %d requests", n)
	}
}

func TestChangeOfUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("changing user needs root")
	}
	options := withKeys("")
	options.Config = "keys: [{name: www, file: rsa.key, allow: {users: [root]}}]"
	c := dial(t, daemontest.New(t, options), client.Options{})
	key := must(c.OpenKey(t.Context(), "www"))
	signs(t, key)

	check(t, syscall.Seteuid(65534))
	_, err := key.Sign(nil, digest[:], crypto.SHA256)
	check(t, syscall.Seteuid(0))
	if code := op.CodeOf(err); code != op.ErrDenied && code != op.ErrUnknownKey {
		t.Errorf("another user got %v", err)
	}
	signs(t, key)
}
