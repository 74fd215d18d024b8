package kstat

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/internal/spawn"
)

// pipeGrace is how long a finished command's children may hold its output
// open, as the master of a shared SSH connection does.
const pipeGrace = 500 * time.Millisecond

// A document is the content of one file, or a command's output.
type document struct {
	origin, text string
}

// A source is a glob of files, or a command.
type source struct {
	path    string
	command []string
	dir     string
	timeout time.Duration
	// busy holds a token while a reading is under way, even one that its caller
	// gave up on. A driver that hangs then costs one thread, not one a reading.
	busy chan struct{}
	// text, if set, stands in for the file or command.
	text func() string
}

func (s *source) String() string {
	if s.path != "" {
		return printable(s.path)
	}
	return "command `" + printable(strings.Join(s.command, " ")) + "`"
}

// read returns within twice the time limit, whatever the driver or command
// does: once to wait for its turn, and once for the reading.
func (s *source) read(ctx context.Context) ([]document, error) {
	if s.text != nil {
		return []document{{s.String(), s.text()}}, nil
	}
	select {
	case s.busy <- struct{}{}:
	case <-time.After(s.timeout):
		return nil, s.tooSlow()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	limited, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	type result struct {
		docs []document
		err  error
	}
	done := make(chan result, 1)
	go func() {
		defer func() { <-s.busy }()
		read := s.readFiles
		if s.path == "" {
			read = s.runCommand
		}
		docs, err := read(limited)
		if err == nil {
			if err = tidy(docs); err != nil {
				docs, err = nil, fmt.Errorf("%s has %w", s, err)
			}
		}
		done <- result{docs, err}
	}()
	select {
	case r := <-done:
		if r.err == nil || limited.Err() == nil {
			return r.docs, r.err
		}
	case <-limited.Done():
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, s.tooSlow()
}

func (s *source) tooSlow() error {
	return fmt.Errorf("%s timed out after %s: check that it answers, or raise counters.timeout", s, s.timeout)
}

// readFiles opens each file afresh, since some drivers take their figures at
// open. It reads only files that the path names: others may hold key registers.
func (s *source) readFiles(ctx context.Context) ([]document, error) {
	names, err := filepath.Glob(s.path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s, err)
	}
	if len(names) == 0 {
		return nil, explainFileError(s.path, whyNoMatch(s.path))
	}
	if len(names) > maxFiles {
		return nil, fmt.Errorf("%s matches %w", s, errTooManyFiles)
	}
	docs, room := make([]document, len(names)), maxOutput
	for i, name := range names {
		text, err := readFile(ctx, name, room)
		if err != nil {
			return nil, explainFileError(name, err)
		}
		docs[i] = document{printable(name), text}
		room -= len(text)
	}
	return docs, nil
}

// whyNoMatch recovers the error that Glob keeps to itself.
func whyNoMatch(glob string) error {
	fixed := glob
	if i := strings.IndexAny(glob, `*?[\`); i >= 0 {
		fixed = filepath.Dir(glob[:i]+"x") + "/."
	}
	if _, err := os.Stat(fixed); err != nil {
		return err
	}
	return fs.ErrNotExist
}

func explainFileError(name string, err error) error {
	name = printable(name)
	var pathErr *fs.PathError
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot read %s: permission denied: let the daemon's user read it, or use a counters.command under a narrow sudo rule", name)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("cannot read %s: no such file: check that the driver is loaded, or set counters.path", name)
	case errors.As(err, &pathErr):
		err = pathErr.Err
	}
	return fmt.Errorf("cannot read %s: %w", name, err)
}

func readFile(ctx context.Context, name string, limit int) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	// O_NONBLOCK keeps the open of a FIFO from waiting for a writer.
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { f.Close() })()
	out := cappedBuffer{limit: limit}
	if _, err := io.Copy(&out, f); err != nil {
		return "", err
	}
	return out.text.String(), nil
}

func (s *source) runCommand(ctx context.Context) ([]document, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stdout := cappedBuffer{limit: maxOutput, overflow: stop}
	stderr := cappedBuffer{limit: 4096, lossy: true}
	cmd := exec.CommandContext(ctx, s.command[0], s.command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = pipeGrace
	err := spawn.Unprivileged(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	var exit *exec.ExitError
	switch {
	case stdout.full:
		return nil, fmt.Errorf("%s printed %w", s, errTooLong)
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return []document{{s.String(), stdout.text.String()}}, nil
	case !errors.As(err, &exit):
		return nil, fmt.Errorf("cannot run %s: %s: set counters.command or counters.path", s, printable(err.Error()))
	case stderr.text.Len() > 0:
		return nil, fmt.Errorf("%s failed with %w: %s", s, err, excerpt(stderr.text.String()))
	}
	return nil, fmt.Errorf("%s failed with %w: try it as the daemon's user", s, err)
}

// A cappedBuffer keeps at most limit bytes.
type cappedBuffer struct {
	limit int
	// lossy drops the excess instead of failing.
	lossy bool
	// overflow, if set, is called when the limit is passed.
	overflow func()

	text strings.Builder
	full bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	room := b.limit - b.text.Len()
	b.text.Grow(min(room, len(p))) // which doubles, and so leaves less garbage than Write
	b.text.Write(p[:min(room, len(p))])
	if len(p) <= room || b.lossy {
		return len(p), nil
	}
	b.full = true
	if b.overflow != nil {
		b.overflow()
	}
	return room, errTooLong
}
