package daemon

import (
	"errors"
	"os/user"
	"strconv"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
)

// resolveAllow turns the names of users and groups into their numbers.
func resolveAllow(allow *config.Allow) (*engine.Allow, error) {
	if allow == nil {
		return nil, nil
	}
	users, userErr := resolveAll(allow.Users, userID)
	groups, groupErr := resolveAll(allow.Groups, groupID)
	return &engine.Allow{Users: users, Groups: groups}, errors.Join(userErr, groupErr)
}

func resolveAll(names []string, resolve func(string) (uint32, error)) (ids []uint32, err error) {
	for _, name := range names {
		id, err := resolve(name)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func userID(name string) (uint32, error) {
	if u, err := user.Lookup(name); err == nil {
		return parseID("user", u.Uid)
	}
	return parseID("user", name)
}

func groupID(name string) (uint32, error) {
	if g, err := user.LookupGroup(name); err == nil {
		return parseID("group", g.Gid)
	}
	return parseID("group", name)
}

func parseID(kind, text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, op.ErrInvalid.Errorf("there is no %s %q: create it, or give its number", kind, text)
	}
	return uint32(id), nil
}

func userName(uid uint32) string {
	number := strconv.FormatUint(uint64(uid), 10)
	if u, err := user.LookupId(number); err == nil {
		return u.Username
	}
	return number
}
