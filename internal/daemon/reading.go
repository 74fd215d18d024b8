package daemon

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// readTimeout is how long a file may take. One on a network or FUSE file system can take for ever.
const readTimeout = 10 * time.Second

// maxStuck is how many reads may time out before the rest are not tried.
const maxStuck = 4

var errTooManyStuck = errors.New("it was not read, since several files before it did not answer")

// inTime returns what read does, or gives up on it and passes it to discard if it ever comes.
func inTime[T any](timeout time.Duration, read func() T, discard func(T)) (result T, err error) {
	arrived, abandoned := make(chan T), make(chan struct{})
	go func() {
		result := read()
		select {
		case arrived <- result:
		case <-abandoned:
			discard(result)
		}
	}()
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case result = <-arrived:
		return result, nil
	case <-timer.C:
		close(abandoned)
		return result, fmt.Errorf("reading it took over %s: check the file system that it is on, and the user directory", timeout)
	}
}

// readAll reads n keys on several cores. For one that takes too long, the result is what failed makes.
func readAll(n, workers int, read func(i int) reading, failed func(i int, err error) reading) []reading {
	results := make([]reading, n)
	var next, stuck atomic.Int64
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
				if stuck.Load() >= maxStuck {
					results[i] = failed(i, errTooManyStuck)
					continue
				}
				var err error
				if results[i], err = inTime(readTimeout, func() reading { return read(i) }, func(late reading) { late.Wipe() }); err != nil {
					stuck.Add(1)
					results[i] = failed(i, err)
				}
			}
		})
	}
	wg.Wait()
	return results
}
