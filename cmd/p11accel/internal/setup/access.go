package setup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/ipc"
)

// socketGroup is the only group that setup puts a proxy in. Another could give it more than the socket.
const socketGroup = "p11accel"

const unitFolder = "/etc/systemd/system"

// rights are a socket's owner, group and mode.
type rights struct {
	uid, gid string
	mode     fs.FileMode
}

func rightsOf(socket string) (r rights, found bool) {
	info, err := os.Stat(socket)
	if err != nil || info.Mode().Type() != fs.ModeSocket {
		return r, false
	}
	stat := info.Sys().(*syscall.Stat_t)
	return rights{strconv.Itoa(int(stat.Uid)), strconv.Itoa(int(stat.Gid)), info.Mode().Perm()}, true
}

// isListening is true of a socket that we may not open.
func isListening(socket string) bool {
	conn, err := net.DialTimeout("unix", socket, time.Second)
	if err == nil {
		conn.Close()
	}
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED)
}

// workers are the processes that sign.
type workers struct {
	name, uid string // name is empty for a bare number
	gids      []string
}

func workersOf(c *proxyconf.Config) (w workers, err error) {
	name := cmp.Or(c.User, "0")
	account, err := user.Lookup(name)
	if _, notNumber := strconv.ParseUint(name, 10, 32); err != nil && notNumber != nil {
		return w, fmt.Errorf("%s runs as the user %q, who is not on this host: correct that in %s", c.Program, name, c.Path)
	} else if err != nil {
		account, _ = user.LookupId(name) // a number needs no account
	}
	w.uid = name
	if account != nil {
		w.name, w.uid = account.Username, account.Uid
		if c.Program.KeepsGroups() {
			if w.gids, err = account.GroupIds(); err != nil {
				return w, err
			}
		}
	}
	if group, err := user.LookupGroup(c.Group); err == nil {
		w.gids = append(w.gids, group.Gid)
	} else {
		w.gids = append(w.gids, c.Group)
	}
	return w, nil
}

func (w workers) mayOpen(r rights) bool {
	switch {
	case w.uid == "0":
		return true
	case w.uid == r.uid:
		return r.mode&0o200 != 0
	case slices.Contains(w.gids, r.gid):
		return r.mode&0o020 != 0
	}
	return r.mode&0o002 != 0
}

// letIn makes sure that the proxy's workers find a socket, and may open it.
func (p *plan) letIn(c *proxyconf.Config) error {
	w, err := workersOf(c)
	if err != nil {
		return err
	}
	var gid string
	if group, err := user.LookupGroup(socketGroup); err == nil {
		gid = group.Gid
	}
	socket := filepath.Join(c.Chroot, p.Socket)
	r, found := rightsOf(socket)
	jailed := socket != p.Socket
	if jailed && (!found || exists(jailUnit(c.Chroot))) {
		if r, err = p.listenIn(c.Chroot, w); err != nil {
			return err
		}
	}
	if !found || r.gid == "" {
		r.gid, r.mode = gid, 0o660 // as the units make it
	}
	switch {
	case w.mayOpen(r):
		return nil
	case gid == "":
		return fmt.Errorf("there is no group %s to let %s open %s: run `systemd-sysusers`, or start the daemon with `--socket-group %s`", socketGroup, c.Program, socket, cmp.Or(c.Group, c.User))
	case r.gid != gid || r.mode&0o020 == 0:
		return fmt.Errorf("the user %s may not open %s: give that socket the group %s and the mode 0660, or put the user in the group that it has", c.User, socket, socketGroup)
	case !c.Program.KeepsGroups():
		return p.changeGroup(c)
	case w.name == "":
		return fmt.Errorf("the user %s has no account, and so cannot join the group %s: name an account in %s", c.User, socketGroup, c.Path)
	}
	p.joins = add(p.joins, membership{w.name, socketGroup})
	return nil
}

// shareMembership notes that this proxy also needs a membership that setup gave for another.
func (p *plan) shareMembership(c *proxyconf.Config) {
	w, err := workersOf(c)
	m := membership{w.name, socketGroup}
	if err == nil && c.Program.KeepsGroups() && p.record.anyNeeds(func(e *entry) bool { return slices.Contains(e.Members, m) }) {
		p.entry.Members = add(p.entry.Members, m)
	}
}

