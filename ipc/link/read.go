package link

import (
	"io"

	"github.com/p11accel/p11accel/ipc"
)

const readBufferSize = 32 << 10

// A wipingReader buffers like a bufio.Reader, but keeps no copy of what it has
// handed on, since replies hold plaintext.
type wipingReader struct {
	source io.Reader
	buffer []byte
	unread []byte // within buffer
}

func (r *wipingReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if len(p) >= len(r.buffer) {
			return r.source.Read(p)
		}
		n, err := r.source.Read(r.buffer)
		if n == 0 {
			return 0, err
		}
		r.unread = r.buffer[:n] // a socket repeats any error
	}
	n := copy(p, r.unread)
	clear(r.unread[:n])
	r.unread = r.unread[n:]
	return n, nil
}

// readReplies hands each reply to its caller, until the connection ends.
func (l *Link) readReplies(source io.Reader) error {
	in := &wipingReader{source: source, buffer: make([]byte, readBufferSize)}
	defer func() { clear(in.unread) }()
	var head [ipc.HeaderSize]byte
	for {
		if _, err := io.ReadFull(in, head[:]); err != nil {
			return err
		}
		header, err := ipc.ParseHeader(head[:], ipc.MaxReply)
		if err != nil {
			return err
		}
		r := reply{header: header, body: make([]byte, header.Length)}
		if n, err := io.ReadFull(in, r.body); err != nil {
			clear(r.body[:n])
			return err
		}
		if answer := l.claim(header.ID); answer != nil {
			l.waking.Add(1)
			answer <- r
		} else {
			l.discard(r)
		}
	}
}

// discard wipes a reply whose caller gave up, and frees any handle in it.
func (l *Link) discard(r reply) {
	defer clear(r.body)
	switch r.header.Type &^ ipc.Reply {
	case ipc.TypeOpenKey, ipc.TypeLoadKey, ipc.TypeOpenStream, ipc.TypeCopyStream:
		var release ipc.Release
		if r.header.Status == 0 && ipc.Decode(r.body[:min(4, len(r.body))], &release) == nil {
			l.Send(&release)
		}
	}
}
