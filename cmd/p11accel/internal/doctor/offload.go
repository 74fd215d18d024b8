package doctor

import (
	"slices"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/control"
)

// checkOffload explains a counter that stands still, and warns of work that the trip makes dearer.
func (e *exam) checkOffload() {
	e.check = "offload"
	if e.status == nil {
		return
	}
	onlyCPU := !slices.ContainsFunc(e.status.Providers, func(p control.ProviderStatus) bool { return p.Type != config.TypeCPU })
	if kept := e.status.Explanation(); kept != "" {
		e.report(Note, "", "%s; %s", kept, control.SendKept)
	} else if e.status.Offload.Offload == config.OffloadAlways && onlyCPU && !e.status.RequireHardware {
		e.report(Note, "set `offload: when-faster`", "every PEM key's work is sent, though the trip makes some dearer, such as P-256")
	}
}
