package worker

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/link"
)

// bulkMemory carries the tasks that do not fit in a frame, one at a time.
// It takes no memory between them.
type bulkMemory struct {
	mu   sync.Mutex
	file *os.File
}

func shareBulkMemory(ctx context.Context, l *link.Link) (*bulkMemory, error) {
	fd, err := unix.MemfdCreate("p11accel-worker", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("cannot make shared memory: %w", err)
	}
	b := &bulkMemory{file: os.NewFile(uintptr(fd), "shared memory")}
	if err = b.file.Truncate(ipc.MaxShared); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	}
	if err == nil {
		err = l.Share(ctx, fd, ipc.MaxShared)
	}
	if err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *bulkMemory) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.file.Close()
}

// send sends request with input in place of its own, at the Span that it points
// to. It takes no context, because the memory is the worker's until it answers;
// process.call bounds that.
func (b *bulkMemory) send(p *process, request ipc.Request, span *ipc.Span, task *provider.Task, class op.Class) error {
	size := len(task.Input)
	if size > ipc.MaxShared {
		return op.ErrUnsupported.Errorf("a token takes at most %d bytes at once", ipc.MaxShared)
	}
	*span = ipc.Span{Shared: true, InLength: uint32(size)}
	if class == op.ClassCipher {
		span.OutRoom = uint32(size)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, err := b.file.WriteAt(task.Input, 0); err != nil {
		return op.ErrUnavailable.Errorf("cannot reach the worker's shared memory: %w", err)
	}
	defer unix.Fallocate(int(b.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, ipc.MaxShared) //nolint:errcheck // a memfd always can
	var reply ipc.Output
	if err := p.call(context.Background(), request, &reply); err != nil {
		return err
	}
	if reply.SharedLength > span.OutRoom {
		return op.ErrFailed.Errorf("the worker claims %d bytes of output, in room for %d", reply.SharedLength, span.OutRoom)
	}
	if err := storeResult(task, reply.Result); err != nil {
		return err
	}
	out, made := task.Result.Output, int(reply.SharedLength)
	task.Result.Output = slices.Grow(out, made)[:len(out)+made]
	_, err := b.file.ReadAt(task.Result.Output[len(out):], 0)
	return err
}
