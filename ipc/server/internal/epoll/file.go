package epoll

import (
	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/ipc/server/internal/transport"
)

// A file is a descriptor that a peer sent.
type file int

// Map first makes sure that no access can fault: the seals fix the size, and
// tmpfs fills any hole with zeros.
func (f file) Map(size int) (memory []byte, unmap func(), err error) {
	const sealed = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW
	var stat unix.Stat_t
	var system unix.Statfs_t
	seals, err := unix.FcntlInt(uintptr(f), unix.F_GET_SEALS, 0)
	if err != nil || seals&sealed != sealed ||
		unix.Fstatfs(int(f), &system) != nil || system.Type != unix.TMPFS_MAGIC ||
		unix.Fstat(int(f), &stat) != nil || stat.Size < int64(size) {
		return nil, nil, transport.ErrUnsafeFile
	}
	if memory, err = unix.Mmap(int(f), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return nil, nil, err
	}
	return memory, func() { _ = unix.Munmap(memory) }, nil // fails only for memory that is not mapped
}

// Discard takes a goroutine, because closing a peer's descriptor may block.
func (f file) Discard() { go unix.Close(int(f)) }
