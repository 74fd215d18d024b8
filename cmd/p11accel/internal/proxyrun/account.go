package proxyrun

import (
	"fmt"
	"os/user"
	"strconv"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
)

// An Account is who a proxy's workers are to the kernel.
type Account struct {
	Name     string // or the number, if it has none
	UID, GID int
	Groups   []int // supplementary
}

// Account returns who serves the requests under a configuration of the service.
func (s *Service) Account(c *proxyconf.Config) (Account, error) {
	// Only root can become another, and nginx and Apache pass over a line that asks it of anyone else.
	if c.User == "" || s.UID != 0 && c.Program.KeepsGroups() {
		return UserAccount(strconv.Itoa(s.UID))
	}
	a, err := UserAccount(c.User)
	if err != nil {
		return a, err
	}
	if !c.Program.KeepsGroups() {
		a.GID, a.Groups = 0, nil // without a line for its group, it keeps root's
	}
	if c.Group == "" {
		return a, nil
	}
	id := c.Group
	if group, err := user.LookupGroup(id); err == nil {
		id = group.Gid
	}
	if a.GID, err = strconv.Atoi(id); err != nil {
		return a, fmt.Errorf("there is no group %q", c.Group)
	}
	return a, nil
}

// UserAccount returns a user, by name or number, with all of its groups.
func UserAccount(name string) (Account, error) {
	u, err := user.Lookup(name)
	if err != nil {
		u, err = user.LookupId(name)
	}
	if err != nil {
		if id, err := strconv.Atoi(name); err == nil && id >= 0 {
			return Account{Name: name, UID: id, GID: id}, nil
		}
		return Account{}, fmt.Errorf("there is no user %q", name)
	}
	number := func(id string) int {
		n, _ := strconv.Atoi(id) // on Linux it is one
		return n
	}
	a := Account{Name: u.Username, UID: number(u.Uid), GID: number(u.Gid)}
	groups, _ := u.GroupIds() // without them, access looks narrower than it is
	for _, id := range groups {
		a.Groups = append(a.Groups, number(id))
	}
	return a, nil
}
