package reach

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/internal/startnote"
)

// configWait keeps a huge configuration from delaying the answer.
const configWait = 400 * time.Millisecond

const seeLog = "see `systemctl status p11accel`, or the daemon's log"

func explainNote(socket string, note startnote.Note) *SilenceError {
	e := &SilenceError{ConfigFile: note.ConfigFile, Fix: "try again shortly, or " + seeLog}
	if !note.Starting {
		e.Cause = fmt.Sprintf("the daemon for %s will not start: %s", socket, note.Failure)
		e.Fix = "run `p11accel config check`, change the lines that it names, then run `systemctl restart p11accel`"
		return e
	}
	e.Cause = fmt.Sprintf("the daemon for %s is starting (pid %d, %s so far)", socket, note.PID, time.Since(note.Began).Round(time.Second))
	if note.Failure != "" {
		e.Cause += ", after an attempt that failed: " + note.Failure
	}
	return e
}

func explainHolder(socket string, pid int) *SilenceError {
	return &SilenceError{Cause: fmt.Sprintf("the daemon at %s (pid %d) has not answered: it is starting, or busy", socket, pid), Fix: "try again shortly, or " + seeLog}
}

// explainNothing is for a daemon that never ran far enough to leave a note, or could not write one.
func explainNothing(socket string) *SilenceError {
	e := &SilenceError{Cause: fmt.Sprintf("%s is open, but no daemon answers there: it does not start, or is stuck", socket), Fix: seeLog}
	if problems := defaultConfigProblems(); problems != nil {
		e.Cause += fmt.Sprintf("; none can start with %s:\n%v", config.DefaultFile, problems)
	}
	return e
}

func defaultConfigProblems() config.Problems {
	if readable := unix.Access(config.DefaultFile, unix.R_OK) == nil; !readable {
		return nil
	}
	loaded := make(chan error, 1)
	go func() {
		_, err := config.Load(config.DefaultFile)
		loaded <- err
	}()
	select {
	case err := <-loaded:
		problems, _ := errors.AsType[config.Problems](err)
		return problems
	case <-time.After(configWait):
		return nil
	}
}

// listeningDaemon returns the pid of a daemon that made the socket itself, and so
// leaves no note. It is zero if something else did, or the daemon is suspended.
func listeningDaemon(socket string) int {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	if unix.Connect(fd, &unix.SockaddrUnix{Name: socket}) != nil {
		return 0
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0
	}
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", peer.Pid)) // it may be hidden
	if _, state, ok := strings.Cut(string(stat), " (p11accel) "); !ok || strings.HasPrefix(state, "T") {
		return 0
	}
	return int(peer.Pid)
}
