// Package worker runs a provider.Provider in a supervised child process, so
// that a crash or a hang there costs only a retry. It does not know what the
// child runs. Start at [Pool.Open] in the daemon, and at [Serve] in the child.
//
// The daemon does not trust a worker: every request goes through process.call,
// which bounds the wait and the error. Package provider validates the rest.
//
// A [Provider] has a supervisor for each of its workers (supervise.go), and
// sends each task to the least busy of them that can have its key (choose.go).
//
// In the daemon, Provider.driving, keyCopy.loading and bulkMemory.mu are held
// across a call to the worker, and never together. Provider.mu,
// Provider.choosing, Pool.mu and process.mu come after them, and nothing is
// taken under those. In the child, Child.mu is the only lock, and comes
// before any of a device's own.
package worker

import (
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
	"github.com/p11accel/p11accel/ipc/control"
)

// Command is the argument that makes the daemon's binary a worker.
const Command = "worker"

// socketFD is where a worker finds its end of the socketpair.
const socketFD = 3

// Devices, keys and streams share one space of handles. An operation with no
// key names its device instead.
const (
	// pulse never enters the device. It says how long the oldest call has been in there.
	pulse control.Command[control.None, time.Duration] = "pulse"
	probe control.Command[uint32, report]              = "probe"
	load  control.Command[loadRequest, loaded]         = "load"
	// abandon ends the load with this id, if it is under way.
	abandon control.Command[uint64, control.None] = "abandon"
)

// A report is a provider.State in a form that JSON can carry.
type report struct {
	State provider.State // without Down
	Down  *op.Error
}

type loadRequest struct {
	ID     uint64
	Device uint32
	Source provider.KeySource
}

type loaded struct {
	Handle uint32
	Facts  provider.KeyFacts
}
