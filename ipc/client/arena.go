package client

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
)

const (
	arenaSize = ipc.MaxShared // only the pages in use take memory
	cacheLine = 64
)

// An arena is a client's shared memory. It is made when first needed, and
// outlives connections so that Buffers do.
type arena struct {
	mu     sync.Mutex
	fd     int
	memory []byte   // nil while unmapped
	blocks []*block // in use, by offset
	pins   int      // users of fd
	closed bool
	freed  chan struct{} // non-nil if someone waits; closed when there may be room
}

// A block is a reserved part of an arena. A nil block ignores its methods.
type block struct {
	arena  *arena
	offset int
	bytes  []byte
	// secret is what release wipes: at first all of a borrowed block, whose
	// copies the caller cannot reach.
	secret     []byte
	references atomic.Int32 // it stays in arena.blocks with none while it is wiped

	owned bool // by a Buffer, so waiting will not free it; guarded by arena.mu
}

// open is called with a.mu held.
func (a *arena) open() error {
	if a.closed {
		return ErrClosed
	}
	if a.memory != nil {
		return nil
	}
	fd, err := unix.MemfdCreate("p11accel", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return op.ErrFailed.Errorf("cannot create shared memory: %w", err)
	}
	memory, err := sealAndMap(fd)
	if err != nil {
		unix.Close(fd)
		return op.ErrFailed.Errorf("cannot map shared memory: %w", err)
	}
	a.fd, a.memory = fd, memory
	return nil
}

func sealAndMap(fd int) ([]byte, error) {
	if err := unix.Ftruncate(fd, arenaSize); err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL); err != nil {
		return nil, err
	}
	memory, err := unix.Mmap(fd, 0, arenaSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		_ = unix.Madvise(memory, unix.MADV_DONTDUMP) // advice: plaintext should stay out of core dumps
	}
	return memory, err
}

// withFile calls use with the arena's descriptor.
func (a *arena) withFile(use func(fd int) error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.open(); err != nil {
		return err
	}
	a.pins++
	fd := a.fd
	a.mu.Unlock()
	err := use(fd)
	a.mu.Lock()
	a.pins--
	a.changed()
	return err
}

func (a *arena) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	a.changed()
}

// changed is called with a.mu held. It wakes those who wait for room, and
// unmaps a closed arena once nothing points into it.
func (a *arena) changed() {
	if a.freed != nil {
		close(a.freed)
		a.freed = nil
	}
	if a.closed && a.memory != nil && len(a.blocks) == 0 && a.pins == 0 {
		_ = unix.Munmap(a.memory) // fails only for memory that is not mapped
		unix.Close(a.fd)
		a.memory = nil
	}
}

// carve is called with a.mu held. It takes the lowest gap that fits, which
// keeps the pages in use few and warm.
func (a *arena) carve(size int) (*block, error) {
	if err := a.open(); err != nil {
		return nil, err
	}
	i, start := 0, 0
	for ; i < len(a.blocks) && a.blocks[i].offset-start < size; i++ {
		start = (a.blocks[i].offset + len(a.blocks[i].bytes) + cacheLine - 1) &^ (cacheLine - 1)
	}
	if size > arenaSize-start {
		return nil, op.ErrOverloaded.Errorf("no room for %d bytes in the client's %d MiB of shared memory: free some Buffers",
			size, arenaSize>>20)
	}
	b := &block{arena: a, offset: start, bytes: a.memory[start : start+size]}
	b.references.Store(1)
	a.blocks = slices.Insert(a.blocks, i, b)
	return b, nil
}

// reserve returns a block for a Buffer.
func (a *arena) reserve(size int) (*block, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	b, err := a.carve(size)
	if err == nil {
		b.owned = true
	}
	return b, err
}

// borrow returns a block for one request. If mayWait is set, it waits for
// other requests to make room.
func (a *arena) borrow(ctx context.Context, size int, mayWait bool) (*block, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for {
		b, err := a.carve(size)
		if err == nil {
			b.secret = b.bytes
			return b, nil
		}
		if !mayWait || a.closed || !slices.ContainsFunc(a.blocks, func(b *block) bool { return !b.owned }) {
			return nil, err
		}
		if a.freed == nil {
			a.freed = make(chan struct{})
		}
		freed := a.freed
		a.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
		}
		a.mu.Lock()
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
}

// find returns a new reference to the block that holds all of p, or nil.
func (a *arena) find(p []byte) *block {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !overlaps(p, a.memory) {
		return nil
	}
	offset := int(a.offset(p))
	i, exact := a.search(offset)
	if !exact {
		i--
	}
	if i < 0 || offset+len(p) > a.blocks[i].offset+len(a.blocks[i].bytes) {
		return nil
	}
	b := a.blocks[i]
	if b.references.Add(1) == 1 { // it is being released
		b.references.Store(0)
		return nil
	}
	return b
}

func (a *arena) search(offset int) (int, bool) {
	return slices.BinarySearchFunc(a.blocks, offset, func(b *block, offset int) int { return cmp.Compare(b.offset, offset) })
}

// offset locates p, which lies in a block that the caller holds.
func (a *arena) offset(p []byte) uint32 { return uint32(address(p) - address(a.memory)) }

func (b *block) retain() *block {
	if b != nil {
		b.references.Add(1)
	}
	return b
}

func (b *block) release() {
	if b == nil || b.references.Add(-1) > 0 {
		return
	}
	clear(b.secret)
	a := b.arena
	a.mu.Lock()
	defer a.mu.Unlock()
	i, _ := a.search(b.offset)
	a.blocks = slices.Delete(a.blocks, i, i+1)
	a.changed()
}

func (b *block) releaseAfter(delay time.Duration) {
	if b != nil {
		time.AfterFunc(delay, b.release)
	}
}

// disown drops a Buffer's reference.
func (b *block) disown() {
	b.arena.mu.Lock()
	b.owned = false
	b.arena.mu.Unlock()
	b.release()
}

func address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

func overlaps(p, q []byte) bool {
	return len(p) > 0 && len(q) > 0 && address(p) < address(q)+uintptr(len(q)) && address(q) < address(p)+uintptr(len(p))
}
