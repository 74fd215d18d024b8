package worker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/internal/spawn"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

const (
	startTimeout  = 30 * time.Second // for our own code to say hello, on a busy machine
	pulseInterval = time.Second
	minPulseGap   = 10 * time.Millisecond
)

// A process is one worker, seen from the daemon.
type process struct {
	link        *link.Link
	bulk        *bulkMemory
	pid         int
	born        time.Time
	outdated    atomic.Bool   // its module has missed a key that another worker found
	hangTimeout atomic.Int64  // a time.Duration: how long a call may stay in the device
	answerLimit time.Duration // see call
	lastLoad    atomic.Uint64
	exited      chan struct{} // closed once it is reaped

	mu         sync.Mutex
	reaped     bool
	exitReason error // why it ended
	ending     Ending
	notes      *os.File // until it is reaped
	lastNotes  []byte   // from then on
}

func start(ctx context.Context, spec Spec, answerLimit time.Duration, log hclog.Logger) (_ *process, err error) {
	cmd, err := spec.command()
	if err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot make a worker's socket: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "worker"), os.NewFile(uintptr(pair[1]), "daemon")
	defer ours.Close()
	defer theirs.Close()
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	go logLines(output, log)
	notes, err := newNotes()
	if err != nil {
		return nil, err
	}
	cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = []*os.File{theirs, notes}, input, input
	born := time.Now()
	if err := spawn.Unprivileged(cmd); err != nil {
		notes.Close()
		if spec.User != "" {
			return nil, fmt.Errorf("cannot start a worker as user %q: %w; the daemon must be able to change user, and that user to run its binary", spec.User, err)
		}
		return nil, fmt.Errorf("cannot start a worker: %w", err)
	}
	theirs.Close() // so that the worker's death closes the socket
	p := &process{pid: cmd.Process.Pid, born: born, answerLimit: answerLimit, notes: notes, exited: make(chan struct{})}
	p.hangTimeout.Store(int64(spec.HangTimeout))
	go func() {
		p.reap(cmd)
		// A helper that left the worker's group could keep the pipe open for ever.
		_ = output.SetReadDeadline(time.Now().Add(exitGrace))
	}()
	if err := p.connect(ctx, ours); err != nil {
		p.kill(err)
		return nil, fmt.Errorf("the worker did not start: %w", cleanError(err))
	}
	log.Debug("worker started", "pid", p.pid)
	go p.watch()
	return p, nil
}

func (p *process) connect(ctx context.Context, socket *os.File) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	conn, err := net.FileConn(socket)
	if err != nil {
		return err
	}
	if p.link, err = link.New(ctx, conn.(*net.UnixConn), "daemon"); err != nil {
		return err
	}
	if p.bulk, err = shareBulkMemory(ctx, p.link); err != nil {
		p.link.Close()
	}
	return err
}

// logLines logs what a worker prints, as printable text and at a bounded rate.
// It always reads on, so that a talkative module never blocks.
func logLines(output *os.File, log hclog.Logger) {
	const linesPerMinute = 100
	defer output.Close()
	in := bufio.NewReaderSize(output, 1024)
	var since time.Time
	for lines := 0; ; {
		line, _, err := in.ReadLine()
		if err != nil {
			return
		}
		if time.Since(since) > time.Minute {
			since, lines = time.Now(), 0
		}
		if len(line) == 0 {
			continue
		}
		if lines++; lines <= linesPerMinute {
			log.Warn("worker output", "text", plain.Text(string(line)))
		} else if lines == linesPerMinute+1 {
			log.Warn("worker output is too fast; dropping it for up to a minute")
		}
	}
}

func (p *process) reap(cmd *exec.Cmd) {
	// While it is unreaped, its id cannot be reused, so this reaches only helpers that it started.
	for errors.Is(unix.Waitid(unix.P_PID, p.pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = unix.Kill(-p.pid, unix.SIGKILL)
	_ = cmd.Wait() // ProcessState has the outcome
	p.reaped = true
	p.noteExit(unix.WaitStatus(cmd.ProcessState.Sys().(syscall.WaitStatus)))
	if p.exitReason == nil {
		p.exitReason = fmt.Errorf("the worker ended unexpectedly (%v)", cmd.ProcessState)
	}
	close(p.exited)
}

// setExitReason records why the worker is about to end.
func (p *process) setExitReason(why error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exitReason == nil {
		p.exitReason = why
	}
}

func (p *process) kill(why error) {
	p.setExitReason(why)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.reaped {
		p.end(Hung)
		_ = unix.Kill(p.pid, unix.SIGKILL)
	}
}

// watch kills the worker when a call has stayed in the device too long, or when
// the worker itself stops answering.
func (p *process) watch() {
	defer p.bulk.close()
	// Callers must not wait for the exit: a call stuck in a driver can outlast SIGKILL.
	defer p.link.Close()
	timer := time.NewTimer(pulseInterval)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-p.link.Done():
			return
		case <-p.exited:
			return
		}
		hangTimeout := time.Duration(p.hangTimeout.Load())
		ctx, cancel := context.WithTimeout(context.Background(), max(hangTimeout, pulseInterval))
		stalled, err := pulse.Call(ctx, p, control.None{})
		cancel()
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			p.kill(fmt.Errorf("the worker did not answer for %v, and was ended", hangTimeout))
			return
		case !p.alive():
			return
		case err != nil || stalled < 0:
			p.kill(errors.New("the worker's answer to a pulse made no sense, and it was ended"))
			return
		case stalled >= hangTimeout:
			p.kill(fmt.Errorf("a call hung in the module for %v, and the worker was ended; if the device is just slow, raise hang_timeout", hangTimeout))
			return
		}
		timer.Reset(max(min(pulseInterval, hangTimeout-stalled), minPulseGap))
	}
}

func (p *process) alive() bool {
	select {
	case <-p.link.Done():
		return false
	default:
		return true
	}
}

// stop lets the worker close its devices, but not for long.
func (p *process) stop() {
	p.mu.Lock()
	if p.alive() {
		p.end(Dismissed)
	}
	p.mu.Unlock()
	p.link.Close()
	select {
	case <-p.exited:
	case <-time.After(exitGrace + exitGrace/2):
		p.kill(errors.New("the worker was closed"))
	}
}
