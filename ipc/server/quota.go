package server

import (
	"sync"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/op"
)

// Limits bound what callers can make the server hold. Zero is no limit.
type Limits struct {
	Connections, ConnectionsPerUser   int
	SharedMemory, SharedMemoryPerUser int64
}

const (
	// smallFrame is exempt from the budget, so that signatures get past bulk
	// work. The handler's queue limit bounds how many are held.
	smallFrame = 4 << 10
	// maxRefusing is how many connections past the limit may wait to be told so.
	maxRefusing = 64
	// commandsPerUser is how many Control and ListKeys requests run at once. The rest wait.
	commandsPerUser = 8
)

type usage struct {
	connections, refusing int
	shared                int64
	buffered, pending     atomic.Int64  // outside the lock, as every request changes them
	commands              chan struct{} // one for each that is running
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

// An account is one connection's share of the quota.
type account struct {
	quota   *quota
	uid     uint32
	user    *usage
	refusal error // set if the connection is past a limit
	shared  int64
}

func over[N int | int64](n, limit N) bool { return limit > 0 && n > limit }

// open reports whether the connection is worth keeping, if only to refuse it.
func (q *quota) open(uid uint32) (a account, keep bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.users[uid] == nil {
		q.users[uid] = &usage{commands: make(chan struct{}, commandsPerUser)}
	}
	a = account{quota: q, uid: uid, user: q.users[uid]}
	switch {
	case over(a.user.connections+1, q.limits.ConnectionsPerUser):
		a.refusal = op.ErrOverloaded.Errorf("user %d has %d connections: close some, or raise limits.connections_per_user", uid, a.user.connections)
	case over(q.total.connections+1, q.limits.Connections):
		a.refusal = op.ErrOverloaded.Errorf("the daemon has %d connections: close some, or raise limits.connections", q.total.connections)
	}
	a.count(1)
	return a, a.user.refusing <= maxRefusing || a.refusal == nil
}

func (a *account) count(n int) {
	if a.refusal != nil {
		a.user.refusing += n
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
	return a.user.buffered.Load() > q.budget.bufferedPerUser || q.total.buffered.Load() > q.budget.buffered
}

// overBudget reports that there is no room to buffer size bytes.
func (a *account) overBudget(size int) bool { return size > smallFrame && a.full() }

func (a *account) crowded() bool { return a.user.pending.Load() >= a.quota.budget.pendingPerUser }

func (a *account) hoarding() bool { return a.user.buffered.Load() > a.quota.budget.hoardedPerUser }
