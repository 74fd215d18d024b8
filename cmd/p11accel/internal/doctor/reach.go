package doctor

import (
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyrun"
)

// may works out from a file's mode whether an account has one of the rights that others' bits stand for.
func may(who proxyrun.Account, path string, bit os.FileMode) (allowed bool, file *syscall.Stat_t) {
	info, err := os.Stat(path)
	if err != nil {
		return false, nil
	}
	file, mode := info.Sys().(*syscall.Stat_t), info.Mode()
	if who.UID == int(file.Uid) {
		mode >>= 6
	} else if who.GID == int(file.Gid) || slices.Contains(who.Groups, int(file.Gid)) {
		mode >>= 3
	}
	return who.UID == 0 || mode&bit != 0, file
}

// checkReach reports whether another user could connect. p is that user's proxy, or nil.
func (e *exam) checkReach(socket string, who proxyrun.Account, p *proxy) bool {
	path, err := filepath.Abs(socket)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	allowed, file := may(who, path, 0o2)
	if err != nil || file == nil {
		e.report(Warning, "run `systemctl start p11accel`, then run doctor again as root", "cannot tell whether user %s may open %s", who.Name, socket)
		return true
	}
	// What lies above a chroot is nothing to those inside it.
	above := "/"
	if p != nil && p.Chroot != "" {
		jail, _ := filepath.EvalSymlinks(p.Chroot) // the socket in it was found
		above = filepath.Dir(jail)
	}
	for folder := filepath.Dir(path); folder != above && folder != "/"; folder = filepath.Dir(folder) {
		if enters, _ := may(who, folder, 0o1); !enters {
			e.report(Failure, "run `chmod o+x "+shellWord(folder)+"`, or move the socket", "user %s cannot reach %s: %s is closed to it", who.Name, socket, folder)
			return false
		}
	}
	if allowed {
		e.report(OK, "", "user %s may open %s", who.Name, socket)
	} else {
		e.report(Failure, admission(who, file, p), "user %s may not open %s", who.Name, socket)
	}
	return allowed
}

// admission returns the fix that lets an account open a socket.
func admission(who proxyrun.Account, socket *syscall.Stat_t, p *proxy) string {
	group, err := user.LookupGroupId(strconv.Itoa(int(socket.Gid)))
	if err != nil || socket.Gid == 0 || socket.Mode&0o020 == 0 {
		return "set `socket_mode: \"0660\"`, and `socket_group` to a group that " + who.Name + " is in"
	}
	fix := "run `usermod -aG " + shellWord(group.Name) + " " + shellWord(who.Name) + "`, then restart the proxy"
	if p == nil {
		return fix
	}
	if line := map[proxyconf.Program]string{proxyconf.HAProxy: "group ", proxyconf.Stunnel: "setgid = "}[p.Program]; line != "" {
		fix = "write `" + line + group.Name + "` in its configuration: it ignores its user's groups"
	}
	if group.Name == id {
		fix = p.setup() + "; or by hand, " + fix
	}
	return fix
}
