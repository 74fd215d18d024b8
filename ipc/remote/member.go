package remote

import (
	"bytes"
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/remote/mtls"
	pb "github.com/p11accel/p11accel/ipc/remote/v1"
)

const (
	pollInterval = 2 * time.Second
	// A server that is down is tried again at these intervals, and at the last once it has been for a minute.
	firstRedial, longestRedial, lateRedial = 20 * time.Millisecond, time.Second, 5 * time.Second
	// One that is silent is tried hastyDials times with no pause, since a balancer may have a better server.
	// After that it may only be swamped, so it is tried less often, and given longer.
	hastyDials, swampedRedial = 3, 8 * time.Second
	// remindInterval is how often a server hears that a key which it has replaced is still held here.
	remindInterval = time.Minute
	// shunTime is how long a server that failed a call comes last, and wrongTime one that gave a wrong result.
	shunTime, wrongTime = time.Second, time.Minute
)

var errConnecting = mtls.Errorf(control.FaultRoute, "it has not answered yet")

// A member is one address of a pool.
type member struct {
	pool          *Pool
	source        *source
	address, name string // name is what its certificate must have
	wake          chan struct{}
	stop          context.CancelFunc
	disown        func() // for provider.Task

	// Pool.mu guards the rest.
	link    *link    // nil while it is down
	last    *listing // the newest that it has given
	trouble error    // why it is down, or why its link cannot be renewed
	tried   time.Time
	lostAt  time.Time

	running              int
	turn                 uint64
	operations, failures uint64
	answered             time.Time
	shunned, wrong       time.Time // until
}

// add starts a member. p.mu is held.
func (p *Pool) add(s *source, address string) {
	ctx, stop := context.WithCancel(p.ctx)
	m := &member{pool: p, source: s, address: address, name: cmp.Or(p.settings.ServerName, s.host), wake: make(chan struct{}, 1), stop: stop, trouble: errConnecting}
	m.disown = func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		m.operations--
		m.failures++
		if m.wrong.Before(time.Now()) {
			p.log.Warn("a server gave a wrong result", "server", address)
		}
		m.wrong = time.Now().Add(wrongTime)
	}
	p.members = append(p.members, m)
	p.tasks.Go(func() { m.run(ctx) })
}

// run keeps a link to the server until ctx ends.
func (m *member) run(ctx context.Context) {
	silences, lost := 0, time.Now()
	for pause := time.Duration(0); m.rest(ctx, nil, pause); {
		began, patience := time.Now(), dialTimeout
		if silences >= hastyDials {
			patience = handshakeTimeout
		}
		l, err := m.dial(ctx, patience)
		if m.set(l, err, began); err == nil {
			m.set(nil, m.keep(ctx, l), began)
			nudge(m.source.wake) // its name may mean other addresses now
			lost = time.Now()
		}
		took := time.Since(began)
		if silences++; err == nil || took < dialTimeout {
			silences = 0
		}
		switch {
		case silences >= hastyDials:
			pause = min(time.Duration(silences-hastyDials+1)*longestRedial, swampedRedial)
		case time.Since(lost) > time.Minute:
			pause = lateRedial
		case took > longestRedial:
			pause = 0
		default:
			pause = min(max(2*pause, firstRedial), longestRedial)
		}
	}
}

// rest waits for about so long, so that a fleet's calls drift apart. It reports whether to go on.
func (m *member) rest(ctx context.Context, ended <-chan struct{}, d time.Duration) bool {
	select {
	case <-time.After(d - rand.N(d/4+1)):
	case <-m.wake:
	case <-ended:
		return false
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (m *member) dial(ctx context.Context, patience time.Duration) (*link, error) {
	own, err := m.pool.identity.Current()
	if own == nil {
		return nil, err
	}
	return dial(ctx, own, m.address, m.name, patience)
}

// keep polls through a link, and renews it as certificates change, until the server is lost.
func (m *member) keep(ctx context.Context, l *link) error {
	for reminded := time.Now(); m.rest(ctx, l.usable.Done(), m.untilPoll(l)); {
		began := time.Now()
		own, _ := m.pool.identity.Current()
		if stale := l.peer.Recheck(own, began); stale != nil || own != l.own {
			next, err := m.dial(ctx, dialTimeout)
			if err == nil {
				m.set(next, nil, began)
				l = next
				continue
			}
			if stale != nil {
				return err
			}
			m.set(l, err, began) // the old one serves until the server drops it
		}
		if err := m.poll(ctx, l, began); err != nil {
			return err
		}
		if time.Since(reminded) > remindInterval {
			reminded = began
			m.remind(ctx, l)
		}
	}
	return cmp.Or(context.Cause(l.usable), ctx.Err())
}

// poll keeps calls from a server that is slow to answer, and keeps its connection: a
// thousand idle clients that all connected again would swamp one that is only busy.
func (m *member) poll(ctx context.Context, l *link, since time.Time) error {
	marked := make(chan struct{})
	overdue := time.AfterFunc(pingTimeout, func() {
		l.quiet.Store(true)
		close(marked)
	})
	err := m.list(ctx, l, since)
	if !overdue.Stop() {
		<-marked
		l.quiet.Store(false)
	}
	return err
}

func (m *member) untilPoll(l *link) time.Duration {
	return min(pollInterval, max(time.Until(l.peer.Expires), firstRedial))
}

func (m *member) list(ctx context.Context, l *link, since time.Time) error {
	changed, err := l.list(ctx, since)
	if changed {
		m.pool.mu.Lock()
		defer m.pool.mu.Unlock()
		if m.link == l {
			m.last = l.listing.Load()
			m.pool.publish()
		}
	}
	return err
}

// remind opens the keys that are held here and that the server has replaced, so that it keeps them.
func (m *member) remind(ctx context.Context, l *link) {
	ctx, cancel := context.WithTimeout(ctx, pollInterval)
	defer cancel()
	for _, ref := range m.pool.heldKeys() {
		if o := l.listing.Load().byName[ref.Name]; o != nil && !bytes.Equal(o.ID, ref.Id) {
			_, _ = l.keys.GetKey(ctx, &pb.GetKeyRequest{Key: ref}) // if it is gone, the next call says so
		}
	}
}

// set makes l the member's link, or with nil marks it down. An earlier link finishes its calls.
func (m *member) set(l *link, trouble error, tried time.Time) {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	old, was := m.link, m.trouble
	m.link, m.trouble, m.tried = l, trouble, tried
	if l != nil {
		m.last = l.listing.Load()
	}
	if old != nil && old != l {
		m.lostAt, old.retired = time.Now(), true
		old.closeIfIdle()
	}
	switch {
	case p.ctx.Err() != nil || !slices.Contains(p.members, m):
	case l != nil && old == nil:
		p.log.Info("server is up", "server", m.address, "keys", len(m.last.byName))
	case trouble != nil && (old != l || was == errConnecting || mtls.FaultOf(was) != mtls.FaultOf(trouble)): //nolint:errorlint // that very value
		p.log.Warn("server cannot be reached", "server", m.address, "fault", string(mtls.FaultOf(trouble)), "reason", trouble.Error())
	}
	p.publish()
}

// closeIfIdle is called with Pool.mu held.
func (l *link) closeIfIdle() {
	if l.retired && l.calls == 0 {
		go l.close(errLost)
	}
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
