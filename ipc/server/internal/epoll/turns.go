package epoll

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/p11accel/p11accel/ipc/server/internal/transport"
)

// pollTime is how long a Poll goes on giving turns, since its caller also computes.
// It is a time and not a count, because one turn may cost a thousand times another.
const pollTime = 500 * time.Microsecond

// A user is the sockets whose peers have one user ID. Poller.mu guards it.
type user struct {
	sockets int
	ready   line[*Socket]
	inLine  bool         // it is in Poller.waiting
	files   atomic.Int32 // received, and not yet taken
}

// enqueue puts s in line, unless it is there already. It is called with p.mu held.
func (p *Poller) enqueue(s *Socket, events transport.Events) {
	u := s.user
	if s.events == 0 {
		u.ready.push(s)
	}
	s.events |= events
	if !u.inLine {
		u.inLine = true
		p.waiting.push(u)
	}
}

// giveTurns visits each waiting user, and runs each of its ready sockets once.
// It reports whether time ran out first. The user who spent it is then last in line.
// It is called with p.mu held, and unlocks for each turn.
func (p *Poller) giveTurns(input []byte) (unfinished bool) {
	began, first := time.Now(), true
	late := func() bool { return !first && time.Since(began) >= pollTime }
	for visits := p.waiting.len(); visits > 0 && p.waiting.len() > 0; visits-- {
		if p.waiting.first().ready.len() > 0 && late() {
			return true
		}
		u := p.waiting.pop()
		if u.inLine = u.ready.len() > 0; u.inLine {
			p.waiting.push(u) // so that other Polls can help
		}
		for turn, turns := 0, u.ready.len(); turn < turns && u.ready.len() > 0; turn++ {
			if turn > 0 && late() {
				return true
			}
			s := u.ready.pop()
			events := s.events
			s.events, first = 0, false
			p.mu.Unlock()
			s.receiver.Ready(events, input)
			p.mu.Lock()
		}
	}
	return false
}

// A line is first in, first out, and allocates only to grow.
type line[T comparable] struct {
	items []T
	head  int
}

func (l *line[T]) len() int    { return len(l.items) - l.head }
func (l *line[T]) first() T    { return l.items[l.head] }
func (l *line[T]) push(item T) { l.items = append(l.items, item) }

func (l *line[T]) pop() T {
	item := l.first()
	if l.head++; l.head*2 >= len(l.items) {
		l.items, l.head = slices.Delete(l.items, 0, l.head), 0
	}
	return item
}
