package token

import (
	"sync"
	"time"
)

const (
	// maxExcuse is how long a call may put down to key generation or to a queue.
	maxExcuse = 5 * time.Minute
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
	excused    time.Time // when a generation or a slow call last ended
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
		w.excused = now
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
		w.excused = time.Now()
	}
}

// Stalled returns how long the oldest call has been inside the module with no excuse.
func (w *Watch) Stalled() (longest time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, start := range w.calls {
		longest = max(longest, time.Since(start))
	}
	switch {
	case longest > maxExcuse:
		return longest
	case w.generating > 0:
		return 0
	}
	return min(longest, time.Since(w.excused))
}
