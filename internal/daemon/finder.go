package daemon

import (
	"context"
	"time"
)

const (
	// findTimeout is how long a start or a reload waits for tokens to find their keys. They go on afterwards.
	findTimeout = 5 * time.Second
	// Keys that are missing are looked for again after findPause, or after
	// findRest times as long as the last try took, so that tokens are mostly left alone.
	findPause = time.Second
	findRest  = 20
)

// findKeys looks for keys on their tokens until ctx ends. It does so unasked,
// so that status, metrics and listings need only read what is known.
func (d *daemon) findKeys(ctx context.Context) {
	var waiters []chan struct{}
	for pause := findPause; ctx.Err() == nil; {
		if waiters == nil {
			waiters = d.awaitSearch(ctx, pause)
		}
		sweep, cancel := context.WithCancel(ctx)
		finished, began := make(chan int), time.Now()
		go func() { finished <- d.engine.Keys.Find(sweep) }()
		select {
		case found := <-finished:
			if found > 0 {
				d.expectWork()
			}
			for _, done := range waiters {
				close(done)
			}
			waiters, pause = nil, max(findPause, findRest*time.Since(began))
		case done := <-d.finds: // the definitions have changed under it
			waiters = append(waiters, done)
			cancel()
			<-finished
		}
		cancel()
	}
}

// awaitSearch returns when someone asks for a search, or a pause after a key is in doubt. An idle daemon has no timer here.
func (d *daemon) awaitSearch(ctx context.Context, pause time.Duration) (waiters []chan struct{}) {
	var paused <-chan time.Time
	for doubts := d.engine.Keys.Doubts(); ; doubts = nil {
		select {
		case <-doubts:
			paused = time.After(pause)
		case done := <-d.finds:
			return append(waiters, done)
		case <-paused:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

// findNow starts a search at once, and waits a while for it.
func (d *daemon) findNow() {
	done, timeout := make(chan struct{}), time.After(findTimeout)
	select {
	case d.finds <- done:
	case <-timeout:
		return
	}
	select {
	case <-done:
	case <-timeout:
	}
}
