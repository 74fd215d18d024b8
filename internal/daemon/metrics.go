package daemon

import (
	"context"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/internal/daemon/metrics"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/kstat"
)

// watched is the daemon as a [metrics.Source].
type watched struct{ *daemon }

func (w watched) Status(context.Context) control.DaemonStatus {
	return w.status(keyring.Daemon())
}

func (w watched) Counters(ctx context.Context) ([]kstat.Row, []string) {
	return w.auditor.Counters(ctx)
}

func (w watched) KeyUse() (keys []control.KeyUse, unrecorded uint64) {
	if w.config().Metrics.Keys {
		keys = w.keyUse(keyring.Daemon(), true)
	}
	return keys, w.keyLog.Lost()
}

func (w watched) Alive(ctx context.Context) error { return w.engine.Ping(ctx) }

// prepareMetrics returns the server for address: none, the running one, or a
// new one that does not answer yet.
func (d *daemon) prepareMetrics(address string) (*metrics.Server, error) {
	if address == "" {
		return nil, nil
	}
	if d.metrics != nil && d.metrics.Address == address {
		return d.metrics, nil
	}
	return metrics.Listen(address, watched{d})
}

func (d *daemon) abandonMetrics(next *metrics.Server) {
	if next != nil && next != d.metrics {
		next.Close()
	}
}

func (d *daemon) commitMetrics(next *metrics.Server) {
	old := d.metrics
	if d.metrics = next; next == old {
		return
	}
	d.abandonMetrics(old)
	if next != nil {
		go func() {
			if err := next.Serve(); err != nil {
				d.log.Error("metrics are no longer served", "error", err)
			}
		}()
	}
}
