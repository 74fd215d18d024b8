package worker

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/ipc/control"
)

const (
	// notesFD is where a worker finds its notes.
	notesFD = 4
	// NotesSize is how many bytes of notes a worker has.
	NotesSize = 64 << 10
)

// ErrTryAgain comes from a [Driver] that has learnt why its worker ended, and expects the next to do better.
var ErrTryAgain = errors.New("trying again in a new worker")

// An Ending is how a worker ended.
type Ending int

// The endings.
const (
	Running   Ending = iota
	Dismissed        // the daemon had no more use for it
	Crashed
	Hung   // the daemon ended it, since a call was stuck or it made no sense
	Killed // by a SIGKILL that the daemon did not send
)

// OpenNotes returns, in a worker, memory that the daemon can read even after a crash. Call it once.
func OpenNotes() *os.File {
	unix.CloseOnExec(notesFD)
	return os.NewFile(notesFD, "notes")
}

func newNotes() (*os.File, error) {
	fd, err := unix.MemfdCreate("p11accel-notes", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("cannot make shared memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "notes")
	if err = file.Truncate(NotesSize); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("cannot make shared memory: %w", err)
	}
	return file, nil
}

// ReadNotes returns what a worker that a [Driver] was given has written to [OpenNotes], and how it has ended.
func ReadNotes(worker control.Transport) ([]byte, Ending) {
	p := worker.(*process)
	if !p.alive() {
		select {
		case <-p.exited:
		case <-time.After(2 * exitGrace): // a call stuck in a driver can outlast SIGKILL
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reaped {
		return p.lastNotes, p.ending
	}
	return p.copyNotes(), p.ending
}

func (p *process) copyNotes() []byte {
	notes := make([]byte, NotesSize)
	n, _ := p.notes.ReadAt(notes, 0) // its size is sealed
	return notes[:n]
}

// noteExit runs once the worker is reaped. p.mu is held.
func (p *process) noteExit(status unix.WaitStatus) {
	p.lastNotes = p.copyNotes()
	p.notes.Close()
	if status.Signaled() && status.Signal() == unix.SIGKILL {
		p.end(Killed)
	}
	p.end(Crashed)
}

// end records the first ending. p.mu is held.
func (p *process) end(how Ending) {
	if p.ending == Running {
		p.ending = how
	}
}
