// Package stopwatch compares the speeds of short pieces of work, on a host that may be busy.
package stopwatch

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// The pieces take turns for this long, within these numbers of rounds.
const (
	enough                   = 15 * time.Millisecond
	fewestRounds, mostRounds = 3, 12
)

// Best returns the best time of each piece, which is never zero. Only this thread's
// share of the processor counts, so that a busy moment does not decide.
func Best(pieces ...func()) []time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return best(pieces, threadTime)
}

func best(pieces []func(), clock func() time.Duration) []time.Duration {
	times := make([]time.Duration, len(pieces))
	for round, start := 0, clock(); round < fewestRounds || round < mostRounds && clock()-start < enough; round++ {
		for i, piece := range pieces {
			before := clock()
			piece()
			if took := max(clock()-before, 1); round == 0 || took < times[i] {
				times[i] = took
			}
		}
	}
	return times
}

var started = time.Now()

func threadTime() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t); err != nil {
		return time.Since(started)
	}
	return time.Duration(t.Nano())
}
