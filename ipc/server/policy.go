package server

import (
	"math"
	"time"

	"github.com/p11accel/p11accel/ipc"
)

// A policy is what a server's peers may send, and make it hold.
type policy struct {
	worker bool // its peer is the daemon
	// stallTimeout is how long a peer may sit on half a frame or an unread
	// reply. Zero is for ever.
	stallTimeout time.Duration
	// maxAnswering is how many requests of one connection get a goroutine each.
	maxAnswering int
	budget       budget
}

// takes reports whether the peer may send frames of type t. Any other closes the connection.
func (p *policy) takes(t ipc.Type) bool {
	switch t {
	case ipc.TypeWorker, ipc.TypeBatch:
		return p.worker
	case ipc.TypeAdvise, ipc.TypeMakePair:
		return !p.worker
	}
	return ipc.TypeHello <= t && t <= ipc.TypeControl
}

// A budget bounds the requests and replies in the server's own buffers.
type budget struct {
	// Past either number of bytes, large frames are refused and busy connections wait.
	buffered, bufferedPerUser int64
	// Small frames go on until swampedPerUser, when each connection gets one request at a time.
	swampedPerUser int64
	// hoardedPerUser is well past that, which only replies that nobody reads can cause.
	hoardedPerUser int64
	// Past these bytes of a user's unread replies, its listings and its commands wait.
	unreadForListings, unreadForCommands int64
	// pendingPerUser is the number of requests at which busy connections wait.
	pendingPerUser int64
	// At these numbers of requests, and of those with a goroutine, each connection gets one at a time.
	mostPendingPerUser, answeringPerUser int64
}

// publicPolicy is for a socket that anyone may have opened.
var publicPolicy = policy{
	stallTimeout: 30 * time.Second,
	maxAnswering: 16,
	budget: budget{
		buffered: 128 << 20, bufferedPerUser: 32 << 20, swampedPerUser: 48 << 20, hoardedPerUser: 128 << 20,
		unreadForListings: 16 << 20, unreadForCommands: 32 << 20,
		pendingPerUser: 8192, mostPendingPerUser: 12288, answeringPerUser: 256,
	},
}

const unlimited = math.MaxInt64

// workerPolicy is for the daemon, which has already limited its own callers.
var workerPolicy = policy{
	worker:       true,
	maxAnswering: math.MaxInt,
	budget: budget{
		buffered: unlimited, bufferedPerUser: unlimited, swampedPerUser: unlimited, hoardedPerUser: unlimited,
		unreadForListings: unlimited, unreadForCommands: unlimited,
		pendingPerUser: unlimited, mostPendingPerUser: unlimited, answeringPerUser: unlimited,
	},
}

func (o Options) policy() policy {
	if o.Worker {
		return workerPolicy
	}
	return publicPolicy
}
