// Package epoll carries bytes and descriptors over Unix sockets, with no
// goroutine of its own: whoever calls [Poller.Poll] runs the receivers of the
// sockets that are ready. Start at [New].
//
// The lock order is Poller.inUse, then any lock of a receiver's, then Poller.mu.
// A receiver may still call a Socket under its own locks, because inUse is only
// ever tried, except by Close's goroutine, which holds nothing else.
package epoll

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/ipc/server/internal/transport"
)

// A Poller watches sockets for any number of goroutines.
type Poller struct {
	inUse         sync.RWMutex // read-held while the two descriptors are in use
	epoll, wakeup int
	closed        atomic.Bool
	scratch       sync.Pool

	mu      sync.Mutex
	sockets map[int32]*Socket // by descriptor
	serial  int32
	users   map[uint32]*user
	waiting line[*user] // every user with a socket that is ready, and some that had one
}

// A scratch is one goroutine's memory while it polls.
type scratch struct {
	events [1024]unix.EpollEvent // many, since the kernel's own line knows nothing of users
	input  [transport.ScratchSize]byte
}

// New returns a poller with no sockets.
func New() (*Poller, error) {
	p := &Poller{sockets: map[int32]*Socket{}, users: map[uint32]*user{}}
	p.scratch.New = func() any { return new(scratch) }
	var err error
	if p.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, fmt.Errorf("epoll: %w", err)
	}
	if p.wakeup, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		unix.Close(p.epoll)
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	if err := p.watch(unix.EPOLL_CTL_ADD, p.wakeup, 0, 0); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Run polls until Close.
func (p *Poller) Run() {
	for !p.closed.Load() {
		p.Poll(true)
	}
}

// Poll calls the receivers of the sockets that are ready, user by user, and
// leaves to the next Poll those that it has no time for. If wait is set and
// none is ready, it first sleeps until one is or [Poller.Wake] is called.
func (p *Poller) Poll(wait bool) { p.poll(wait) }

// poll reports whether anything had happened.
func (p *Poller) poll(wait bool) bool {
	if !p.enter() {
		return true
	}
	defer p.inUse.RUnlock()
	s := p.scratch.Get().(*scratch)
	defer p.scratch.Put(s)

	n := p.wait(s.events[:], wait)
	if p.closed.Load() {
		p.signal()
		return true
	}
	if n == 0 {
		return false
	}
	p.mu.Lock()
	for _, event := range s.events[:n] {
		if socket := p.sockets[event.Fd]; socket != nil && socket.serial == event.Pad {
			p.enqueue(socket, translate(event.Events))
		}
	}
	unfinished := p.giveTurns(s.input[:])
	p.mu.Unlock()
	if unfinished {
		p.signal()
	}
	return true
}

func (p *Poller) wait(events []unix.EpollEvent, sleep bool) int {
	if sleep {
		n, _ := unix.EpollWait(p.epoll, events, -1) // a signal only ends the sleep early
		return max(n, 0)
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

func translate(mask uint32) (events transport.Events) {
	if mask&^unix.EPOLLOUT != 0 {
		events |= transport.Readable
	}
	if mask&unix.EPOLLOUT != 0 {
		events |= transport.Writable
	}
	if mask&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLERR) != 0 {
		events |= transport.HungUp
	}
	return events
}

// Wake ends one Poll's sleep, or the next one's if none sleeps.
func (p *Poller) Wake() {
	if p.enter() {
		p.signal()
		p.inUse.RUnlock()
	}
}

// Close ends every Poll and Run. The sockets are their owners' to close.
func (p *Poller) Close() {
	if p.closed.Swap(true) {
		return
	}
	p.signal() // each Poll that it wakes passes it on
	go func() {
		p.inUse.Lock()
		defer p.inUse.Unlock()
		unix.Close(p.epoll)
		unix.Close(p.wakeup)
	}()
}

// enter pins the poller's descriptors, unless it has closed.
func (p *Poller) enter() bool {
	if !p.inUse.TryRLock() {
		return false
	}
	if p.closed.Load() {
		p.inUse.RUnlock()
		return false
	}
	return true
}

// signal needs no matching read: every write is an edge.
func (p *Poller) signal() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(p.wakeup), uintptr(unsafe.Pointer(&one)), uintptr(len(one))) // fails only when the counter is full
}

// watch is edge-triggered, so that an event wakes one Poll and not all.
func (p *Poller) watch(operation, fd int, serial int32, events uint32) error {
	if !p.enter() {
		return nil
	}
	defer p.inUse.RUnlock()
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLET | events, Fd: int32(fd), Pad: serial}
	if err := unix.EpollCtl(p.epoll, operation, fd, &event); err != nil {
		return fmt.Errorf("epoll: %w", err)
	}
	return nil
}
