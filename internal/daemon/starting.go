package daemon

import (
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/p11accel/p11accel/internal/startnote"
)

// noteStart tells the callers that wait at systemd's sockets that a daemon is
// starting. The function that it returns tells them how that ended, and passes
// the error on. A note that cannot be written must not stop the start.
func noteStart(configFile string) (ended func(error) error) {
	if configFile != "" {
		configFile = absolute(configFile)
	}
	var attempts []*startnote.Attempt
	for _, socket := range activatedPaths() {
		if attempt, err := startnote.Begin(socket, configFile); err == nil {
			attempts = append(attempts, attempt)
		}
	}
	return func(failure error) error {
		for _, attempt := range attempts {
			_ = attempt.End(failure)
		}
		return failure
	}
}

// activatedPaths names the sockets that systemd passed, and leaves them to be inherited.
func activatedPaths() (paths []string) {
	const firstFD = 3
	if os.Getenv("LISTEN_PID") != strconv.Itoa(os.Getpid()) {
		return nil
	}
	count, _ := strconv.Atoi(os.Getenv("LISTEN_FDS"))
	for i := range count {
		address, err := unix.Getsockname(firstFD + i)
		if err != nil {
			break
		}
		if local, ok := address.(*unix.SockaddrUnix); ok && filepath.IsAbs(local.Name) {
			paths = append(paths, local.Name)
		}
	}
	return paths
}
