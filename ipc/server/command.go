package server

import (
	"github.com/p11accel/p11accel/ipc"
)

// How many of a user's requests run at once. The rest wait.
const (
	commandsPerUser = 8
	listingsPerUser = 2
)

// A lane holds back one user's commands, or its listings. Their replies grow
// with the number of keys, and their size is unknown until they have been
// built. So few are built at once, and none while earlier ones lie unread.
type lane struct {
	running   chan struct{} // one for each
	maxUnread int64
	freed     chan struct{} // the user's unread replies have shrunk
}

func newLane(width int, maxUnread int64) lane {
	return lane{running: make(chan struct{}, width), maxUnread: maxUnread, freed: make(chan struct{}, 1)}
}

func (l *lane) wake() {
	select {
	case l.freed <- struct{}{}:
	default:
	}
}

func (l *lane) leave() { <-l.running }

// laneFor returns nil for a request whose reply is small and quick.
func (u *usage) laneFor(t ipc.Type) *lane {
	if t == ipc.TypeControl {
		return &u.commands
	}
	if t == ipc.TypeListKeys || t == ipc.TypeMakePair { // a pair is small, but can take seconds to make
		return &u.listings
	}
	return nil
}

// enter waits for a place in l. It reports false if the connection closes first.
func (c *conn) enter(l *lane) bool {
	for c.await(l.running) {
		if !c.awaitMemory(l) {
			l.leave()
			return false
		}
		caughtUp := c.whenCaughtUp()
		if caughtUp == nil {
			return true
		}
		l.leave() // to a connection that reads
		select {
		case <-caughtUp:
		case <-c.ctx.Done():
		}
	}
	return false
}

func (c *conn) await(place chan<- struct{}) bool {
	select {
	case place <- struct{}{}:
		return true
	case <-c.ctx.Done():
		return false
	}
}

func (c *conn) awaitMemory(l *lane) bool {
	u := c.account.user
	defer l.wake() // the next may fit too
	for u.unread.Load() > l.maxUnread && !c.closed.Load() {
		u.starved.Add(1)
		select {
		case <-l.freed:
		case <-c.ctx.Done():
		}
		u.starved.Add(-1)
	}
	return !c.closed.Load()
}

// whenCaughtUp returns a channel that closes once the peer has taken every reply, or nil if it has.
func (c *conn) whenCaughtUp() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held > 0 && c.caughtUp == nil {
		c.caughtUp = make(chan struct{})
	}
	return c.caughtUp
}
