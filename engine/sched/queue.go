// Package sched decides which waiting job runs next, in what batch, and on
// which goroutine. It knows nothing of what a job does. Start at [Host], which
// is for work on the processor, or [Pool], which is for work in a device.
//
// Each has one lock, around its queue. Neither holds it while a job runs or
// takes another lock under it, so they may be called with any lock held.
package sched

import (
	"slices"

	"github.com/p11accel/p11accel/engine/provider"
)

// lookahead is how many jobs a batch may pass over in search of its own kind.
const lookahead = 16

// A Job is anything that waits for a provider.
type Job interface {
	comparable
	// Ticket does not change while the job is queued.
	Ticket() *Ticket
}

// A Ticket is all that the queue knows of a job.
type Ticket struct {
	User, Session uint64 // who takes turns
	Bulk          bool
	// Up to Batch jobs of one Kind run together.
	Kind  Kind
	Batch int
}

// A Kind is one workload on one provider.
type Kind struct {
	Provider *provider.Instance
	Work     provider.Workload
}

// A Runner runs batches, on one goroutine. It may change a batch, but not keep it.
type Runner[J Job] func(batch []J)

// A queue orders jobs. Signatures and bulk slices take turns, and within each
// so do users, and within a user its sessions, so that a flood delays only
// whoever sends it.
type queue[J Job] struct {
	length     int
	signatures fairQueue[J]
	passedOver []J // out of signatures, and next in line
	bulk       fairQueue[J]
	bulkNext   bool
}

func (q *queue[J]) push(j J) {
	q.length++
	if t := j.Ticket(); t.Bulk {
		q.bulk.push(j, t)
	} else {
		q.signatures.push(j, t)
	}
}

// take appends the next batch: one job, or up to most of one kind.
func (q *queue[J]) take(batch []J, most int, allowBulk bool) []J {
	var first J
	var ok bool
	if allowBulk && q.bulkNext {
		first, ok = q.bulk.pop()
	}
	if !ok {
		first, ok = q.nextSignature()
	}
	if !ok && allowBulk {
		first, ok = q.bulk.pop()
	}
	if !ok {
		return batch
	}
	ticket := first.Ticket()
	q.bulkNext = !ticket.Bulk
	batch = append(batch, first)

	for i := 0; len(batch) < min(ticket.Batch, most) && i < lookahead; {
		if i == len(q.passedOver) {
			j, ok := q.signatures.pop()
			if !ok {
				break
			}
			q.passedOver = append(q.passedOver, j)
		}
		if j := q.passedOver[i]; j.Ticket().Kind == ticket.Kind {
			batch = append(batch, j)
			q.passedOver = slices.Delete(q.passedOver, i, i+1)
		} else {
			i++
		}
	}
	q.length -= len(batch)
	return batch
}

func (q *queue[J]) nextSignature() (J, bool) {
	if len(q.passedOver) == 0 {
		return q.signatures.pop()
	}
	j := q.passedOver[0]
	q.passedOver = slices.Delete(q.passedOver, 0, 1)
	return j, true
}

// A fairQueue serves users in turn, and each user's sessions in turn.
type fairQueue[J Job] struct {
	users rotation[rotation[line[J]]]
}

func (q *fairQueue[J]) push(j J, t *Ticket) { q.users.join(t.User).join(t.Session).push(j) }

func (q *fairQueue[J]) pop() (j J, ok bool) {
	sessions := q.users.first()
	if sessions == nil {
		return j, false
	}
	jobs := sessions.first()
	j = jobs.pop()
	sessions.turn(jobs.len() > 0)
	q.users.turn(sessions.order.len() > 0)
	return j, true
}

// A rotation gives each key that has something waiting a turn.
type rotation[V any] struct {
	order   line[uint64]
	members map[uint64]*V
	spare   []*V // emptied, and kept so that a request allocates nothing
}

const maxSpare = 64

func (r *rotation[V]) join(key uint64) *V {
	v := r.members[key]
	if v != nil {
		return v
	}
	if last := len(r.spare) - 1; last >= 0 {
		v, r.spare = r.spare[last], r.spare[:last]
	} else {
		v = new(V)
	}
	if r.members == nil {
		r.members = map[uint64]*V{}
	}
	r.members[key] = v
	r.order.push(key)
	return v
}

func (r *rotation[V]) first() *V {
	if r.order.len() == 0 {
		return nil
	}
	return r.members[r.order.items[r.order.head]]
}

// turn sends the first member to the back, or out if it has no more.
func (r *rotation[V]) turn(more bool) {
	key := r.order.pop()
	if more {
		r.order.push(key)
		return
	}
	if len(r.spare) < maxSpare {
		r.spare = append(r.spare, r.members[key])
	}
	delete(r.members, key)
}

// A line is first in, first out.
type line[T comparable] struct {
	items []T
	head  int
}

func (l *line[T]) len() int    { return len(l.items) - l.head }
func (l *line[T]) push(item T) { l.items = append(l.items, item) }

func (l *line[T]) pop() T {
	item := l.items[l.head]
	if l.head++; l.head*2 >= len(l.items) {
		l.items, l.head = slices.Delete(l.items, 0, l.head), 0
	}
	return item
}
