package epoll

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Credentials are the peer's at the time that it connected.
type Credentials struct {
	PID    int
	UID    uint32
	Groups []uint32 // primary and supplementary
}

// credentials asks the kernel who connected. It never consults /proc or the group
// database, which describe the process now and the account, not the connection.
func credentials(fd int) (Credentials, error) {
	cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return Credentials{}, fmt.Errorf("reading a caller's credentials: %w", err)
	}
	groups := make([]uint32, 16)
	for {
		size := uint32(4 * len(groups))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch {
		case errno == 0:
			groups = groups[:size/4]
		case errno == unix.ERANGE && int(size/4) > len(groups):
			groups = make([]uint32, size/4)
			continue
		default: // before Linux 4.13; the caller gets less access, never more
			groups = nil
		}
		return Credentials{PID: int(cred.Pid), UID: cred.Uid, Groups: append(groups, cred.Gid)}, nil
	}
}
