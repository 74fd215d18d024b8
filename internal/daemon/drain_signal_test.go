package daemon

import (
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALaterSignalCutsTheDrainShort(t *testing.T) {
	for delay, want := range map[time.Duration]bool{time.Millisecond: true, time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			done, again := make(chan struct{}), make(chan os.Signal, 1)
			time.AfterFunc(delay, func() { again <- syscall.SIGTERM })
			defer time.AfterFunc(time.Minute, func() { close(done) }).Stop()
			if got := awaitDrain(t.Context(), done, again); got != want {
				t.Errorf("second signal after %s: drained = %t, want %t", delay, got, want)
			}
		})
	}
}
