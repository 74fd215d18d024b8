package engine

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/p11accel/p11accel/engine/keyring"
)

// users is everyone who has a session, and what they hold against the limits.
type users struct {
	queued, streams total

	mu       sync.Mutex
	accounts map[keyring.Account]*user
	sessions map[*Session]struct{}
	serial   uint64
}

type user struct {
	queued, streams, handles atomic.Int64
	sessions                 int // users.mu guards it
}

// A total is the sum of one of every user's counts.
type total struct{ atomic.Int64 }

// add counts one more until remove, even if it reports one too many.
func (t *total) add(who keyring.Principal, mine *atomic.Int64, limit keyring.Limit, what, setting string) error {
	return limit.Check(who, mine.Add(1), t.Add(1), what, setting)
}

func (t *total) remove(mine *atomic.Int64) {
	mine.Add(-1)
	t.Add(-1)
}

func (all *users) join(s *Session) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.accounts == nil {
		all.accounts, all.sessions = map[keyring.Account]*user{}, map[*Session]struct{}{}
	}
	account := s.caller.Account()
	if all.accounts[account] == nil {
		all.accounts[account] = new(user)
	}
	all.serial++
	s.user, s.serial = all.accounts[account], all.serial
	s.user.sessions++
	all.sessions[s] = struct{}{}
}

func (all *users) leave(s *Session) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.sessions, s)
	if s.user.sessions--; s.user.sessions == 0 {
		delete(all.accounts, s.caller.Account())
	}
}

// Usage is what callers hold at one moment.
type Usage struct {
	Connections, TransparentKeys, Streams, Queued int
	Callers                                       []CallerUsage
}

// CallerUsage sums the open connections of one library in one process.
type CallerUsage struct {
	UID                  uint32
	PID                  int
	Client               string
	Connections          int
	Operations, Failures uint64
}

// Usage reports on the sessions that are open, other hosts and the daemon's own probes aside.
// Its Callers are those whom the asker may see.
func (e *Engine) Usage(asker keyring.Principal) Usage {
	all := &e.users
	usage := Usage{TransparentKeys: e.Keys.Transparent(), Streams: int(all.streams.Load()), Queued: int(all.queued.Load())}
	index := map[CallerUsage]int{}
	all.mu.Lock()
	defer all.mu.Unlock()
	for s := range all.sessions {
		if s.probe || s.caller.Remote() {
			continue
		}
		if usage.Connections++; !asker.Sees(s.caller.Principal) {
			continue
		}
		who := CallerUsage{UID: s.caller.UID(), PID: s.caller.PID, Client: s.caller.Client}
		i, ok := index[who]
		if !ok {
			i, index[who] = len(usage.Callers), len(usage.Callers)
			usage.Callers = append(usage.Callers, who)
		}
		usage.Callers[i].Connections++
		usage.Callers[i].Operations += s.operations.Load()
		usage.Callers[i].Failures += s.failures.Load()
	}
	slices.SortFunc(usage.Callers, func(a, b CallerUsage) int { return cmp.Or(a.PID-b.PID, cmp.Compare(a.Client, b.Client)) })
	return usage
}
