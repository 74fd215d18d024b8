package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/reach"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
)

// patience bounds each wait for the daemon, a module or openssl.
const patience = 20 * time.Second

// checkDaemon finds the configuration and the socket, each of which can name the other.
func (e *exam) checkDaemon(o Options) {
	file := o.Config
	if _, err := os.Stat(config.DefaultFile); err == nil {
		file = cmp.Or(file, config.DefaultFile)
	}
	var configured string
	if cfg, err := config.Load(file); err == nil {
		configured = cfg.Socket
	}
	e.socket = ipc.SocketPath(o.Socket, configured)
	if known := e.checkSocket(o.Notices); o.Config == "" && known != "" {
		file = known
	}
	for _, name := range o.Users {
		e.checkReach(e.socket, account{user: name})
	}
	if e.status != nil && o.Config == "" {
		file = e.status.ConfigFile
	}
	e.checkConfig(file)
}

// checkSocket returns the configuration of a daemon that does not answer, if it left word of it.
func (e *exam) checkSocket(notices io.Writer) (configFile string) {
	e.check = "socket"
	l, err := reach.Dial(e.ctx, reach.Options{Socket: e.socket, Brief: true, Notices: notices},
		func(ctx context.Context, socket string) (*link.Link, error) { return link.Dial(ctx, socket, "doctor") })
	if silence, ok := errors.AsType[*reach.SilenceError](err); ok {
		e.report(Failure, silence.Fix, "%s", strings.ReplaceAll(silence.Cause, "\n", "; "))
		return silence.ConfigFile
	}
	ctx, cancel := context.WithTimeout(e.ctx, patience)
	defer cancel()
	var status control.DaemonStatus
	var keys ipc.KeyList
	if err == nil {
		if status, err = control.Status.Call(ctx, l, control.None{}); err == nil {
			err = l.Call(ctx, &ipc.ListKeys{}, &keys)
		}
		e.link = l
	}
	switch {
	case errors.Is(err, op.ErrDenied):
		e.report(Failure, "run doctor as root, or join the socket's group", "you may not open %s", e.socket)
	case errors.Is(err, op.ErrUnavailable) && !errors.Is(err, link.ErrBroken):
		e.report(Failure, "run `systemctl start p11accel` or `p11accel serve`; if it listens elsewhere, set P11ACCEL_SOCKET", "no daemon answers at %s", e.socket)
	case err != nil:
		e.report(Failure, "see the daemon's log", "asking the daemon at %s failed: %v", e.socket, err)
	default:
		e.status, e.keys = &status, keys.Keys
		e.report(OK, "", "p11accel %s answers at %s", status.Version, e.socket)
		if err := l.CheckPeer(nil); err != nil {
			e.report(Warning, "run the daemon as the user p11accel", "libraries will refuse it: %v", err)
		}
	}
	return ""
}

// checkDaemonWarnings passes on each warning of `status` that no earlier check has given.
func (e *exam) checkDaemonWarnings() {
	e.check = "daemon"
	if e.status == nil {
		return
	}
	earlier := e.findings
	for _, warning := range e.status.Warnings {
		// The daemon puts a provider's or a line's name in front.
		if !slices.ContainsFunc(earlier, func(f Finding) bool { return f.Status == Warning && strings.HasSuffix(warning, f.Message) }) {
			e.report(Warning, "", "%s", warning)
		}
	}
}

func (e *exam) checkConfig(file string) {
	e.check = "configuration"
	if file == "" {
		e.report(OK, "", "there is no file, so the one provider is cpu")
		return
	}
	problems := config.Check(file)
	for _, p := range problems {
		status := Failure
		if p.Warning {
			status = Warning
		}
		e.report(status, "change it at "+p.Location()+", then reload the daemon", "%s", p.Message)
	}
	if len(problems) == 0 {
		e.report(OK, "", "%s has no problems", file)
	}
	e.cfg, _ = config.Load(file) // its problems are listed above
}

// An account is who a program runs as.
type account struct {
	user string
	// HAProxy and stunnel ignore their user's groups. They have only the group
	// that the line starting with groupSetting names.
	group, groupSetting string
}

func (a account) groups(u *user.User) []string {
	if a.groupSetting == "" {
		groups, _ := u.GroupIds() // without them, access looks narrower than it is
		return groups
	}
	if group, err := user.LookupGroup(a.group); err == nil {
		return []string{group.Gid}
	}
	return []string{cmp.Or(a.group, "0")} // without the line, it keeps root's
}

// checkReach works out from the modes whether another user could connect.
func (e *exam) checkReach(socket string, who account) {
	name := who.user
	u, err := user.Lookup(name)
	if err != nil {
		u, err = user.LookupId(name)
	}
	if err != nil {
		e.report(Failure, "check the name", "there is no user %q", name)
		return
	}
	groups := who.groups(u)
	may := func(path string, bit os.FileMode) (allowed bool, file *syscall.Stat_t) {
		info, err := os.Stat(path)
		if err != nil {
			return false, nil
		}
		file, mode := info.Sys().(*syscall.Stat_t), info.Mode()
		if u.Uid == strconv.Itoa(int(file.Uid)) {
			mode >>= 6
		} else if slices.Contains(groups, strconv.Itoa(int(file.Gid))) {
			mode >>= 3
		}
		return u.Uid == "0" || mode&bit != 0, file
	}
	path, err := filepath.Abs(socket)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	allowed, file := may(path, 0o2)
	if err != nil || file == nil {
		e.report(Warning, "start the daemon, then run doctor again as root", "cannot tell whether user %s may open %s", name, socket)
		return
	}
	for folder := filepath.Dir(path); folder != "/"; folder = filepath.Dir(folder) {
		if enters, _ := may(folder, 0o1); !enters {
			e.report(Failure, fmt.Sprintf("run `chmod o+x %s`, or move the socket", folder), "user %s cannot reach %s: %s is closed to it", name, socket, folder)
			return
		}
	}
	if allowed {
		e.report(OK, "", "user %s may open %s", name, socket)
		return
	}
	fix := "set `socket_mode: \"0660\"`, and `socket_group` to a group that " + name + " is in"
	if group, err := user.LookupGroupId(strconv.Itoa(int(file.Gid))); err == nil && file.Gid != 0 && file.Mode&0o020 != 0 {
		fix = fmt.Sprintf("run `usermod -aG %s %s`, then restart the proxy", group.Name, u.Username)
		if who.groupSetting != "" {
			fix = "write `" + who.groupSetting + group.Name + "` in its configuration: it ignores its user's groups"
		}
	}
	e.report(Failure, fix, "user %s may not open %s", name, socket)
}
