package mtls

import (
	"io"
	"net"
	"syscall"

	"github.com/p11accel/p11accel/ipc/internal/rawsock"
)

// Direct returns a TCP connection that waits in Go's poller as usual, and reads and writes through package rawsock.
func Direct(conn *net.TCPConn) net.Conn {
	raw, err := conn.SyscallConn()
	if err != nil {
		return conn
	}
	return direct{conn, raw}
}

type direct struct {
	net.Conn
	raw syscall.RawConn
}

func (d direct) Read(p []byte) (n int, err error) {
	var errno syscall.Errno
	err = d.raw.Read(func(fd uintptr) bool {
		n, errno = rawsock.Receive(fd, p)
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	case n == 0 && len(p) > 0:
		return 0, io.EOF
	}
	return n, nil
}

func (d direct) Write(p []byte) (sent int, err error) {
	var errno syscall.Errno
	err = d.raw.Write(func(fd uintptr) bool {
		for errno = 0; sent < len(p) && errno == 0; {
			var n int
			n, errno = rawsock.Send(fd, p[sent:])
			sent += n
		}
		return errno != syscall.EAGAIN
	})
	if err == nil && errno != 0 {
		err = errno
	}
	return sent, err
}
