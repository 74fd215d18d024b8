package link

import (
	"io"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/ipc/internal/rawsock"
)

// A rawSocket waits in Go's poller, and moves bytes with package rawsock.
type rawSocket struct{ syscall.RawConn }

func (s rawSocket) Read(b []byte) (n int, err error) {
	var errno unix.Errno
	err = s.RawConn.Read(func(fd uintptr) bool {
		n, errno = rawsock.Receive(fd, b)
		return errno != unix.EAGAIN
	})
	switch {
	case err == nil && errno != 0:
		err = errno
	case err == nil && n == 0:
		err = io.EOF
	}
	return n, err
}

// offer writes what the socket takes at once. The next write meets any error again.
func (s rawSocket) offer(b []byte) (n int) {
	_ = s.Write(func(fd uintptr) bool {
		n, _ = rawsock.Send(fd, b)
		return true
	})
	return n
}
