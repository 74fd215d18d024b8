package doctor

import (
	"context"

	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/control/evidence"
)

// checkForeignTraffic warns of an outage that has not happened yet.
func (e *exam) checkForeignTraffic(ctx context.Context) {
	if !e.status.RequireHardware {
		return
	}
	// An older daemon does not say, and any other failure has been reported for the counters themselves.
	found, _ := evidence.Foreign.Call(ctx, e.link, control.None{})
	for _, f := range found {
		e.report(Warning, "if others are meant to use the device, set `shared: true` in that provider's `counters`",
			"%s: %s shows foreign traffic, about %.0f operations a second that this daemon did not send: if that drowns a probe, require_hardware will refuse work",
			f.Provider, f.Counter, f.Rate)
	}
}
