package server

import (
	"sync"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/op"
)

// smallFrame is exempt from the budget, so that signatures get past bulk
// work. The handler's queue limit bounds how many are held.
const smallFrame = 4 << 10

type usage struct {
	connections, refusing int
	shared                int64

	// The rest are outside the lock, as requests change them.
	buffered, pending, answering atomic.Int64
	unread                       atomic.Int64 // the memory behind replies that wait for their peer to read
	starved                      atomic.Int64 // commands and listings that wait for that to fall
	commands, listings           lane
}

type quota struct {
	budget budget

	mu     sync.Mutex
	limits Limits
	total  usage
	users  map[uint32]*usage
}

func (q *quota) setLimits(limits Limits) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limits = limits
}

func (q *quota) currentLimits() Limits {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.limits
}

// An account is one connection's share of the quota.
type account struct {
	quota   *quota
	uid     uint32
	user    *usage
	refusal error // set if the connection is past a limit
	shared  int64
}

// open reports whether the connection is worth keeping, if only to refuse it.
func (q *quota) open(uid uint32) (a account, keep bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.users[uid] == nil {
		q.users[uid] = &usage{
			commands: newLane(commandsPerUser, q.budget.unreadForCommands),
			listings: newLane(listingsPerUser, q.budget.unreadForListings),
		}
	}
	a = account{quota: q, uid: uid, user: q.users[uid]}
	a.refusal = q.limits.admit(uid, a.user.connections, q.total.connections)
	a.count(1)
	room := q.limits.refusing()
	return a, a.refusal == nil || a.user.refusing <= room/2 && q.total.refusing <= room
}

func (a *account) count(n int) {
	if a.refusal != nil {
		a.user.refusing += n
		a.quota.total.refusing += n
		return
	}
	a.user.connections += n
	a.quota.total.connections += n
}

func (a *account) close() {
	q := a.quota
	q.mu.Lock()
	defer q.mu.Unlock()
	a.count(-1)
	a.user.shared -= a.shared
	q.total.shared -= a.shared
	if a.user.connections+a.user.refusing == 0 {
		delete(q.users, a.uid)
	}
}

func (a *account) share(size int64) error {
	q := a.quota
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case over(a.user.shared+size, q.limits.SharedMemoryPerUser):
		return op.ErrOverloaded.Errorf("user %d shares %d bytes: close some connections, or raise limits.shared_memory_per_user", a.uid, a.user.shared)
	case over(q.total.shared+size, q.limits.SharedMemory):
		return op.ErrOverloaded.Errorf("callers share %d bytes: close some connections, or raise limits.shared_memory", q.total.shared)
	}
	a.shared += size
	a.user.shared += size
	q.total.shared += size
	return nil
}

func (a *account) buffer(bytes int) {
	a.user.buffered.Add(int64(bytes))
	a.quota.total.buffered.Add(int64(bytes))
}

func (a *account) full() bool {
	q := a.quota
	return a.user.buffered.Load() > q.budget.bufferedPerUser || q.total.buffered.Load() > q.budget.buffered ||
		a.user.unread.Load() > q.budget.swampedPerUser
}

// overBudget reports that there is no room to buffer size bytes.
func (a *account) overBudget(size int) bool { return size > smallFrame && a.full() }

func (a *account) crowded() bool { return a.user.pending.Load() >= a.quota.budget.pendingPerUser }

func (a *account) swamped() bool {
	b := &a.quota.budget
	return a.memory() > b.swampedPerUser || a.user.pending.Load() >= b.mostPendingPerUser
}

func (a *account) answeringMany() bool {
	return a.user.answering.Load() >= a.quota.budget.answeringPerUser
}

func (a *account) hoarding() bool { return a.memory() > a.quota.budget.hoardedPerUser }

// memory is the larger of two measures that overlap.
func (a *account) memory() int64 { return max(a.user.buffered.Load(), a.user.unread.Load()) }

func (a *account) holdUnread(bytes int) {
	if a.user.unread.Add(int64(bytes)); bytes < 0 {
		a.user.commands.wake()
		a.user.listings.wake()
	}
}
