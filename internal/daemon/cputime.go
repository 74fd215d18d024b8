package daemon

import (
	"context"
	"os"
	"time"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/ipc/control"
)

// cpuTime is answered here because a caller in another container cannot see these processes.
func cpuTime(context.Context, *engine.Session, control.None) (time.Duration, error) {
	return meter.FamilyCPU(os.Getpid())
}
