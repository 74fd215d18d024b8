package client

import (
	"bytes"
	"context"
	"io"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/server"
)

func plaintext(size int) []byte { return bytes.Repeat([]byte{0xa5}, size) }

func holdsPlaintext(b []byte) bool { return bytes.IndexByte(b, 0xa5) >= 0 }

// A mirror is a daemon whose every cipher leaves its input as it is, but for
// encryption, which gives ones and holds back a block.
type mirror struct{}

func (m mirror) Connect(server.Peer) (server.Session, ipc.Welcome, error) {
	return m, ipc.Welcome{}, nil
}

func (mirror) Start(w *server.Work) {
	output := w.Request.Input
	if w.Request.Verb == op.Encrypt {
		output = bytes.Repeat([]byte{1}, len(output)-16)
	}
	w.Finish(op.Result{Output: output}, nil)
}

func (mirror) Answer(context.Context, ipc.Request) (ipc.Message, error) {
	return &ipc.Handle{Value: 1}, nil
}

func (mirror) Close() {}

func dialMirror(t *testing.T) *Client {
	path := filepath.Join(t.TempDir(), "s")
	s, err := server.New(mirror{}, server.Options{})
	if err != nil {
		t.Fatal(err)
	}
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { s.Serve(l) })
	running.Go(s.Run)
	t.Cleanup(func() {
		l.Close()
		s.Close()
		running.Wait()
	})
	c, err := Dial(t.Context(), Options{Socket: path})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func TestStagedCopiesAreWipedAndBuffersAreNot(t *testing.T) {
	c := dialMirror(t)
	r := op.Request{Algorithm: op.AES128CTR, Verb: op.Decrypt, Input: plaintext(2 * sharedFrom)}
	result, err := c.Do(t.Context(), nil, r)
	if err != nil || !bytes.Equal(result.Output, r.Input) {
		t.Fatal("the output is wrong:", err)
	}
	if holdsPlaintext(c.memory.memory[:2*len(r.Input)]) {
		t.Error("shared memory still holds the plaintext")
	}
	buffer, err := c.NewBuffer(len(r.Input))
	if err != nil {
		t.Fatal(err)
	}
	defer buffer.Free()
	if _, err := c.DoInto(t.Context(), buffer.Bytes(), nil, r); err != nil || !bytes.Equal(buffer.Bytes(), r.Input) {
		t.Error("the Buffer does not hold the output:", err)
	}
}

func TestEncryptionWipesOnlyThePlaintextThatIsLeft(t *testing.T) {
	c := dialMirror(t)
	result, err := c.Do(t.Context(), nil, op.Request{Algorithm: op.AES128CBC, Verb: op.Encrypt, Input: plaintext(sharedFrom)})
	if err != nil {
		t.Fatal(err)
	}
	if left := c.memory.memory[:sharedFrom]; !bytes.Equal(left, append(result.Output, make([]byte, 16)...)) {
		t.Errorf("shared memory ends with %x", left[sharedFrom-32:])
	}
}

func TestReplyIsWipedOnceCopied(t *testing.T) {
	for _, room := range []int{10, 9} {
		dst, output := make([]byte, room), plaintext(10)
		got, err := new(transfer).deliver(dst, output)
		if fits := room == 10; holdsPlaintext(output) || fits != (err == nil) || fits != bytes.Equal(got, plaintext(10)) {
			t.Errorf("with room for %d: delivered %x, %v, and left %x", room, got, err, output)
		}
	}
	message := plaintext(16)
	if key := sessionKey(message, 16); !bytes.Equal(key, plaintext(16)) || holdsPlaintext(message) {
		t.Errorf("the session key is %x, and the reply still %x", key, message)
	}
}

// A keeper breaks io.Writer's rule, to see what becomes of what it was lent.
type keeper struct{ lent [][]byte }

func (k *keeper) Write(p []byte) (int, error) {
	k.lent = append(k.lent, p)
	return len(p), nil
}

func TestStreamWipesWhatItHasWritten(t *testing.T) {
	var kept keeper
	var copied bytes.Buffer
	s, err := dialMirror(t).NewStream(t.Context(), io.MultiWriter(&kept, &copied), nil, op.Request{Algorithm: op.AES128CTR, Verb: op.Decrypt})
	if err != nil {
		t.Fatal(err)
	}
	for i, size := range []int{100, sharedFrom} {
		copied.Reset()
		if _, err := s.Write(plaintext(size)); err != nil || !bytes.Equal(copied.Bytes(), plaintext(size)) {
			t.Fatal("the output is wrong:", err)
		}
		if holdsPlaintext(kept.lent[i]) {
			t.Errorf("a part of %d bytes was not wiped", size)
		}
	}
}