// changeGroup is for a program that drops all groups but the one that its configuration names.
func (p *plan) changeGroup(c *proxyconf.Config) error {
	users, groups, line := c.Directives.In("global").Named("user", "uid"), c.Directives.In("global").Named("group", "gid"), "group "+socketGroup
	if c.Program == proxyconf.Stunnel {
		users, groups, line = c.Directives.In("").Named("setuid"), c.Directives.In("").Named("setgid"), "setgid = "+socketGroup
	}
	all := slices.Concat(users, groups)
	at := all[len(all)-1].Place
	d, err := p.edit(at.File)
	if err != nil || d.changes() { // by another tunnel that includes this file
		return err
	}
	if len(groups) == 0 {
		d.insert(at.Line, indentOf(d.lines()[at.Line-1]), line)
		return nil
	}
	d.replace(at.Line-1, line)
	p.note("%s keeps only one group, so its group becomes %s. Whatever it could open only as the group %s, it no longer can.", c.Program, socketGroup, c.Group)
	return nil
}

func jailUnit(jail string) string {
	return filepath.Join(unitFolder, id+regexp.MustCompile(`[^\w.]+`).ReplaceAllString(jail, "-")+".socket")
}

// listenIn has systemd hold a second socket, in a chroot. It is a unit of its own so that it can belong to the
// proxy's user, and so that the first socket stays open meanwhile. Only its owner is known beforehand.
func (p *plan) listenIn(jail string, w workers) (rights, error) {
	socket, unit := filepath.Join(jail, p.Socket), jailUnit(jail)
	if err := ipc.CheckSocketPath(socket); err != nil {
		return rights{}, err
	}
	if strings.ContainsAny(socket, "\r\n\\") {
		return rights{}, fmt.Errorf("a unit cannot name %q: give the chroot a plainer path", socket)
	}
	if !hasDaemonUnit() {
		return rights{}, fmt.Errorf("%s needs a socket in its chroot, and p11accel.service is not installed to hold one: add `listeners: [{path: %s, group: %s}]` to the daemon's configuration, reload it, and run this again",
			p.Program, socket, socketGroup)
	}
	name := filepath.Base(unit)
	wants := []string{"[Unit]", "Wants=" + name}
	for _, file := range []struct {
		path  string
		lines []string
	}{
		{unit, []string{
			"[Unit]", "Description=p11accel socket in a proxy's chroot", "PartOf=p11accel.socket",
			"[Socket]", "ListenStream=" + strings.ReplaceAll(socket, "%", "%%"), "Service=p11accel.service",
			"SocketUser=" + cmp.Or(w.name, w.uid), "SocketGroup=" + socketGroup, "SocketMode=0660", "RemoveOnStop=yes", "TriggerLimitIntervalSec=0",
		}},
		{filepath.Join(unitFolder, "p11accel.service.d", name+".conf"), wants},
		{filepath.Join(unitFolder, "p11accel.socket.d", name+".conf"), wants},
	} {
		d, err := p.edit(file.path)
		if err != nil {
			return rights{}, err
		}
		if !d.hasBlock() {
			d.append(file.lines...)
			p.restartsDaemon = true
		}
	}
	_, listening := rightsOf(socket)
	p.restartsDaemon = p.restartsDaemon || !listening && hasSystemd() && isListening(p.Socket)
	for folder := filepath.Dir(socket); !exists(folder); folder = filepath.Dir(folder) {
		p.entry.Folders = add(p.entry.Folders, folder)
	}
	// An earlier run, or another tunnel, may have made it for another user.
	d, err := p.open(unit)
	if err == nil && slices.Contains(d.lines(), "SocketUser="+cmp.Or(w.name, w.uid)+"\n") {
		return rights{uid: w.uid}, nil
	}
	return rights{}, err
}

func hasDaemonUnit() bool {
	return slices.ContainsFunc([]string{unitFolder, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"},
		func(folder string) bool { return exists(filepath.Join(folder, "p11accel.service")) })
}
