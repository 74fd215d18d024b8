package config

import (
	"os/user"
	"strconv"
	"sync"

	"github.com/p11accel/p11accel/engine/op"
)

// Accounts turns the names of users and groups into their numbers. It asks
// the system once for each name, until [Accounts.Refresh]. The zero value is
// ready, and is safe for concurrent use.
type Accounts struct {
	mu      sync.Mutex // not held while the system is asked
	answers map[account]answer
	known   map[account]uint32 // the last number that each name had
}

type account struct{ kind, name string }

type answer struct {
	id  uint32
	err error
	// gone says that the account existed earlier; vacant, that nobody else has taken its number.
	gone, vacant bool
}

// Refresh has every name looked up again.
func (a *Accounts) Refresh() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.answers = nil
}

func (a *Accounts) resolve(who account) answer {
	a.mu.Lock()
	found, asked := a.answers[who]
	last, known := a.known[who]
	a.mu.Unlock()
	if asked {
		return found
	}
	if found.id, found.err = who.lookUp(); found.err != nil && known {
		found.id, found.gone, found.vacant = last, true, who.nameOf(last) == ""
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.answers == nil {
		a.answers = map[account]answer{}
	}
	if a.known == nil {
		a.known = map[account]uint32{}
	}
	if a.answers[who] = found; found.err == nil {
		a.known[who] = found.id
	}
	return found
}

// lookUp takes a number as it is: a container's accounts need not be the host's.
func (a account) lookUp() (uint32, error) {
	number, database := a.name, "group"
	if a.kind == "user" {
		database = "passwd"
		if u, err := user.Lookup(a.name); err == nil {
			number = u.Uid
		}
	} else if g, err := user.LookupGroup(a.name); err == nil {
		number = g.Gid
	}
	id, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return 0, op.ErrInvalid.Errorf("there is no %s %.70q: create it, or give a name that `getent %s` shows, or a number", a.kind, a.name, database)
	}
	return uint32(id), nil
}

func (a account) nameOf(id uint32) string {
	number := strconv.FormatUint(uint64(id), 10)
	if a.kind == "user" {
		if u, err := user.LookupId(number); err == nil {
			return u.Username
		}
	} else if g, err := user.LookupGroupId(number); err == nil {
		return g.Name
	}
	return ""
}

// GroupID returns the number of a group, which may be given as one.
func GroupID(name string) (uint32, error) { return account{"group", name}.lookUp() }

// UserName returns a user's name, or its number if it has none.
func UserName(uid uint32) string {
	if name := (account{kind: "user"}).nameOf(uid); name != "" {
		return name
	}
	return strconv.FormatUint(uint64(uid), 10)
}
