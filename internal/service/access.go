package service

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/plain"
)

// A Secrecy says who else may gain by the command that opens a file to the daemon.
type Secrecy bool

// Proxies are in the daemon's group, so a secret is never given to that.
const (
	Public Secrecy = false
	Secret Secrecy = true
)

// Reads says why the daemon could not read a file that root can, and gives the command that lets it.
// It is nil if the daemon could, and also if the caller is not root enough to find out.
func (d *Daemon) Reads(path string, secrecy Secrecy) error {
	path, _ = filepath.Abs(path)
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil //nolint:nilerr // it is missing for everyone, which the caller reports
	}
	copyIt := d.copyAdvice(path)
	if by := d.hides(path, target); by != "" {
		return fmt.Errorf("the daemon cannot see %s, which %s hides from it: %s", path, by, copyIt)
	}
	var commands []string
	for _, step := range append(folders(path), target) {
		if !d.isRefused(step, unix.R_OK) {
			continue
		}
		command := d.grant(step, secrecy)
		if command == "" || step == "/root" || filepath.Dir(step) == "/home" { // no service should be let in there
			return fmt.Errorf("the daemon's user, %s, cannot read %s, for want of a right to %s: %s", userName(d.uid), path, step, copyIt)
		}
		if !slices.Contains(commands, command) {
			commands = append(commands, command)
		}
	}
	if commands == nil {
		return nil
	}
	fix := strings.Join(commands, " && ")
	if strings.Contains(fix, "usermod ") && d.root != "" {
		return fmt.Errorf("the daemon's user, %s, cannot read %s: run `%s`, and restart the daemon", userName(d.uid), path, fix)
	}
	return fmt.Errorf("the daemon's user, %s, cannot read %s: run `%s`", userName(d.uid), path, fix)
}

// copyAdvice keeps a file's whole path in that of its copy, since every site's key may be privkey.pem.
func (d *Daemon) copyAdvice(path string) string {
	advice := fmt.Sprintf("copy it with `install -D -o %s -m 400 %s %s`, and name the copy", userName(d.uid), plain.Shell(path), plain.Shell("/etc/p11accel/copies"+path))
	if filepath.Base(path) == "privkey.pem" {
		advice += "; but a copy misses an ACME client's renewals, so for those remove the entry and use `p11accel key import`"
	}
	return advice
}

// Owns is [Daemon.Reads] for a folder that the daemon keeps its state in.
func (d *Daemon) Owns(folder string) error {
	if err := d.Reads(filepath.Dir(folder), Public); err != nil || !d.isRefused(folder, unix.W_OK) {
		return err
	}
	entries, _ := os.ReadDir(folder) // root can
	if _, err := os.Stat(filepath.Join(folder, "state.json")); err != nil && len(entries) > 0 {
		return fmt.Errorf("the daemon's user, %s, cannot write in %s, which holds other things: name a folder for the daemon alone", userName(d.uid), folder)
	}
	return fmt.Errorf("the daemon's user, %s, cannot write in %s: run `chown -R %[1]s %[3]s && chmod u+rwx %[3]s`", userName(d.uid), folder, plain.Shell(folder))
}

// Conceal returns the command that keeps a file from other users, but not from the daemon.
func (d *Daemon) Conceal(path string) string {
	var info unix.Stat_t
	if d.uid != 0 && unix.Stat(path, &info) == nil && int(info.Uid) != d.uid {
		return fmt.Sprintf("chown %s %s && chmod o-r %[2]s", userName(d.uid), plain.Shell(path))
	}
	return "chmod o-r " + plain.Shell(path)
}

// hides names what keeps a path, or the file that it leads to, out of the daemon's view.
func (d *Daemon) hides(path, target string) string {
	if _, err := os.Stat(d.root + "/"); d.root != "" && err == nil { // it may have ended, or be closed to us
		if _, err := os.Stat(d.root + target); errors.Is(err, os.ErrNotExist) {
			return "its sandbox (such as ProtectHome or PrivateTmp)"
		}
	}
	if len(d.unit.words("BindPaths"))+len(d.unit.words("BindReadOnlyPaths")) > 0 {
		return "" // the operator may have brought it back
	}
	for folder, setting := range d.unit.hidden() {
		if strings.HasPrefix(path+"/", folder+"/") || strings.HasPrefix(target+"/", folder+"/") {
			return setting + " in " + UnitName
		}
	}
	return ""
}

// folders returns each folder that is searched on the way to an existing path, through every link.
func folders(path string) (searched []string) {
	const mostLinks = 40
	at, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0 && links <= mostLinks; {
		if !slices.Contains(searched, at) {
			searched = append(searched, at)
		}
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if links, rest = links+1, append(strings.Split(target, "/"), rest...); filepath.IsAbs(target) {
			at = "/"
		}
	}
	return searched
}

// isRefused asks the kernel, which also knows of access control lists, whether the daemon lacks a
// right to one file, whatever the folders above it allow. To read a folder means only to pass through it.
func (d *Daemon) isRefused(path string, right uint32) bool {
	if d.uid == 0 {
		return false
	}
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFDIR {
		right = right&^unix.R_OK | unix.X_OK
	}
	refused := make(chan bool)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread's new identity ends with it
		// access(2) judges by the real ids. Raw calls change only this thread's, and it stays root in effect.
		const unchanged = ^uintptr(0)
		err := unix.Setgroups(d.groups)
		_, _, noGroup := unix.RawSyscall(unix.SYS_SETRESGID, uintptr(d.groups[0]), unchanged, unchanged)
		_, _, noUser := unix.RawSyscall(unix.SYS_SETRESUID, uintptr(d.uid), unchanged, unchanged)
		refused <- err == nil && noGroup == 0 && noUser == 0 && errors.Is(unix.Access("/proc/self/fd/"+strconv.Itoa(fd), right), unix.EACCES)
	}()
	return <-refused
}

// grant returns the command that opens one file or folder to the daemon, and takes it from nobody else. There may be none.
func (d *Daemon) grant(path string, secrecy Secrecy) string {
	var info unix.Stat_t
	_ = unix.Stat(path, &info) // it was there a moment ago
	right, groupHas, word := "r", info.Mode&unix.S_IRGRP != 0, plain.Shell(path)
	if info.Mode&unix.S_IFMT == unix.S_IFDIR {
		right, groupHas = "x", info.Mode&unix.S_IXGRP != 0
	}
	_, noList := unix.Getxattr(path, "system.posix_acl_access", nil)
	_, noTool := exec.LookPath("setfacl")
	member := slices.Contains(d.groups, int(info.Gid))
	switch {
	case int(info.Uid) == d.uid:
		return "chmod u+" + right + " " + word
	case groupHas && info.Gid != 0 && !member && noList != nil: // as Debian shares /etc/ssl/private
		return fmt.Sprintf("usermod -aG %s %s", groupName(int(info.Gid)), userName(d.uid))
	case secrecy == Secret && right == "r" && info.Uid == 0:
		return fmt.Sprintf("chown %s %s && chmod u+r %[2]s", userName(d.uid), word)
	case noTool == nil && !errors.Is(noList, unix.EOPNOTSUPP):
		return fmt.Sprintf("setfacl -m u:%s:%s %s", userName(d.uid), right, word)
	case secrecy == Secret || noList == nil || groupHas && info.Gid != 0:
		return ""
	case member:
		return "chmod g+" + right + " " + word
	}
	return fmt.Sprintf("chgrp %s %s && chmod g=%s %[2]s", groupName(d.groups[0]), word, right)
}
