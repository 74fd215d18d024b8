package keyring

import (
	"fmt"
	"math"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
)

// A Principal is whom a request is for. The zero value is nobody, and may do nothing.
type Principal struct {
	role     role
	account  Account
	groups   []uint32
	names    []string // a client's
	describe func(uid uint32) string
}

// An Account is whose limits and turns a request counts against: a user's number, or a hash of a client's names.
type Account uint64

type role uint8

const (
	nobody role = iota
	user
	administrator
	client
)

// User returns a user of this host.
func User(uid uint32, groups ...uint32) Principal {
	return Principal{role: user, account: Account(uid), groups: groups}
}

// Administrator returns a user who may use every key, and manage keys and providers.
func Administrator(uid uint32) Principal {
	return Principal{role: administrator, account: Account(uid)}
}

// Daemon returns the principal of the daemon's own work, which shares no user's limits.
func Daemon() Principal { return Administrator(math.MaxUint32) }

// Described returns p, with a way to name its user in errors.
func (p Principal) Described(describe func(uid uint32) string) Principal {
	p.describe = describe
	return p
}

// Check refuses the zero Principal.
func (p Principal) Check() error {
	if p.role == nobody {
		return op.ErrDenied.Errorf("the caller is not known")
	}
	return nil
}

// Admin reports whether p is an [Administrator].
func (p Principal) Admin() bool { return p.role == administrator }

// Remote reports whether p is a [Client].
func (p Principal) Remote() bool { return p.role == client }

// Account returns what p shares with the other principals of its user, or with its names.
func (p Principal) Account() Account { return p.account }

// UID returns the user's number. For a [Client] it is one that no user has.
func (p Principal) UID() uint32 {
	if p.role == client {
		return math.MaxUint32
	}
	return uint32(p.account)
}

// Sees reports whether p may know what another principal is doing.
func (p Principal) Sees(other Principal) bool {
	return p.Admin() || p.role != nobody && p.role == other.role && p.account == other.account
}

func (p Principal) String() string {
	if p.role == nobody {
		return "an unknown caller"
	}
	if p.role == client {
		return fmt.Sprintf("client %.256q", strings.Join(p.names, ","))
	}
	if p.describe != nil {
		return p.describe(p.UID())
	}
	return fmt.Sprintf("user %d", p.UID())
}

// A Limit bounds how many of something callers hold. Zero is no bound.
type Limit struct{ Total, PerUser int }

// Check compares what one principal and everyone hold, the new one included, with the limit of that setting.
func (l Limit) Check(who Principal, mine, total int64, what, setting string) error {
	if l.PerUser > 0 && mine > int64(l.PerUser) {
		return op.ErrOverloaded.Errorf("%s already has %d %s: use fewer, or raise limits.%s_per_user", who, l.PerUser, what, setting)
	}
	if l.Total > 0 && total > int64(l.Total) {
		return op.ErrOverloaded.Errorf("the daemon already has %d %s: use fewer, or raise limits.%s", l.Total, what, setting)
	}
	return nil
}
