package epoll

import (
	"errors"
	"io"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/ipc/internal/rawsock"
	"github.com/p11accel/p11accel/ipc/server/internal/transport"
)

// filesPerUser is how many received descriptors may wait for their frames.
// Without it, each connection could cost two descriptors.
const filesPerUser = 32

// A Socket is a [transport.Conn].
type Socket struct {
	Caller Credentials

	poller   *Poller
	fd       int
	serial   int32 // tells its events from those of an earlier socket with the same descriptor
	receiver transport.Receiver
	user     *user            // set by Start
	events   transport.Events // not yet reported; Poller.mu guards them

	// These are Receive's, kept here so that it allocates nothing.
	message unix.Msghdr
	vector  unix.Iovec
	control [3]uint64 // room for two descriptors, aligned

	received transport.File // waits for TakeFile
}

// Adopt takes c away from Go's poller, which would otherwise wake for it too.
// It closes c, even if it fails.
func (p *Poller) Adopt(c *net.UnixConn) (*Socket, error) {
	defer c.Close()
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &Socket{poller: p}
	var adoptErr error
	err = raw.Control(func(fd uintptr) {
		if s.Caller, adoptErr = credentials(int(fd)); adoptErr != nil {
			return
		}
		if s.fd, adoptErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); adoptErr != nil {
			adoptErr = &NoDescriptorError{Caller: s.Caller, Cause: adoptErr}
		}
	})
	if err := errors.Join(err, adoptErr); err != nil {
		return nil, err
	}
	return s, nil
}

// A NoDescriptorError says whose connection Adopt had no descriptor for.
type NoDescriptorError struct {
	Caller Credentials
	Cause  error
}

func (e *NoDescriptorError) Error() string {
	return "no descriptor for a connection: " + e.Cause.Error()
}

// Start implements [transport.Conn].
func (s *Socket) Start(r transport.Receiver) error {
	p := s.poller
	p.mu.Lock()
	p.serial++
	s.serial, s.receiver = p.serial, r
	p.sockets[int32(s.fd)] = s
	if s.user = p.users[s.Caller.UID]; s.user == nil {
		s.user = new(user)
		p.users[s.Caller.UID] = s.user
	}
	s.user.sockets++
	p.mu.Unlock()
	return p.watch(unix.EPOLL_CTL_ADD, s.fd, s.serial, 0)
}

// Receive implements [transport.Conn].
func (s *Socket) Receive(into []byte) (n int, more bool, err error) {
	control := unsafe.Slice((*byte)(unsafe.Pointer(&s.control)), unsafe.Sizeof(s.control))
	s.vector.Base = &into[0]
	s.vector.SetLen(len(into))
	s.message = unix.Msghdr{Iov: &s.vector, Iovlen: 1, Control: &control[0]}
	s.message.SetControllen(len(control))
	n, errno := rawsock.ReceiveMessage(uintptr(s.fd), &s.message)
	s.vector.Base = nil
	switch {
	case errno == unix.EAGAIN:
		return 0, false, nil
	case errno != 0:
		return 0, false, errno
	case n == 0:
		return 0, false, io.EOF
	case s.message.Controllen > 0:
		s.keepFirstFile(control[:s.message.Controllen])
		return n, true, nil // descriptors cut a read short
	}
	return n, n == len(into), nil
}

func (s *Socket) keepFirstFile(control []byte) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote them
	for i := range messages {
		descriptors, _ := unix.ParseUnixRights(&messages[i]) // other kinds hold none
		for _, fd := range descriptors {
			if s.received == nil && s.user.files.Load() < filesPerUser {
				s.user.files.Add(1)
				s.received = file(fd)
			} else {
				file(fd).Discard()
			}
		}
	}
}

// TakeFile implements [transport.Conn].
func (s *Socket) TakeFile() transport.File {
	f := s.received
	if f != nil {
		s.received = nil
		s.user.files.Add(-1)
	}
	return f
}

// Schedule implements [transport.Conn].
func (s *Socket) Schedule() {
	p := s.poller
	p.mu.Lock()
	p.enqueue(s, transport.Readable)
	p.mu.Unlock()
	p.Wake()
}

// Send implements [transport.Conn].
func (s *Socket) Send(b []byte) (int, error) {
	n, errno := rawsock.Send(uintptr(s.fd), b)
	if errno != 0 && errno != unix.EAGAIN {
		return 0, errno
	}
	return n, nil
}

// WatchRoom implements [transport.Conn].
func (s *Socket) WatchRoom(on bool) error {
	var events uint32
	if on {
		events = unix.EPOLLOUT
	}
	return s.poller.watch(unix.EPOLL_CTL_MOD, s.fd, s.serial, events)
}

// Shutdown implements [transport.Conn].
func (s *Socket) Shutdown() {
	_ = unix.Shutdown(s.fd, unix.SHUT_RDWR) // the peer may be gone already
}

// Close implements [transport.Conn].
func (s *Socket) Close() {
	p := s.poller
	_ = p.watch(unix.EPOLL_CTL_DEL, s.fd, s.serial, 0) // closing is not enough while a child being started holds a copy
	p.mu.Lock()
	delete(p.sockets, int32(s.fd))
	if s.user != nil {
		if s.user.sockets--; s.user.sockets == 0 {
			delete(p.users, s.Caller.UID)
		}
	}
	p.mu.Unlock()
	unix.Close(s.fd)
	if f := s.TakeFile(); f != nil {
		f.Discard()
	}
}
