package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/server/internal/transport"
)

// A connection is not read while it has this much outstanding.
const (
	maxPending      = 1024
	maxPendingBytes = 16 << 20
	maxUnsent       = 1 << 20
	// fewPending stands in for maxPending while its user holds a great deal.
	fewPending = 16
)

var (
	errStalled  = op.ErrDeadline.Errorf("stalled: it left a frame unfinished or a reply unread")
	errHoarding = op.ErrOverloaded.Errorf("too many unread replies")
)

// A conn is one connection. Its transport, memory and session last until
// it has closed and the last request and poller have let go of it.
type conn struct {
	service   *service
	transport transport.Conn
	account   account
	keep      bool
	ctx       context.Context
	cancel    context.CancelFunc
	closed    atomic.Bool
	hungUp    atomic.Bool

	turns  atomic.Int32 // pollers that want to read; the first one may
	reader              // that poller's alone

	mu           sync.Mutex
	peer         Peer
	holders      int // pollers and pending requests
	pending      int
	pendingBytes int
	answering    int
	paused       bool
	reported     bool // its refusal has gone to Options.Refused
	midFrame     bool // also before Hello
	lastFrame    time.Time
	stall        *time.Timer // non-nil while armed
	writer
}

func newConn(s *service, t transport.Conn, peer Peer) *conn {
	c := &conn{service: s, transport: t, peer: peer, holders: 1, midFrame: true, lastFrame: time.Now()}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.account, c.keep = s.quota.open(peer.UID)
	return c
}

func (c *conn) begin() error {
	if c.account.refusal != nil { // now, since it may never say Hello
		c.report(c.account.refusal)
	}
	err := c.transport.Start(c)
	if err != nil {
		c.report(op.ErrOverloaded.Errorf("cannot watch another connection: %w", err))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil || !c.keep {
		c.closeLocked()
	}
	c.armStall()
	c.letGo()
	return err
}

// Ready implements [transport.Receiver].
func (c *conn) Ready(events transport.Events, scratch []byte) {
	c.mu.Lock()
	if c.closed.Load() {
		c.mu.Unlock()
		return
	}
	c.holders++
	if events&transport.Writable != 0 {
		c.blocked = false
		c.flush()
	}
	c.mu.Unlock()

	if events&transport.HungUp != 0 {
		c.hungUp.Store(true)
	}
	if events&transport.Readable != 0 && c.turns.Add(1) == 1 {
		more := c.read(scratch)
		if c.turns.Swap(0) > 1 || more {
			c.transport.Schedule()
		}
	}

	c.mu.Lock()
	c.letGo()
	c.mu.Unlock()
}

// mayStart reports whether another request may begin. If not, the
// connection is scheduled again when one may.
func (c *conn) mayStart() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = c.backedUp()
	if c.paused && c.hungUp.Load() {
		c.closeLocked()
	}
	return !c.paused && !c.closed.Load() && !c.service.draining.Load()
}

func (c *conn) backedUp() bool {
	// Slowing a user's busiest connections leaves room for its others, and memory where it is.
	if (c.blocked || c.pending >= fewPending) && (c.account.full() || c.account.crowded()) {
		return true
	}
	// Even a few requests add up over thousands of connections.
	if c.pending > 0 && c.account.swamped() || c.answering > 0 && c.account.answeringMany() {
		return true
	}
	return c.pending >= maxPending || c.pendingBytes >= maxPendingBytes ||
		c.answering >= c.service.policy.maxAnswering || len(c.unsent) >= maxUnsent
}

// A charge is what one pending request counts for.
type charge struct {
	buffered, shared, answering int
}

func (c *conn) started(cost charge) {
	c.account.buffer(cost.buffered)
	c.account.user.pending.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holders++
	c.pending++
	c.pendingBytes += cost.buffered + cost.shared
	c.answering += cost.answering
}

// finished replies to a request that was started.
func (c *conn) finished(request ipc.Header, cost charge, reply ipc.Message, err error) {
	c.account.buffer(-cost.buffered)
	c.account.user.pending.Add(-1)
	size, err := c.measure(request, reply, err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue(request, reply, size, err)
	c.pending--
	c.pendingBytes -= cost.buffered + cost.shared
	c.answering -= cost.answering
	c.flush()
	c.letGo()
}

// progressed is called with c.mu held whenever less is outstanding than before.
func (c *conn) progressed() {
	if c.paused && !c.backedUp() {
		c.paused, c.lastFrame = false, time.Now()
		c.transport.Schedule()
	}
	c.closeIfDrained()
}

func (c *conn) closeIfDrained() {
	if c.service.draining.Load() && c.pending == 0 && len(c.unsent) == 0 && !c.writing {
		c.closeLocked()
	}
}

// armStall is called with c.mu held.
func (c *conn) armStall() {
	if timeout := c.service.policy.stallTimeout; timeout > 0 && c.stall == nil && !c.closed.Load() {
		c.stall = time.AfterFunc(timeout/4, c.checkStall)
	}
}

func (c *conn) checkStall() {
	c.mu.Lock()
	c.stall = nil
	timeout := c.service.policy.stallTimeout
	toRead := timeout
	if c.account.user.starved.Load() > 0 { // others wait for the memory
		toRead /= 4
	}
	stalled := c.blocked && time.Since(c.lastWrite) > toRead ||
		c.midFrame && !c.paused && time.Since(c.lastFrame) > timeout
	if c.blocked || c.midFrame {
		c.armStall()
	}
	c.mu.Unlock()
	if stalled {
		c.drop(errStalled)
	}
}

// drop closes the connection for the peer's fault, unless it has closed already.
func (c *conn) drop(cause error) {
	if !c.closed.Load() {
		c.reject(cause)
	}
}

// reject ends the connection over a frame, whether or not the peer is still there.
func (c *conn) reject(cause error) {
	if errors.Is(cause, ipc.ErrMalformed) {
		cause = fmt.Errorf("%w: %w", op.ErrInvalid, cause)
	}
	c.report(cause)
	c.close()
}

// report passes on the first reason for which the connection is turned away.
func (c *conn) report(cause error) {
	c.mu.Lock()
	peer, again := c.peer, c.reported
	c.reported = true
	c.mu.Unlock()
	if !again {
		c.service.refuse(peer, cause)
	}
}

// refuse passes on the reason for which one frame is turned away, and returns it.
func (c *conn) refuse(cause error) error {
	if cause != nil {
		c.service.refuse(c.peer, cause)
	}
	return cause
}

func (c *conn) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeLocked()
}

func (c *conn) closeLocked() {
	if c.closed.Swap(true) {
		return
	}
	c.cancel()
	if c.stall != nil {
		c.stall.Stop()
	}
	c.transport.Shutdown()
	c.holders++
	c.letGo()
}

// letGo is called with c.mu held.
func (c *conn) letGo() {
	if c.holders--; c.holders == 0 && c.closed.Load() {
		go c.free()
	}
}

func (c *conn) free() {
	c.transport.Close()
	c.keepPartial(nil)
	if c.unmap != nil {
		c.unmap()
	}
	c.account.buffer(-len(c.unsent))
	c.account.holdUnread(-c.held)
	clear(c.unsent)
	c.account.close()
	if c.session != nil {
		c.session.Close()
	}
	c.service.remove(c)
}
