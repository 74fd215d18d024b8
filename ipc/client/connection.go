package client

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// The pause between tries to reach the daemon doubles from one to the other.
const (
	firstPause   = 2 * time.Millisecond
	longestPause = 100 * time.Millisecond
)

// denialMoment is how long a socket that this user has opened before may deny
// it and still be waited for. systemd sets a new socket's owner after making it.
const denialMoment = 2 * time.Second

// A connection is one of the links that a Client has over its life.
type connection struct {
	*link.Link
	euid      int
	untrusted error // why no key may be sent to this peer
	// firstDenial is when the socket first denied a successor to this connection.
	firstDenial atomic.Pointer[time.Time]

	sharing gate
	shared  atomic.Bool // the daemon has mapped the client's arena
	// refused is why it would not, and is kept until refusedUntil so that
	// requests that fit in a frame do not ask every time. sharing guards both.
	refused      error
	refusedUntil time.Time
}

// usable reports whether conn is up and still speaks for the right user.
func (conn *connection) usable() bool {
	return conn != nil && !isDone(conn.Done()) && conn.euid == os.Geteuid()
}

// denialMayPass reports whether err, from dialling a successor, is a denial worth
// waiting out. All calls share one moment, so that a lasting one delays only the first.
func (conn *connection) denialMayPass(err error) bool {
	if !errors.Is(err, os.ErrPermission) || conn.euid != os.Geteuid() {
		return false
	}
	now := time.Now()
	conn.firstDenial.CompareAndSwap(nil, &now)
	return now.Sub(*conn.firstDenial.Load()) < denialMoment
}

// connect returns a usable connection, dialling at most once.
func (c *Client) connect(ctx context.Context) (*connection, error) {
	if conn := c.current.Load(); conn.usable() {
		return conn, nil
	}
	if err := c.dialing.enter(ctx); err != nil {
		return nil, err
	}
	defer c.dialing.leave()
	old := c.current.Load()
	switch {
	case c.isClosed():
		return nil, ErrClosed
	case old.usable():
		return old, nil
	case old != nil:
		old.Close()
	}
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed() {
		conn.Close()
		return nil, ErrClosed
	}
	c.current.Store(conn)
	return conn, nil
}

func (c *Client) dial(ctx context.Context) (*connection, error) {
	euid := os.Geteuid()
	l, err := link.Dial(ctx, c.options.Socket, "go")
	if err != nil {
		return nil, err
	}
	if c.options.Provider != "" {
		if _, err := control.Pin.Call(ctx, l, c.options.Provider); err != nil {
			l.Close()
			return nil, err
		}
	}
	return &connection{Link: l, euid: euid, untrusted: l.CheckPeer(c.options.TrustedUsers), sharing: newGate()}, nil
}

// retry runs attempt, and runs it again on a new connection whenever the
// daemon goes away, until the client's patience runs out.
func (c *Client) retry(ctx context.Context, attempt func(context.Context, *connection) error) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	var giveUp time.Time
	for pause := time.Duration(0); ; pause = min(max(2*pause, firstPause), longestPause) {
		conn, err := c.connect(ctx)
		away := errors.Is(err, op.ErrUnavailable) || c.current.Load().denialMayPass(err)
		if err == nil {
			err = attempt(ctx, conn)
			away = errors.Is(err, link.ErrBroken)
		}
		if !away {
			return c.explain(err)
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(c.options.ReconnectWait)
		} else if time.Now().After(giveUp) {
			return c.explain(err)
		}
		select {
		case <-time.After(pause):
		case <-c.closed:
			return ErrClosed
		case <-ctx.Done():
			return errors.Join(c.explain(ctx.Err()), err)
		}
	}
}

// unrepeatable turns a lost connection into an error that retry passes on.
func unrepeatable(err error, why string) error {
	if errors.Is(err, link.ErrBroken) {
		return op.ErrUnavailable.Errorf("%s: %v", why, err)
	}
	return err
}

// A gate is a mutex whose waiters can give up.
type gate chan struct{}

func newGate() gate { return make(gate, 1) }

func (g gate) enter(ctx context.Context) error {
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g gate) leave() { <-g }

func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
