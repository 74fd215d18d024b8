package epoll

import (
	"os"

	"golang.org/x/sys/unix"
)

// maxUnrested is how many polls in a row may find requests before one goroutine is taken to be too few.
const maxUnrested = 32

// Relay polls until idle is false after a poll, or it cannot keep up. It sleeps in
// Go's own poller and not in a system call. The runtime's monitor thread then stays asleep, and this
// thread goes on to the goroutines that a request has woken. Go looks at its poller
// only when it has nothing to run, so this is for a process that is not computing.
func (p *Poller) Relay(idle func() bool) {
	file := p.asFile()
	if file == nil {
		return
	}
	defer file.Close() // or each event would go on waking Go's poller too
	conn, err := file.SyscallConn()
	if err != nil {
		return
	}
	_ = conn.Read(func(uintptr) (done bool) { // whatever ends it, the caller goes back to Poll
		for range maxUnrested {
			if !p.poll(false) {
				return false
			}
			if !idle() {
				break
			}
		}
		return true
	})
}

// asFile returns a second descriptor that Go's poller watches, or nil.
func (p *Poller) asFile() *os.File {
	if !p.enter() {
		return nil
	}
	defer p.inUse.RUnlock()
	if unix.SetNonblock(p.epoll, true) != nil { // epoll_wait ignores the flag, and NewFile needs it
		return nil
	}
	fd, err := unix.FcntlInt(uintptr(p.epoll), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), "epoll")
}
