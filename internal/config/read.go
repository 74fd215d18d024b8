package config

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"
)

const (
	// writerWait is how long a named pipe may be without a writer.
	writerWait = time.Second
	// streamWait is how long a pipe or a device may take to give the whole file.
	streamWait = 10 * time.Second
)

var errTooLarge = fmt.Errorf("the file is over %d MiB, too large to be a configuration", maxFile>>20)

func read(path string) ([]byte, error) { return readWithin(path, writerWait, streamWait) }

func readWithin(path string, forWriter, forAll time.Duration) ([]byte, error) {
	// O_NONBLOCK keeps the open of a pipe from waiting for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > maxFile {
		return nil, errTooLarge
	}
	_ = f.SetReadDeadline(time.Now().Add(forAll)) // a plain file takes none
	data := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	limited := io.LimitReader(f, maxFile+1)
	_, err = data.ReadFrom(limited)
	// A pipe reads as empty before its writer has come, too.
	if err == nil && data.Len() == 0 && info.Mode()&fs.ModeNamedPipe != 0 {
		stirred := awaitWriter(f, forWriter)
		if _, err = data.ReadFrom(limited); err == nil && data.Len() == 0 && !stirred {
			return nil, fmt.Errorf("it is a pipe that nothing wrote to within %s: name a file, or start the writer first", forWriter)
		}
	}
	switch {
	case os.IsTimeout(err):
		return nil, fmt.Errorf("it is a pipe or a device, and did not end within %s: name a file", forAll)
	case data.Len() > maxFile:
		return nil, errTooLarge
	}
	return data.Bytes(), err
}

// awaitWriter reports whether a writer wrote to the pipe, or closed it, in time.
func awaitWriter(pipe *os.File, limit time.Duration) (stirred bool) {
	raw, err := pipe.SyscallConn()
	if err != nil {
		return false
	}
	// Go's own poller tells only of changes, and would miss a writer that has come and gone.
	poller, err := syscall.EpollCreate1(syscall.EPOLL_CLOEXEC)
	if err != nil {
		return false
	}
	defer syscall.Close(poller)
	deadline, events := time.Now().Add(limit), []syscall.EpollEvent{{Events: syscall.EPOLLIN}}
	err = raw.Control(func(fd uintptr) {
		if syscall.EpollCtl(poller, syscall.EPOLL_CTL_ADD, int(fd), &events[0]) != nil {
			return
		}
		for !stirred && time.Now().Before(deadline) {
			n, _ := syscall.EpollWait(poller, events, max(0, int(time.Until(deadline).Milliseconds()))+1)
			stirred = n > 0
		}
	})
	return stirred && err == nil
}
