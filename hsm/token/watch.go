package token

import (
	"sync"
	"time"
)

const (
	// maxGrace is the longest that key generation or a queue can stop a call's clock.
	maxGrace = 5 * time.Minute
	// A call that returns after this long shows that the device is behind, but
	// moving. Quick ones show nothing: they pass a stuck call just as well.
	slowCall = 500 * time.Millisecond
)

// A Watch times the calls that are inside a module, so that someone outside
// can tell a hang. The zero value is ready.
type Watch struct {
	mu         sync.Mutex
	last       uint64
	calls      map[uint64]time.Time
	generating int
	restarted  time.Time // when a generation or a slow call last ended
}

func (w *Watch) enter() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.calls == nil {
		w.calls = map[uint64]time.Time{}
	}
	w.last++
	w.calls[w.last] = time.Now()
	return w.last
}

func (w *Watch) leave(call uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); now.Sub(w.calls[call]) > slowCall {
		w.restarted = now
	}
	delete(w.calls, call)
}

// Generating stops the clock until done is called. It stops it for every call,
// because many devices do nothing else while they generate a key.
func (w *Watch) Generating() (done func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.generating++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.generating--
		w.restarted = time.Now()
	}
}

// Stalled returns how long the oldest call has been inside the module, by the
// clock that key generation stops and that a slow call's return restarts.
func (w *Watch) Stalled() (longest time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, start := range w.calls {
		longest = max(longest, time.Since(start))
	}
	switch {
	case longest > maxGrace:
		return longest
	case w.generating > 0:
		return 0
	}
	return min(longest, time.Since(w.restarted))
}
