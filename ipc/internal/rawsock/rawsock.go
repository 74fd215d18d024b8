// Package rawsock reads and writes a socket with raw system calls, which is
// safe because none of them blocks. An ordinary one wakes the runtime's monitor
// thread if the process was idle, which costs more than the call.
package rawsock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Send writes what the socket takes at once, and never raises SIGPIPE.
func Send(fd uintptr, b []byte) (int, unix.Errno) { return transfer(unix.SYS_SENDTO, fd, b) }

// Receive reads what has arrived.
func Receive(fd uintptr, b []byte) (int, unix.Errno) { return transfer(unix.SYS_RECVFROM, fd, b) }

func transfer(call, fd uintptr, b []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// ReceiveMessage is Receive with room for descriptors, which are closed on exec.
func ReceiveMessage(fd uintptr, message *unix.Msghdr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(message)), unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
