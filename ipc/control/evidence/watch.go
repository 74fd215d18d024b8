package evidence

import (
	"context"
	"sync"
	"time"

	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/kstat"
)

// ErrNoKeyProbes keeps an older daemon, which would probe with a throwaway key instead, from seeming to speak for the one that was named.
var ErrNoKeyProbes = op.ErrInvalid.Errorf("this daemon cannot verify a named key: restart it if it was upgraded")

// Watch is [Verify], and reports on that provider's probe meanwhile.
func Watch(ctx context.Context, t control.Transport, check audit.Check, report func(kstat.Progress)) (audit.Result, error) {
	defer Follow(ctx, t, func(provider string, p kstat.Progress) {
		if provider == check.Provider {
			report(p)
		}
	})()
	result, err := Verify.Call(ctx, t, check)
	if err == nil && check.Key != "" && result.Key != check.Key {
		return audit.Result{}, ErrNoKeyProbes
	}
	return result, err
}

// Follow reports each second on the probes that are under way, until it is stopped.
func Follow(ctx context.Context, t control.Transport, report func(provider string, p kstat.Progress)) (stop func()) {
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-done:
				return
			}
			all, err := VerifyProgress.Call(ctx, t, control.None{})
			if err != nil { // an older daemon does not say, and any other failure is the probe's too
				return
			}
			for provider, p := range all {
				report(provider, p)
			}
		}
	})
	return func() {
		close(done)
		wg.Wait()
	}
}
