package main

import (
	"cmp"
	"context"
	"io"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/meter"
)

const (
	// echoArgument makes this program the far end of the echo.
	echoArgument = "echo-server"
	recordSize   = 16 << 10
	inFlight     = 16
)

func compareEcho(b *bench) error {
	_, s, err := b.newSealer()
	if err != nil {
		return err
	}
	calls := make([]meter.Call, inFlight)
	for i := range calls {
		calls[i] = s.inPlace(make([]byte, recordSize))
	}
	echo, err := b.startEcho()
	if err != nil {
		return err
	}
	r := row{measure: "AES-128-GCM, 16 KiB records, 16 in flight on one connection", unit: "MB/s",
		peer: "a plain pipelined socket echo", target: 0.5}
	return b.versus(r, b.megabytes(recordSize, calls...), b.megabytes(recordSize, echo))
}

// startEcho returns a call that receives one record and lets another be sent.
func (b *bench) startEcho() (meter.Call, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	near, far := os.NewFile(uintptr(ends[0]), "echo"), os.NewFile(uintptr(ends[1]), "echo")
	defer far.Close()
	server := exec.Command(self, echoArgument)
	server.Stdin = far
	if err := server.Start(); err != nil {
		near.Close()
		return nil, err
	}

	permits := make(chan struct{}, inFlight)
	for range inFlight {
		permits <- struct{}{}
	}
	go func() {
		record := make([]byte, recordSize)
		for range permits {
			if _, err := near.Write(record); err != nil {
				return
			}
		}
	}()
	b.atEnd(func() error {
		close(permits)
		err := server.Process.Kill()
		_ = server.Wait() // it was killed
		return cmp.Or(err, near.Close())
	})
	record := make([]byte, recordSize)
	return func(context.Context) error {
		_, err := io.ReadFull(near, record)
		if err == nil {
			permits <- struct{}{}
		}
		return err
	}, nil
}

// serveEcho sends back whatever arrives on the socket that is its input.
func serveEcho() {
	buffer := make([]byte, inFlight*recordSize)
	for {
		n, err := os.Stdin.Read(buffer)
		if err == nil {
			_, err = os.Stdin.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}
