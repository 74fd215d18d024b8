// Package service finds out who the daemon is on this host, and which files it
// can reach, for commands that root runs on its behalf. Start at [Find].
package service

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/p11accel/p11accel/internal/regular"
)

// A Daemon is the rights with which a configuration is served.
type Daemon struct {
	uid    int
	groups []int  // the primary one first
	root   string // where a running daemon's view of the files is, or empty
	unit   Unit   // nil unless it is the packaged service
}

// Find returns the daemon that serves a configuration file: the one that runs, or else the
// service whose configuration is in the same folder, or else the owner of the state folder,
// which may be empty. It is nil if none of those is found. It does not connect, which would start the service.
func Find(config, stateDir string) *Daemon { return find("/", config, stateDir) }

func find(unitRoot, config, stateDir string) *Daemon {
	if d := running(config); d != nil {
		return d
	}
	u := ReadUnit(unitRoot)
	if served := configFlag(strings.Fields(u.Last("ExecStart"))); served != "" && regular.Same(filepath.Dir(served), filepath.Dir(config)) {
		if d, err := ForUser(cmp.Or(u.Last("User"), "0")); err == nil {
			d.takeUnit(u)
			return d
		}
	}
	if info, err := os.Stat(stateDir); err == nil {
		d, _ := ForUser(strconv.Itoa(int(info.Sys().(*syscall.Stat_t).Uid))) // a number is always taken
		return d
	}
	return nil
}

// ForUser returns a daemon that runs as a user, given by name or number, with that user's groups.
func ForUser(name string) (*Daemon, error) {
	u, err := user.Lookup(name)
	if err != nil {
		u, err = user.LookupId(name)
	}
	if err != nil {
		id, err := strconv.ParseUint(name, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("there is no user %.70q: give a name that `getent passwd` shows, or a number", name)
		}
		return &Daemon{uid: int(id), groups: []int{int(id)}}, nil
	}
	groups, _ := u.GroupIds() // without them, its rights look narrower than they are
	ids := numbers(append([]string{u.Uid, u.Gid}, groups...))
	return &Daemon{uid: ids[0], groups: ids[1:]}, nil
}

// Self returns this process as the daemon.
func Self() *Daemon {
	groups, _ := os.Getgroups() // it cannot fail on Linux
	return &Daemon{uid: os.Geteuid(), groups: append([]int{os.Getegid()}, groups...)}
}

// Worker returns a worker of d's that runs as another user, and so sees the same files with other rights.
func (d *Daemon) Worker(name string) (*Daemon, error) {
	w, err := ForUser(name)
	if err == nil {
		w.root, w.unit = d.root, d.unit
	}
	return w, err
}

func (d *Daemon) takeUnit(u Unit) {
	d.unit = u
	id := func(name string) []int {
		if g, err := user.LookupGroup(name); err == nil {
			name = g.Gid
		}
		return numbers([]string{name})
	}
	d.groups = append(id(u.Last("Group")), d.groups...)
	for _, name := range u.words("SupplementaryGroups") {
		d.groups = append(d.groups, id(name)...)
	}
}

// running looks for a process that serves this very file, and not one of that name in a container.
func running(config string) *Daemon {
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is sound
	for _, process := range processes {
		if name, _ := os.ReadFile(process + "/comm"); !strings.HasPrefix(string(name), "p11accel") {
			continue
		}
		line, _ := os.ReadFile(process + "/cmdline") // one that has ended has none
		args := strings.Split(string(line), "\x00")
		served, from := configFlag(args), "/root/"
		if !filepath.IsAbs(served) {
			from = "/cwd/"
		}
		if served == "" || !slices.Contains(args, "serve") || !regular.Same(process+from+served, config) {
			continue
		}
		status, _ := os.ReadFile(process + "/status")
		field := func(name string) []int {
			_, rest, _ := strings.Cut(string(status), "\n"+name+":")
			rest, _, _ = strings.Cut(rest, "\n")
			return numbers(strings.Fields(rest))
		}
		if uids, gids := field("Uid"), field("Gid"); len(uids) == 4 && len(gids) == 4 { // the last is the one for files
			return &Daemon{uid: uids[3], groups: append(gids[3:], field("Groups")...), root: process + "/root"}
		}
	}
	return nil
}

func configFlag(args []string) (path string) {
	for i, arg := range args {
		if value, joined := strings.CutPrefix(arg, "--config="); joined {
			path = value
		} else if arg == "--config" && i+1 < len(args) {
			path = args[i+1]
		}
	}
	return path
}

// numbers leaves out what is not one.
func numbers(texts []string) (all []int) {
	for _, text := range texts {
		if n, err := strconv.Atoi(text); err == nil {
			all = append(all, n)
		}
	}
	return all
}

func userName(uid int) string {
	if u, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return u.Username
	}
	return strconv.Itoa(uid)
}

func groupName(gid int) string {
	if g, err := user.LookupGroupId(strconv.Itoa(gid)); err == nil {
		return g.Name
	}
	return strconv.Itoa(gid)
}
