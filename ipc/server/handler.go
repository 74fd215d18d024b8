package server

import (
	"context"

	"github.com/p11accel/p11accel/ipc"
)

// A Peer is who was at the other end of a connection when it was made.
type Peer struct {
	PID    int
	UID    uint32
	Groups []uint32 // primary and supplementary
	Client string   // what it calls itself; untrusted
	Takes  ipc.Takes
}

// A Handler gives meaning to requests.
type Handler interface {
	// Connect answers Hello, or refuses the connection. It must not block.
	// The server fills in the Welcome's Version.
	Connect(peer Peer) (Session, ipc.Welcome, error)
}

// A Session serves one connection.
type Session interface {
	// Start begins an Operate or Update, and calls work.Finish exactly once,
	// from any goroutine. It runs in the polling goroutine and must not block.
	Start(work *Work)

	// Answer serves every other request but Hello and ShareMemory. Release, Advise
	// and Fallbacks run in the polling goroutine, in order, and must not block;
	// the rest get a goroutine each. ctx ends when the connection does.
	// The request's bytes are wiped afterwards, so copy what is kept.
	Answer(ctx context.Context, request ipc.Request) (ipc.Message, error)

	// Close is called once the connection is gone and its work has finished.
	Close()
}
