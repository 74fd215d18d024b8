package proxyrun

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/p11accel/p11accel/cmd/p11accel/internal/proxyconf"
	"github.com/p11accel/p11accel/internal/regular"
)

// A process is what /proc shows of one. What we may not read is empty.
type process struct {
	pid, parent, uid int
	started          uint64
	name, unit       string
}

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(procPath(pid, name)) // it may have ended, or be another user's
	return string(text)
}

func procLink(pid int, name string) string {
	target, _ := os.Readlink(procPath(pid, name)) // likewise
	return strings.TrimSuffix(target, " (deleted)")
}

func readProcess(pid int) (p process, alive bool) {
	stat := procFile(pid, "stat")
	open, shut := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[shut+1:])
	if open < 0 || len(fields) < 20 || fields[0] == "Z" {
		return p, false
	}
	p = process{pid: pid, name: stat[open+1 : shut], uid: -1}
	p.parent, _ = strconv.Atoi(fields[1]) // the kernel writes numbers
	p.started, _ = strconv.ParseUint(fields[19], 10, 64)
	return p, true
}

// processes returns the living ones, the newest first.
func processes() (all []process) {
	entries, _ := os.ReadDir("/proc") // without it, nothing is seen to run
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, alive := readProcess(pid); alive {
				all = append(all, p)
			}
		}
	}
	slices.SortFunc(all, func(a, b process) int { return cmp.Compare(b.started, a.started) })
	return all
}

var (
	realUID    = regexp.MustCompile(`(?m)^Uid:\s+(\d+)`)
	systemUnit = regexp.MustCompile(`(?m)^\d+:(?:name=systemd)?:/system\.slice/(?:[^/\n]+\.slice/)*([^/\n]+\.service)`)
)

// masters returns the program's processes that are no other's workers, and in no container.
func masters(program proxyconf.Program) (found []process) {
	all := slices.DeleteFunc(processes(), func(p process) bool { return !slices.Contains(binaries[program], p.name) })
	for i, p := range all {
		if match := realUID.FindStringSubmatch(procFile(p.pid, "status")); match != nil {
			all[i].uid, _ = strconv.Atoi(match[1]) // it is digits
		}
	}
	for _, p := range all {
		space := procLink(p.pid, "ns/pid")
		worker := slices.ContainsFunc(all, func(parent process) bool { return parent.pid == p.parent && !p.succeeds(parent) })
		succeeded := slices.ContainsFunc(all, func(child process) bool { return child.succeeds(p) })
		if worker || succeeded || space != "" && space != procLink(os.Getpid(), "ns/pid") {
			continue
		}
		if match := systemUnit.FindStringSubmatch(procFile(p.pid, "cgroup")); match != nil {
			p.unit = match[1]
		}
		found = append(found, p)
	}
	return found
}

// succeeds holds after an upgrade of nginx's binary: the new master is a child of the old one until that ends.
func (p process) succeeds(old process) bool {
	return p.parent == old.pid && p.uid == old.uid && isNginxMaster(p.pid) && len((&Service{PID: p.pid}).Workers()) > 0
}

func (p process) believed() bool { return p.uid == 0 || p.uid == os.Geteuid() }

// sees is false if the process has another file than we do at path.
func (p process) sees(path string) bool {
	theirs := procPath(p.pid, "root") + path
	_, err := os.Stat(theirs)
	return err != nil || regular.Same(theirs, path)
}

var nginxFlag = regexp.MustCompile(` (-[cpge]) `)

func (p process) service(program proxyconf.Program) *Service {
	s := &Service{Program: program, PID: p.pid, UID: p.uid, Binary: cmp.Or(procLink(p.pid, "exe"), installed(program)), Dir: procLink(p.pid, "cwd"), Env: os.Environ()}
	line := strings.TrimRight(procFile(p.pid, "cmdline"), "\x00")
	if title, retitled := strings.CutPrefix(line, "nginx: "); retitled {
		// The title has the arguments with spaces between them, and is written over the environment.
		if !strings.HasPrefix(title, "master process") {
			return s
		}
		line = nginxFlag.ReplaceAllString(title, "\x00$1\x00")
	} else if env := strings.TrimRight(procFile(p.pid, "environ"), "\x00"); env != "" {
		s.Env, s.EnvFrom = strings.Split(env, "\x00"), fmt.Sprintf("process %d", p.pid)
	}
	s.Args = strings.Split(line, "\x00")[1:]
	// A daemon leaves the folder in which its relative arguments were meant.
	if s.Configs = configs(program, s.Args, s.Dir); len(s.Configs) > 0 && !regular.Same(s.Configs[0], s.Configs[0]) && filepath.IsAbs(s.Getenv("PWD")) {
		s.Dir = s.Getenv("PWD")
		s.Configs = configs(program, s.Args, s.Dir)
	}
	return s
}

// Workers returns the master's children. stunnel has none.
func (s *Service) Workers() (pids []int) {
	for _, p := range processes() {
		if p.parent == s.PID && s.PID != 0 {
			pids = append(pids, p.pid)
		}
	}
	return pids
}

// Libraries returns the paths of p11accel's libraries in the running proxy. known is false if we may not look.
func (s *Service) Libraries() (paths []string, known bool) {
	if s.PID == 0 {
		return nil, false
	}
	for _, pid := range append(s.Workers(), s.PID) {
		for line := range strings.Lines(procFile(pid, "maps")) {
			known = true
			_, path, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(line), " (deleted)"), " /")
			if path = "/" + path; filepath.Base(path) == "p11accel.so" && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths, known
}
