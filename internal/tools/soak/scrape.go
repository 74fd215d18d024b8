package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const scrapeInterval = 200 * time.Millisecond

// A monitor reads the daemon as Prometheus and an operator would.
type monitor struct {
	address  string
	reserved *os.File
	// up is read-held by a scrape, and held while the daemon is replaced.
	up           sync.RWMutex
	scrapes      atomic.Int64
	firstFailure atomic.Pointer[error]
}

// reserve binds a port without listening, so that no caller's connection takes it between two daemons.
func (m *monitor) reserve() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	m.reserved = os.NewFile(uintptr(fd), "metrics port")
	if err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})); err != nil {
		return err
	}
	bound, err := unix.Getsockname(fd)
	if err == nil {
		m.address = fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port)
	}
	return err
}

// get reports whether a path answers 200.
func (m *monitor) get(path string) (good bool, err error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	response, err := client.Get("http://" + m.address + path)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode == http.StatusOK, err
}

// scrape reads the metrics and the status until ctx ends. A daemon that runs must answer.
func (r *rig) scrape(ctx context.Context) {
	m := &r.monitor
	for ; ctx.Err() == nil; pause(ctx, scrapeInterval) {
		m.up.RLock()
		good, err := m.get("/metrics")
		if err == nil && !good {
			err = errors.New("/metrics did not answer 200")
		}
		_, statusErr := r.status(context.WithoutCancel(ctx))
		m.up.RUnlock()
		if err = errors.Join(err, statusErr); err != nil {
			m.firstFailure.CompareAndSwap(nil, &err)
		}
		m.scrapes.Add(1)
	}
}

// wantDegraded fails unless both the status and /healthz say that something is wrong.
func (r *rig) wantDegraded(ctx context.Context) error {
	r.monitor.up.RLock()
	defer r.monitor.up.RUnlock()
	status, statusErr := r.status(ctx)
	healthy, err := r.monitor.get("/healthz")
	switch err = errors.Join(statusErr, err); {
	case err != nil:
		return err
	case !status.Degraded:
		return errors.New("the status was healthy")
	case healthy:
		return errors.New("/healthz answered 200")
	}
	return nil
}

func (m *monitor) trouble() error {
	if first := m.firstFailure.Load(); first != nil {
		return fmt.Errorf("a scrape failed: %w", *first)
	}
	return nil
}
