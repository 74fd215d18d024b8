package server

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/server/internal/transport"
)

var errDraining = op.ErrUnavailable.Errorf("the daemon is stopping")

// A service is the protocol state of all of a server's connections, over any transport.
type service struct {
	handler Handler
	policy  policy
	refuse  func(Peer, error)
	quota   quota

	mu       sync.Mutex
	conns    map[*conn]struct{}
	draining atomic.Bool   // set under mu
	drained  chan struct{} // closed once draining is set and conns is empty
}

func newService(handler Handler, p policy, refused func(Peer, error)) *service {
	if refused == nil {
		refused = func(Peer, error) {}
	}
	return &service{
		handler: handler, policy: p, refuse: refused,
		quota: quota{budget: p.budget, users: map[uint32]*usage{}},
		conns: map[*conn]struct{}{}, drained: make(chan struct{}),
	}
}

// add takes over t, even if it fails.
func (s *service) add(t transport.Conn, peer Peer) error {
	s.mu.Lock()
	if s.draining.Load() {
		s.mu.Unlock()
		t.Close()
		s.refuse(peer, errDraining)
		return nil
	}
	c := newConn(s, t, peer)
	s.conns[c] = struct{}{}
	s.mu.Unlock()
	return c.begin()
}

func (s *service) remove(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	if s.draining.Load() && len(s.conns) == 0 {
		close(s.drained)
	}
}

func (s *service) stopAccepting() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.draining.Swap(true) && len(s.conns) == 0 {
		close(s.drained)
	}
	return slices.Collect(maps.Keys(s.conns))
}

func (s *service) drain(ctx context.Context) error {
	for _, c := range s.stopAccepting() {
		c.mu.Lock()
		c.closeIfDrained()
		c.mu.Unlock()
	}
	select {
	case <-s.drained:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *service) closeAll() {
	for _, c := range s.stopAccepting() {
		c.close()
	}
}
