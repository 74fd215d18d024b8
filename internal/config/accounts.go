package config

import (
	"os/user"
	"strconv"

	"github.com/p11accel/p11accel/engine/op"
)

// Accounts turns the names of users and groups into their numbers. It asks
// the system once for each name, until [Accounts.Refresh]. The zero value is
// ready, and is for one goroutine at a time.
type Accounts struct {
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
func (a *Accounts) Refresh() { a.answers = nil }

func (a *Accounts) resolve(who account) answer {
	if found, ok := a.answers[who]; ok {
		return found
	}
	if a.answers == nil {
		a.answers = map[account]answer{}
	}
	if a.known == nil {
		a.known = map[account]uint32{}
	}
	var found answer
	if found.id, found.err = who.lookUp(); found.err == nil {
		a.known[who] = found.id
	} else if found.id, found.gone = a.known[who]; found.gone {
		found.vacant = who.nameOf(found.id) == ""
	}
	a.answers[who] = found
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
