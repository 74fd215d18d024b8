package server

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/server/internal/epoll"
)

// Options configure a Server.
type Options struct {
	Log hclog.Logger
	// Worker marks a worker's end of its socketpair: Worker and Batch frames
	// are accepted, and the one peer is neither limited nor timed.
	Worker bool
	// Refused, if set, hears once of each connection or frame that is turned away,
	// with an error that has an [op.Code]. It does not hear of a Session's errors.
	Refused func(Peer, error)
}

// A Server has no goroutine per connection, and does not read by itself:
// someone calls [Server.Run], or [Server.Poll] from any number of goroutines.
type Server struct {
	service *service
	poller  *epoll.Poller
	log     hclog.Logger
}

// New returns a server with no connections and no limits.
func New(handler Handler, options Options) (*Server, error) {
	if options.Log == nil {
		options.Log = hclog.NewNullLogger()
	}
	poller, err := epoll.New()
	if err != nil {
		return nil, err
	}
	return &Server{service: newService(handler, options.policy(), options.Refused), poller: poller, log: options.Log}, nil
}

// SetLimits applies to what is asked for from now on.
func (s *Server) SetLimits(limits Limits) { s.service.quota.setLimits(limits) }

// Limits returns what was last set.
func (s *Server) Limits() Limits { return s.service.quota.currentLimits() }

// Serve accepts connections until l is closed.
func (s *Server) Serve(l *net.UnixListener) {
	for failing := false; ; {
		c, err := l.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			err = s.ServeConn(c)
		}
		if err != nil {
			if !failing {
				s.log.Error("cannot accept connections; raise the open-file limit if it was reached", "error", err)
			}
			time.Sleep(20 * time.Millisecond)
		}
		failing = err != nil
	}
}

// ServeConn takes over one connection.
func (s *Server) ServeConn(c *net.UnixConn) error {
	socket, err := s.poller.Adopt(c)
	if lost, ok := errors.AsType[*epoll.NoDescriptorError](err); ok {
		s.service.refuse(peerOf(lost.Caller), op.ErrOverloaded.Errorf("%w: %s", lost, raiseOpenFiles))
	}
	if err != nil {
		return err
	}
	return s.service.add(socket, peerOf(socket.Caller))
}

func peerOf(c epoll.Credentials) Peer { return Peer{PID: c.PID, UID: c.UID, Groups: c.Groups} }

// Run polls until Close.
func (s *Server) Run() { s.poller.Run() }

// Poll gives the connections that are ready a turn at reading, fairly between
// users, and for a bounded time. If wait is set and none is ready, it first
// sleeps until one is or [Server.Wake] is called.
//
// The goroutines that compute call it between batches, so that a request is
// read, computed and answered with no switch of thread.
func (s *Server) Poll(wait bool) { s.poller.Poll(wait) }

// Relay polls for as long as idle is true, at less cost than Poll while nothing is being computed.
func (s *Server) Relay(idle func() bool) { s.poller.Relay(idle) }

// Wake ends one Poll's sleep, or the next one's if none sleeps.
func (s *Server) Wake() { s.poller.Wake() }

// Drain starts no more requests, and closes each connection once its replies
// have been written. Polling must go on meanwhile.
func (s *Server) Drain(ctx context.Context) error { return s.service.drain(ctx) }

// Close drops every connection and ends Run.
func (s *Server) Close() {
	s.service.closeAll()
	s.poller.Close()
}
